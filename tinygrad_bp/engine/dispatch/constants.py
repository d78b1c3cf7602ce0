"""Inputs that get no gradient. They never widen the tensors beside them, so float32 stays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_bp.engine.arrays import as_array, as_numbers
from tinygrad_bp.engine.dispatch.methods import ArrayMethods
from tinygrad_bp.engine.op import Value

_SCALARS = (int, float, np.integer, np.floating)


def precision_of(inputs: Sequence[Value]) -> str:
    """The float type of the tracked inputs, or else of the other Tensors, or else "any"."""
    found = "any"
    for x in inputs:
        if isinstance(x, ArrayMethods) and (code := x._value.dtype.char) in "fd":
            if x.requires_grad:
                return code
            found = "d" if found == "d" else code
    return found


def constant(x: Any, precision: str | None) -> Any:
    """The numbers of `x`, safe from later edits, in `precision`. None leaves their type alone."""
    if type(x) is np.ndarray and x.dtype.char == precision:  # the usual case
        return x.copy()
    if isinstance(x, ArrayMethods):
        keep = precision in (None, "any") or x._value.dtype.char in (precision, "?")
        tensor: Any = x if keep else x.astype(precision)
        return tensor._snapshot()
    if isinstance(x, _SCALARS):
        return x.item() if isinstance(x, np.generic) else x
    if precision is None:
        return as_numbers(x).copy()
    return as_array(x, None if precision == "any" else precision)
