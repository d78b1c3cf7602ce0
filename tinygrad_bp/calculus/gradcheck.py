"""Checking gradient rules against finite differences."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_bp.calculus.transforms import grad
from tinygrad_bp.engine import Array, Tensor, as_array, no_grad, ops, recording

_RELATIVE = 1e-5  # how far a right gradient may be from the measured slope


@dataclass(frozen=True)
class Mismatch:
    """One element whose gradient is not the slope that finite differences measure."""

    kind: str  # "wrong", "kink" or "non-finite"
    order: int
    input: int
    element: tuple[int, ...]
    gradient: float
    slopes: tuple[float, float]  # just left and just right of the point

    def __str__(self) -> str:
        left, right = self.slopes
        where = f"input {self.input}" + (f", element {list(self.element)}" if self.element else "")
        what = {
            "wrong": f"wrong rule: it gives {self.gradient:.6g}, but the slope is {left:.6g}",
            "kink": f"a kink, so there is no derivative here: the slope goes from {left:.6g} to "
            f"{right:.6g}, and {self.gradient:.6g} is used",
            "non-finite": "the function is not finite around here, so check at another point",
        }[self.kind]
        return f"{'first' if self.order == 1 else 'second'} derivative, {where}: {what}"


@dataclass
class GradcheckReport:
    """True when every gradient is right. A kink does not count against a rule."""

    order: int
    findings: list[Mismatch] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(finding.kind == "kink" for finding in self.findings)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = f"right to order {self.order}" if self.ok else "not confirmed"
        worst_first = sorted(self.findings, key=lambda finding: finding.kind == "kink")
        more = [f"and {len(worst_first) - 5} more"] if len(worst_first) > 5 else []
        return "\n  ".join([f"gradcheck: {verdict}", *map(str, worst_first[:5]), *more])


def gradcheck(f: Callable[..., Any], *inputs: Any, order: int = 2) -> GradcheckReport:
    """Compare the derivatives of `f`, up to `order` 1 or 2, with finite differences in float64.

    Every element of every input is nudged, so keep the inputs small, and keep labels and other
    constants inside `f`. An output of several numbers is checked as a weighted sum of them.

    >>> bp.gradcheck(lambda a, b: bp.tanh(a @ b), np.eye(2), [0.3, -0.4])
    gradcheck: right to order 2
    >>> bp.gradcheck(bp.primitive("cube", lambda x: x**3, lambda g, y, x: 2 * g * x**2), 2.0)
    gradcheck: not confirmed
      first derivative, input 0: wrong rule: it gives 8, but the slope is 12
    """
    if order not in (1, 2) or not inputs:
        raise ValueError("gradcheck takes a function, at least one input, and order=1 or order=2.")
    with no_grad():
        point = [as_array(x, np.float64) for x in inputs]
    everything = tuple(range(len(point)))

    def first(*xs: Any) -> Any:
        return _weighted_sum(f(*xs))

    def second(*xs: Any) -> Any:
        return _weighted_sum(ops.concatenate(grad(first, everything)(*xs), axis=None))

    report = GradcheckReport(order)
    for level, function in enumerate([first, second][:order], start=1):
        with recording(True), np.errstate(all="ignore"):
            # Start backward from 2 and halve the result: from 1, a rule that forgets g would pass.
            doubled = grad(lambda *xs, f=function: 2 * f(*xs), everything)(*point)
            for position, gradient in enumerate(doubled):
                report.findings += _compare(function, point, position, gradient.data / 2, level)
        if report.findings:  # the next order means nothing at a kink, or on a wrong rule
            report.order = level
            break
    return report


def _weighted_sum(y: Any) -> Any:
    if not isinstance(y, Tensor):
        return y
    if y.dtype == np.float32:
        raise TypeError('Finite differences need float64: build the model with dtype="float64".')
    # Unequal weights, or errors would cancel: the outputs of softmax always add up to 1.
    weights = np.random.default_rng(0).uniform(0.5, 1.5, y.shape)
    return y.sum() if y.size == 1 else (y * weights).sum()


def _compare(
    function: Callable[..., Any], point: list[Array], position: int, gradient: Array, order: int
) -> list[Mismatch]:
    def value(element: tuple[int, ...], nudge: float) -> float:
        moved = [Tensor(x) for x in point]
        moved[position].data[element] += nudge
        return float(function(*moved))

    findings = []
    centre = float(function(*map(Tensor, point)))
    for element in np.ndindex(gradient.shape):
        claimed, size = float(gradient[element]), abs(float(point[position][element]))
        # A right rule agrees at some step: large ones suit big values, small ones sharp bends.
        steps = [1e-5 * max(1, size), 1e-7 * max(1, size)]
        steps += [1e-6 * size] if 0 < size < 0.01 else []
        verdicts = []
        for h in steps:
            a, b, c, d = (value(element, k * h) for k in (-2, -1, 1, 2))
            slopes = (3 * centre - 4 * b + a) / (2 * h), (4 * c - d - 3 * centre) / (2 * h)
            rounding = 1e-14 * max(abs(centre), abs(a), abs(d), 1e-30) / h
            verdicts.append((_judge(claimed, *slopes, rounding), slopes))
            if verdicts[-1][0] is None:
                break
        else:
            kind, slopes = verdicts[-1]
            findings.append(Mismatch(str(kind), order, position, element, claimed, slopes))
    return findings


def _judge(claimed: float, left: float, right: float, rounding: float) -> str | None:
    if not np.isfinite([left, right]).all():
        return "non-finite"
    slack = _RELATIVE * max(abs(left), abs(right)) + rounding + 1e-12
    if not min(left, right) - slack <= claimed <= max(left, right) + slack:
        return "wrong"
    return "kink" if abs(left - right) > 2 * slack else None
