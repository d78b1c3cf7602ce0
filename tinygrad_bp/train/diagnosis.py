"""What is wrong with the data or the run, in words that say what to do about it."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.compiler.batches import as_rows
from tinygrad_bp.engine import Array, Tensor
from tinygrad_bp.optim import Optimizer
from tinygrad_bp.train.history import History


class TrainingWarning(UserWarning):
    """A run of `fit` cannot do, or has not done, what it was asked to.

    To make each one an error:

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=bp.TrainingWarning):
    ...     bp.fit(nn.BPNetwork([1, 1]), [[0], [1]], [0, 4])
    Traceback (most recent call last):
    tinygrad_bp.train.diagnosis.TrainingWarning: The sigmoid output stays between 0 and 1, ...
    """


_RANGES = {
    "sigmoid": (0, 1),
    "softmax": (0, 1),
    "tanh": (-1, 1),
    "relu": (0, math.inf),
    "softplus": (0, math.inf),
}


def finite_rows(X: Any, T: Any, dtype: np.dtype[Any], part: str) -> tuple[Array, Array]:
    """Inputs and targets as arrays, if none of their numbers is missing."""
    X, T = (x.data if isinstance(x, Tensor) else x for x in (X, T))
    arrays = as_rows(X, T, dtype)
    for what, given, array in zip(("inputs", "targets"), (X, T), arrays, strict=True):
        if not np.isfinite(array).all():
            row, *rest = place = np.argwhere(~np.isfinite(array))[0].tolist()
            names = getattr(given, "columns", range(array.shape[-1]))
            column = f", column {names[rest[0]]!r}" if len(rest) == 1 else ""
            raise ValueError(
                f"The {part} {what} hold {array[tuple(place)]} in row {row}{column}. Fill in or "
                "drop the missing values."
            )
    return arrays


def unreachable_targets(y: Tensor, T: Array) -> str:
    """Why outputs made like `y` can never equal the targets, or "" if they can."""
    if y.size * len(T) != T.size * len(y):
        return ""  # the targets are labels, not values for the outputs
    while y.node and y.node.op.name in ("reshape", "index", "identity", "cast"):
        y = y.node.inputs[0]
    name = y.node.op.name if y.node and y.node.op.builtin else ""
    low, high = _RANGES.get(name, (-math.inf, math.inf))
    least, greatest = float(T.min()), float(T.max())
    if low - 1e-6 <= least and greatest <= high + 1e-6:  # scaling may leave a rounding error
        return ""
    return (
        f"The {name} output stays between {low} and {high}, so it cannot reach the targets, which "
        f"run from {least:g} to {greatest:g}. Scale the targets into its range, or use "
        'output="linear". Class numbers need one output per class.'
    )


def cause_of_divergence(
    X: Array, T: Array, history: History, optimizer: Any, summed_rows: int
) -> str:
    """The likely causes. `summed_rows` is how many rows' gradients each step adds up."""
    anomaly = "If an op such as log or sqrt is undefined here, bp.detect_anomaly() will name it."
    if not isinstance(optimizer, Optimizer):
        return anomaly
    causes = [f"The learning rate, {optimizer.lr:g}, is probably too high: try a tenth of it."]
    if summed_rows > 30:
        causes.append(
            f"The loss is summed over {summed_rows:,} rows, which multiplies each step: "
            "nn.mse_loss averages instead."
        )
    for what, array in ("inputs", X), ("targets", T):
        largest = max(float(array.max()), -float(array.min()))
        if largest > 30:
            causes.append(f"The {what} reach {largest:.3g}: scale them to about ±1.")
    grew = any(loss > 100 * history.loss[0] for loss in history.loss[-3:])
    return " ".join(causes if grew else [*causes, anomaly])
