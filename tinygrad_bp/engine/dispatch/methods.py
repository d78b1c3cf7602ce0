"""The part of a Tensor that imitates an ndarray. Each operator and method is one op."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tinygrad_bp.engine import ops
from tinygrad_bp.engine.arrays import Array
from tinygrad_bp.engine.dispatch import protocols
from tinygrad_bp.engine.dispatch.habits import absent
from tinygrad_bp.engine.modes import mode
from tinygrad_bp.engine.op import Op, Recorder
from tinygrad_bp.engine.ops.joining import cut

if TYPE_CHECKING:
    from tinygrad_bp.engine.tensor import Tensor

    Binary = Callable[[Any, Any], Tensor]


def _operators(op: Op) -> tuple[Binary, Binary, Binary]:
    """The methods behind `tensor + x`, `x + tensor` and `tensor += x`, for any binary op."""

    def left(self: Tensor, other: Any) -> Tensor:
        return self.record(op, (self, other), {})

    def right(self: Tensor, other: Any) -> Tensor:
        return self.record(op, (other, self), {})

    def in_place(self: Tensor, other: Any) -> Tensor:
        return _update(self, left(self, other))

    return left, right, in_place


def _update(tensor: Tensor, result: Tensor) -> Tensor:
    """Finish `tensor += x`, given `tensor + x`. What the graph records makes a new tensor."""
    if result.node is not None:
        if tensor.requires_grad and tensor.node is None:
            raise RuntimeError("Update a tracked weight in place only under bp.no_grad().")
        return result
    if result.shape != tensor.shape:
        raise ValueError(f"A result of shape {result.shape} does not fit shape {tensor.shape}.")
    if result.dtype.kind != tensor.dtype.kind:  # a mask or a count has become a real number
        return result
    if result.dtype != tensor.dtype:
        result = result.astype(tensor.dtype)
    tensor._value, tensor._lent = result._value, False
    return tensor


def _comparison(op: Op) -> Binary:
    def compare(self: Tensor, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return self.record(op, (self, other), {})

    return compare


def _on_masks(op: Op) -> Callable[..., Tensor]:
    def method(*masks: Any) -> Any:
        if not all(np.result_type(getattr(x, "dtype", type(x))) == np.bool_ for x in masks):
            raise TypeError("&, | and ~ take masks. Put brackets round each: (x > 0) & (x < 1).")
        return op(*masks)

    return method


def _method(function: Any) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **keywords: Any) -> Any:
        if "dim" in keywords or "keepdim" in keywords:
            raise TypeError("The keywords are numpy's: write axis= and keepdims=.")
        return function(self, *args, **keywords)

    method.__doc__ = function.__doc__
    return method


def _of_the_array(name: str) -> Any:
    return property(attrgetter(f"_value.{name}"))


class ArrayMethods(Recorder):
    """Operators, methods and conversions with the names and meanings that ndarray gives them."""

    __slots__ = ("_value", "requires_grad")
    _value: Array
    requires_grad: bool

    __add__, __radd__, __iadd__ = _operators(ops.add)
    __sub__, __rsub__, __isub__ = _operators(ops.subtract)
    __mul__, __rmul__, __imul__ = _operators(ops.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(ops.divide)
    __pow__, __rpow__, __ipow__ = _operators(ops.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(ops.matmul)
    __and__ = __rand__ = _on_masks(ops.logical_and)
    __or__ = __ror__ = _on_masks(ops.logical_or)
    __neg__, __abs__ = _method(ops.negative), _method(ops.abs)
    __pos__, __invert__ = _method(ops.identity), _on_masks(ops.logical_not)
    __lt__, __le__ = _comparison(ops.less), _comparison(ops.less_equal)
    __gt__, __ge__ = _comparison(ops.greater), _comparison(ops.greater_equal)
    __eq__, __ne__ = _comparison(ops.equal), _comparison(ops.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__  # by identity, so that a Tensor can key a dict
    __getitem__ = _method(ops.getitem)

    sum, mean, var, std = map(_method, (ops.sum, ops.mean, ops.var, ops.std))
    max, min, argmax, argmin = map(_method, (ops.max, ops.min, ops.argmax, ops.argmin))
    any, all, cumsum = map(_method, (ops.any, ops.all, ops.cumsum))
    squeeze, swapaxes, astype = map(_method, (ops.squeeze, ops.swapaxes, ops.astype))
    ravel = flatten = _method(ops.ravel)
    clip, dot, copy = map(_method, (ops.clip, ops.dot, ops.identity))
    # ndarray lacks these; micrograd and PyTorch have them.
    exp, log, sqrt, abs, square = map(_method, (ops.exp, ops.log, ops.sqrt, ops.abs, ops.square))
    sigmoid, tanh, relu = map(_method, (ops.sigmoid, ops.tanh, ops.relu))
    sin, cos, softmax = map(_method, (ops.sin, ops.cos, ops.softmax))

    if not TYPE_CHECKING:
        numpy, view, unsqueeze, permute = map(absent, ("numpy", "view", "unsqueeze", "permute"))
        float, long, numel, clone, pow = map(absent, ("float", "long", "numel", "clone", "pow"))
        clamp, masked_fill, to, cpu = map(absent, ("clamp", "masked_fill", "to", "cpu"))
        requires_grad_, retain_grad = map(absent, ("requires_grad_", "retain_grad"))

    __array_ufunc__ = protocols.array_ufunc
    __array_function__ = protocols.array_function
    __pandas_priority__ = 5000  # `frame - tensor` comes to us, and pandas does not unpack it

    def reshape(self, *shape: Any) -> Tensor:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> Tensor:
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)  # type: ignore[no-any-return]

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    shape: tuple[int, ...] = _of_the_array("shape")
    ndim: int = _of_the_array("ndim")
    size: int = _of_the_array("size")
    dtype: np.dtype[Any] = _of_the_array("dtype")

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(cut(self, 0, range(len(self))))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "A Tensor cannot be assigned into. Build a new one with bp.where or bp.concatenate, "
            "or edit its numbers outside the graph with tensor.data[...] = value."
        )

    def _tell_read(self) -> None:
        for observer in mode.observers:
            observer.read()

    def item(self) -> Any:
        """The tensor's one number, as a Python number."""
        self._tell_read()
        if self._value.size != 1:
            raise ValueError(
                f"A tensor of shape {self.shape} is not one number. Use .data for all of them, "
                "or reduce it with .sum(), .mean(), .any() or .all()."
            )
        return self._value.item()

    def tolist(self) -> Any:
        self._tell_read()
        return self._value.tolist()

    def __float__(self) -> float:
        # math.exp(t) and array[i] = t come here too. Code that never says `float` has not asked
        # for a plain number, and would lose the gradient unawares.
        unasked = "float" not in sys._getframe(1).f_code.co_names
        if unasked and self.requires_grad and mode.recording:
            raise TypeError(
                "Using a tracked Tensor as a plain number would drop its gradient. Use .item() for "
                "the number, or ops such as bp.exp and bp.stack to keep the gradient."
            )
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind != "i" or self.ndim:
            raise TypeError(f"A position is one integer, not {self.dtype} of shape {self.shape}.")
        return int(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.requires_grad and mode.recording:
            raise TypeError(
                "Turning a tracked Tensor into an array would drop its gradient. Use .data (or "
                ".item()) for its numbers. To keep the gradient, join tensors with bp.stack, and "
                "write frame @ tensor as bp.matmul(frame, tensor)."
            )
        self._tell_read()
        return np.array(self._value, dtype=dtype)
