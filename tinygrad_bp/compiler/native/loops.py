"""Writes the loops of an elementwise kernel, which may end in a sum, a max or a min."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_bp.compiler.native.elementwise import ELEMENTWISE, evaluate
from tinygrad_bp.compiler.native.fuse import Kernel, is_number
from tinygrad_bp.compiler.native.ir import Function, Index, Vector, lanes_for
from tinygrad_bp.compiler.native.lower import REDUCTIONS
from tinygrad_bp.compiler.program import Var

_COMBINE = {"sum": "add", "max": "maximum", "min": "minimum"}


def write_loops(f: Function, kernel: Kernel, pointers: Sequence[str]) -> None:
    """Vectors run along the innermost loop. There is one of `pointers` for each access."""
    accesses, (*outer, width) = kernel.accesses, kernel.shape
    dtypes = [var.dtype for var in (*kernel.lines, *(access.var for access in accesses))]
    widest = max([x for x in dtypes if x.kind == "f"] or dtypes, key=lambda x: x.itemsize)
    in_rows = all(x.strides[-1] in (0, x.var.dtype.itemsize) for x in accesses)
    lanes = lanes_for(widest, width) if in_rows else 1
    root = kernel.lines[-1]
    combine = ELEMENTWISE[_COMBINE[root.kind]] if root.kind in REDUCTIONS else None
    # A reduction over an outer loop gathers its result in memory, and over the inner one in lanes.
    result = accesses[-1].strides
    in_memory = bool(combine) and 0 in result[:-1]
    in_lanes = bool(combine) and not result[-1]

    def put(pointer: str, vector: Vector, count: int) -> None:
        if combine and in_memory:
            vector = combine(f.load(pointer, root.dtype, count, vector.lanes), vector)
        f.store(pointer, vector, count)

    def row(pointers: Sequence[str]) -> None:
        def chunk(start: Index, count: int, *total: Vector) -> list[Vector] | None:
            here = [f.at(p, start, x.strides[-1]) for p, x in zip(pointers, accesses, strict=True)]
            values = _compute(f, kernel, here, count, lanes if total else lanes_for(widest, count))
            if combine and total:
                grown = combine(total[0], values[root])
                return [grown if count == lanes else f.first(count, lanes).choose(grown, total[0])]
            if combine:
                put(here[-1], values[root], count)
            return None

        start = [f.constant(_neutral(root), root.dtype, lanes)] if in_lanes else []
        for total in f.chunks(width, lanes, chunk, start):
            assert combine
            put(pointers[-1], _across_lanes(total, combine), 1)

    def nest(axis: int, pointers: Sequence[str]) -> None:
        if axis == len(outer):
            return row(pointers)
        pairs = list(zip(pointers, accesses, strict=True))
        f.loop(
            outer[axis], lambda i: nest(axis + 1, [f.at(p, i, x.strides[axis]) for p, x in pairs])
        )

    if in_memory:
        size, neutral = math.prod(root.shape), f.constant(_neutral(root), root.dtype, 1)
        f.loop(size, lambda i: f.store(f.at(pointers[-1], i, root.dtype.itemsize), neutral, 1))
    nest(0, pointers)


def _compute(
    f: Function, kernel: Kernel, pointers: Sequence[str], count: int, lanes: int
) -> dict[Var, Vector]:
    """Read, compute and write `count` elements. A reduction gets the terms that it combines."""
    values = {
        x.var: f.load(pointer, x.var.dtype, count if x.strides[-1] else 1, lanes)
        for pointer, x in zip(pointers, kernel.reads, strict=False)
    }

    def operand(arg: Any) -> Any:
        if not is_number(arg):
            return values[arg]
        return f.constant(arg.value, arg.dtype, lanes) if isinstance(arg, Var) else arg

    for line in kernel.lines:
        args = [*map(operand, line.args)]
        reduces = line.kind in REDUCTIONS
        values[line] = args[0].astype(line.dtype) if reduces else evaluate(f, line, args, lanes)
    for pointer, x in zip(pointers[len(kernel.reads) :], kernel.writes, strict=True):
        vector = values[x.var]
        if x.flush:  # Adam's moments decay into denormal numbers, which are many times slower
            vector = (vector.call("fabs") < np.finfo(vector.dtype).tiny).choose(0, vector)
        if x.var.kind not in REDUCTIONS:
            f.store(pointer, vector, count)
    return values


def _neutral(line: Var) -> Any:
    if line.kind == "sum":
        return 0
    if line.dtype.kind in "iu":
        return getattr(np.iinfo(line.dtype), "min" if line.kind == "max" else "max")
    if line.dtype.kind == "b":
        return line.kind == "min"
    return -math.inf if line.kind == "max" else math.inf


def _across_lanes(vector: Vector, combine: Callable[..., Vector]) -> Vector:
    while (half := vector.lanes // 2) > 0:
        vector = combine(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector
