"""Broadcasting uses one number many times, so its gradient is the sum over those uses."""

import numpy as np

from tinygrad_bp.engine.arrays import Array
from tinygrad_bp.engine.op import Op, Value
from tinygrad_bp.engine.ops.shapes import astype


def unbroadcast(share: Value, value: Array, op: Op) -> Value:
    """Bring what a rule of `op` returned to the shape and dtype of its input, `value`."""
    added = share.ndim - value.ndim
    if added > 0:
        share = np.add.reduce(share, 0 if added == 1 else tuple(range(added)))
    if share.shape != value.shape:
        pairs = enumerate(zip(share.shape, value.shape, strict=False))
        stretched = tuple([axis for axis, (has, had) in pairs if has != had])
        if added < 0 or any(value.shape[axis] != 1 for axis in stretched):
            raise ValueError(
                f"The rule of {op.name!r} gave a gradient of shape {share.shape} for an input of "
                f"shape {value.shape}. It must have the input's shape, or a broadcast of it."
            )
        share = np.add.reduce(share, axis=stretched, keepdims=True)
    if share.dtype == value.dtype:
        return share
    if value.dtype.kind != "f":
        raise TypeError(f"A tensor of {value.dtype} cannot have a gradient. Use .astype(float).")
    return astype(share, value.dtype)
