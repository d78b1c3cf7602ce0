"""numpy's own functions on Tensors: `np.exp(t)` differentiates, or raises if it cannot."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_bp.engine import ops
from tinygrad_bp.engine.modes import mode, no_grad
from tinygrad_bp.engine.op import Recorder

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    getattr(np, name): getattr(ops, name) for name in ops.__all__ if hasattr(np, name)
} | {
    np.where: lambda mask, *choices: ops.where(mask, *choices) if choices else np.nonzero(mask),
    np.amax: ops.max,
    np.amin: ops.min,
    np.copy: ops.identity,
    np.positive: ops.identity,
    np.bitwise_and: ops.logical_and,
    np.bitwise_or: ops.logical_or,
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, axis=None: x.size if axis is None else x.shape[axis],
    np.zeros_like: lambda x, dtype=None: np.zeros(x.shape, dtype or x.dtype),
    np.ones_like: lambda x, dtype=None: np.ones(x.shape, dtype or x.dtype),
}
_REDUCTIONS: dict[Any, Any] = {np.add: ops.sum, np.maximum: ops.max, np.minimum: ops.min}
# These answer questions about the numbers, so there is no gradient to lose.
_QUESTIONS = {np.isnan, np.isinf, np.isfinite, np.isclose, np.allclose, np.array_equal}
_QUESTIONS |= {np.argsort, np.nonzero, np.count_nonzero}


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
    if method == "__call__" and ufunc in _FUNCTIONS and not keywords:
        return _FUNCTIONS[ufunc](*args)
    if method == "reduce" and ufunc in _REDUCTIONS and keywords.keys() <= {"axis", "keepdims"}:
        return _REDUCTIONS[ufunc](*args, **{"axis": 0} | keywords)
    if method == "at" or any(isinstance(out, Recorder) for out in keywords.get("out", ())):
        raise TypeError(f"np.{ufunc.__name__} cannot write into a Tensor. Pass its .data.")
    return _on_arrays(ufunc if method == "__call__" else getattr(ufunc, method), args, keywords)


def array_function(self: Any, function: Any, types: Any, args: Any, keywords: Any) -> Any:
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*args, **keywords)
    return _on_arrays(function, args, keywords)


def _on_arrays(function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """Let numpy run a function that we lack, as long as that loses no gradient."""

    def unwrap(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(unwrap, x))
        if not isinstance(x, Recorder):
            return x
        if getattr(x, "requires_grad") and mode.recording and function not in _QUESTIONS:  # noqa: B009
            given = f" with {', '.join(keywords)}=" if keywords else ""
            in_place = " For `array += tensor`, write `array = array + tensor`."
            raise TypeError(
                f"numpy's {function.__name__}{given} has no gradient rule here. Pass tensor.data "
                "to do without the gradient, or build it from other ops or with bp.primitive."
                + (in_place if "out" in keywords else "")
            )
        with no_grad():
            array = np.asarray(x)
        array.flags.writeable = False  # it is a copy, so a write into it would be lost
        return array

    return function(*unwrap(args), **{key: unwrap(x) for key, x in keywords.items()})
