"""Sliding windows over images, from which convolution and pooling are built."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_bp.engine.arrays import Array
from tinygrad_bp.engine.op import Op
from tinygrad_bp.engine.ops.shapes import Shape


def _positions(shape: Shape, kernel: Shape, stride: Shape) -> list[int]:
    return [(n - k) // s + 1 for n, k, s in zip(shape[2:], kernel, stride, strict=True)]


def _taps(shape: Shape, kernel: Shape, stride: Shape) -> Iterator[tuple[int, int, Any]]:
    """For each place (i, j) in the window, the pixels that it visits as the window slides."""
    height, width = _positions(shape, kernel, stride)
    for i in range(kernel[0]):
        for j in range(kernel[1]):
            rows = slice(i, i + stride[0] * height, stride[0])
            yield i, j, (..., rows, slice(j, j + stride[1] * width, stride[1]))


def _unfold(x: Array, kernel: Shape, stride: Shape) -> Array:
    windows = np.empty((*x.shape[:2], *kernel, *_positions(x.shape, kernel, stride)), x.dtype)
    for i, j, pixels in _taps(x.shape, kernel, stride):
        windows[:, :, i, j] = x[pixels]
    return windows


def _fold(windows: Array, kernel: Shape, stride: Shape, shape: Shape) -> Array:
    x = np.zeros(shape, windows.dtype)
    for i, j, pixels in _taps(shape, kernel, stride):
        x[pixels] += windows[:, :, i, j]
    return x


# (images, channels, height, width) -> (images, channels, *kernel, *positions of the window)
unfold: Op = Op("unfold", _unfold, lambda g, y, x, **window: fold(g, shape=x.shape, **window))
fold: Op = Op("fold", _fold, lambda g, y, windows, shape, **window: unfold(g, **window))
