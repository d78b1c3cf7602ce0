"""Ops that pick numbers out. The gradient goes back to where each came from, and adds up."""

import math
from typing import Any

import numpy as np

from tinygrad_bp.engine.arrays import Array
from tinygrad_bp.engine.op import Op, Recorder, Value
from tinygrad_bp.engine.ops.shapes import Shape

# The arrays in an index are inputs of the op, so that they are copied and can be traced. In the
# `key` parameter the word "array" keeps the place of each.
Key = tuple[Any, ...]


def _whole_key(key: Key, arrays: tuple[Array, ...]) -> Key:
    remaining = iter(arrays)
    return tuple([_as_index(next(remaining)) if part == "array" else part for part in key])


def _as_index(array: Array) -> Array:
    if array.dtype.kind != "f":
        return array
    if not np.all(np.isfinite(array) & (array == np.floor(array))):
        raise IndexError("An index must be a whole number.")
    return array.astype(np.intp)


def _index(x: Array, *arrays: Array, key: Key) -> Any:
    return x[_whole_key(key, arrays) if arrays else key]


def _scatter(g: Array, *arrays: Array, key: Key, shape: Shape) -> Array:
    result = np.zeros(shape, g.dtype)
    if not arrays:
        result[key] = g
        return result
    whole = _whole_key(key, arrays)
    if all(array.dtype == bool for array in arrays):  # a mask picks nothing twice
        result[whole] = g
        return result
    if g.size < result.size // 50:  # so few that np.add.at's slow way does not matter
        np.add.at(result, whole, g)
        return result
    # np.add.at is quick only in one dimension, so find each number's place in the flat result.
    if len(key) == 1:
        width, rows = math.prod(shape[1:]), whole[0].astype(np.intp).ravel()
        if g.size > 4096:  # assigning is quicker still, and leaves only repeated rows to be added
            g, turns, last = (
                g.reshape(-1, *shape[1:]),
                np.arange(len(rows)),
                np.empty(shape[0], int),
            )
            result[rows], last[rows] = g, turns
            lost = last[rows] != turns
            g, rows = g[lost], rows[lost]
        places = rows[:, None] * width + np.arange(width)
    else:
        places = np.arange(result.size).reshape(shape)[whole]
    np.add.at(result.reshape(-1), places.ravel(), g.ravel())
    return result


index_op: Op = Op(
    "index", _index, lambda g, y, x, *arrays, key: scatter(g, *arrays, key=key, shape=x.shape)
)
scatter: Op = Op(
    "scatter", _scatter, lambda g, y, x, *arrays, key, shape: index_op(g, *arrays, key=key)
)


def getitem(x: Value, key: Any) -> Value:
    """`x[key]`, with numpy's basic, fancy and boolean indexing."""
    parts: list[Any] = []
    arrays = []
    for part in key if isinstance(key, tuple) else (key,):
        if part is None or part is ... or isinstance(part, (slice, int, np.integer)):
            parts.append(part)
            continue
        if isinstance(part, str):
            raise TypeError(f"A Tensor is indexed by positions, not by names such as {part!r}.")
        if not isinstance(part, Recorder) or getattr(part, "dtype") == np.bool_:  # noqa: B009
            part = np.asarray(part)  # the shape of the result depends on a mask's numbers
        parts.append("array")
        arrays.append(part)
    return index_op(x, *arrays, key=tuple(parts))


def _one_hot(labels: Array, classes: int, dtype: str) -> Any:
    hot = labels[..., None] == np.arange(classes)
    if np.count_nonzero(hot) != labels.size:
        raise ValueError(
            f"With {classes} outputs, a class label is a whole number from 0 to {classes - 1}, "
            f"but one is {labels[~hot.any(-1)].flat[0]:g}."
        )
    return hot.astype(dtype)


one_hot = Op("one_hot", _one_hot)
