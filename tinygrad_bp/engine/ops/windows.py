"""Sliding windows over images of shape (samples, channels, height, width), and convolution."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_bp.engine.arrays import Array
from tinygrad_bp.engine.op import Op, Value
from tinygrad_bp.engine.ops.joining import pad_op
from tinygrad_bp.engine.ops.shapes import Shape


def _windows(x: Array, kernel: Shape, stride: Shape) -> Array:
    """A view of shape (samples, channels, *place in the window, *place of the window)."""
    x = np.ascontiguousarray(x)
    (height, width), (down, across) = x.shape[2:], x.strides[2:]
    places = (height - kernel[0]) // stride[0] + 1, (width - kernel[1]) // stride[1] + 1
    strides = (*x.strides, down * stride[0], across * stride[1])
    return np.ndarray((*x.shape[:2], *kernel, *places), x.dtype, x, 0, strides)


def _unfold(x: Array, kernel: Shape, stride: Shape) -> Array:
    return _windows(x, kernel, stride).copy()


def _fold(windows: Array, kernel: Shape, stride: Shape, shape: Shape) -> Array:
    x = np.zeros(shape, windows.dtype)
    pixels = _windows(x, kernel, stride)
    for i in range(kernel[0]):  # one place at a time, because windows may overlap
        for j in range(kernel[1]):
            if kernel == stride:
                pixels[:, :, i, j] = windows[:, :, i, j]
            else:
                pixels[:, :, i, j] += windows[:, :, i, j]
    return x


unfold: Op = Op("unfold", _unfold, lambda g, y, x, **window: fold(g, shape=x.shape, **window))
fold: Op = Op("fold", _fold, lambda g, y, windows, shape, **window: unfold(g, **window))


def _patches(windows: Array) -> Iterator[tuple[slice, Array]]:
    """Each window as a column, for as many samples at a time as fit in the cache."""
    samples, channels, rows, columns, height, width = windows.shape
    shape = -1, channels * rows * columns, height * width
    step = max(1, 600_000 // (shape[1] * shape[2] * windows.itemsize))
    for start in range(0, samples, step):
        yield slice(start, start + step), windows[start : start + step].reshape(shape)


def _conv2d(x: Array, weight: Array, *bias: Array, stride: Shape) -> Array:
    windows, filters = _windows(x, weight.shape[2:], stride), weight.reshape(len(weight), -1)
    height, width = windows.shape[4:]
    z = np.empty((len(x), len(weight), height * width), np.result_type(x, weight))
    for samples, patches in _patches(windows):
        np.matmul(filters, patches, out=z[samples])
    if bias:
        z += bias[0][:, None]
    return z.reshape(len(x), len(weight), height, width)


def _to_images(g: Value, weight: Value, shape: Shape, stride: Shape) -> Value:
    """Send each output's gradient back to the pixels of its window."""
    outputs, channels, *kernel = weight.shape
    if stride == (1, 1):  # then that is a convolution too, with the filters turned round
        margins = (0, 0), (0, 0), *[(size - 1, size - 1) for size in kernel]
        turned = weight[:, :, ::-1, ::-1].swapaxes(0, 1)
        return conv2d(pad_op(g, widths=margins, value=0.0), turned, stride=stride)
    samples, _, height, width = g.shape
    patches = weight.reshape(outputs, -1).T @ g.reshape(samples, outputs, height * width)
    windows = patches.reshape(samples, channels, *kernel, height, width)
    return fold(windows, kernel=tuple(kernel), stride=stride, shape=shape)


def _correlate(x: Array, g: Array, kernel: Shape, stride: Shape) -> Any:
    """Each pixel of a window times its output's gradient, summed over all windows."""
    shape = g.shape[1], x.shape[1], *kernel
    g = g.reshape(*g.shape[:2], g.shape[2] * g.shape[3])
    total = np.zeros((shape[0], x.shape[1] * kernel[0] * kernel[1]), np.result_type(x, g))
    for samples, patches in _patches(_windows(x, kernel, stride)):
        total += np.add.reduce(g[samples] @ patches.mT)
    return total.reshape(shape)


conv2d: Op = Op(
    "conv2d",
    _conv2d,
    lambda g, z, x, weight, *bias, stride: _to_images(g, weight, x.shape, stride),
    lambda g, z, x, weight, *bias, stride: correlate(x, g, kernel=weight.shape[2:], stride=stride),
    lambda g, z, x, weight, bias, stride: np.add.reduce(np.add.reduce(g, axis=0), axis=(1, 2)),
)
correlate: Op = Op(
    "correlate",
    _correlate,
    lambda gg, y, x, g, kernel, stride: _to_images(g, gg, x.shape, stride),
    lambda gg, y, x, g, kernel, stride: conv2d(x, gg, stride=stride),
)
