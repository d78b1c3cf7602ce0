"""Writes matrix products, and the transposed copies that they need."""

import math
from collections.abc import Sequence

from tinygrad_bp.compiler.native import jit
from tinygrad_bp.compiler.native.fuse import Kernel
from tinygrad_bp.compiler.native.ir import Function, Index, Vector, lanes_for

_CACHE = 32 << 10  # bytes in the nearest one
_BLOCK = 256


def write_product(f: Function, kernel: Kernel, pointers: Sequence[str]) -> None:
    """C = A @ B + bias. A long sum goes in blocks, which stay in the cache and round less."""
    terms, (a, b, *bias, c), (A, B, *_) = kernel.shape[1], pointers, kernel.accesses
    first = terms if terms <= 4 * _BLOCK else _BLOCK + terms % _BLOCK
    _write_block(f, kernel, first, [a, b, *bias, c], onto=False)
    a, b = f.at(a, first, A.strides[1]), f.at(b, first, B.strides[1])

    def block(k: Index) -> None:
        moved = [f.at(a, k, A.strides[1]), f.at(b, k, B.strides[1]), c]
        _write_block(f, kernel, _BLOCK, moved, onto=True)

    f.loop(terms - first, block, step=_BLOCK)


def _write_block(f: Function, kernel: Kernel, terms: int, pointers: list[str], onto: bool) -> None:
    """One tile of C at a time, which stays in registers while its terms add up.

    Each number of B that is loaded serves all the rows of the tile, and each of A all its columns.
    """
    (rows, _, columns), dtype = kernel.shape, kernel.lines[-1].dtype
    (a, b, *bias, c), A, B, C = pointers, kernel.reads[0], kernel.reads[1], kernel.writes[0]
    size, lanes = dtype.itemsize, lanes_for(dtype, columns)
    across = min(-(-columns // lanes), jit.REGISTERS // (8 if rows > 1 else 4))
    down = 4 if across > 2 or jit.REGISTERS < 32 else 8
    if terms * columns * size > _CACHE:  # B comes from far away, so make the most of each load
        down = max(down, 6)
    down = math.ceil(rows / math.ceil(rows / down))  # as many tiles, with least left over

    def panel(column: Index, width: int) -> None:
        spans = [(start * size, min(lanes, width - start)) for start in range(0, width, lanes)]
        b_panel, c_panel = f.at(b, column, size), f.at(c, column, size)

        def load(pointer: str) -> list[Vector]:
            return [f.load(f.at(pointer, 1, at), dtype, n, lanes) for at, n in spans]

        def tile(row: Index, height: int) -> None:
            a_tile, c_tile = f.at(a, row, A.strides[0]), f.at(c_panel, row, C.strides[0])

            def add_term(k: Index, *sums: Vector) -> list[Vector]:
                a_column, b_row = (
                    f.at(a_tile, k, A.strides[1]),
                    load(f.at(b_panel, k, B.strides[1])),
                )
                old, new = iter(sums), []
                for i in range(height):
                    number = f.load(f.at(a_column, i, A.strides[0]), dtype, 1, lanes)
                    new += [number.fma(vector, next(old)) for vector in b_row]
                return new

            zeros = [f.constant(0, dtype, lanes)] * len(spans)
            first = load(f.at(bias[0], column, size)) if bias else zeros
            sums = iter(f.loop(terms, add_term, first * height))
            for i in range(height):
                for at, n in spans:
                    place, total = f.at(c_tile, 1, i * C.strides[0] + at), next(sums)
                    f.store(place, total + f.load(place, dtype, n, lanes) if onto else total, n)

        if onto or not rows % down:
            f.chunks(rows, down, tile)
        else:  # the last tile overlaps the one before, which saves compiling a shorter one
            f.loop(rows, lambda row: tile(f.at_most(row, rows - down), down), step=down)

    f.chunks(columns, across * lanes, panel)


def is_transposition(kernel: Kernel) -> bool:
    if len(kernel.shape) != 2 or len(kernel.lines) > 1 or kernel.kind != "identity":
        return False
    source, target = kernel.accesses
    return source.strides[0] == target.strides[1] == source.var.dtype.itemsize


def write_transposition(f: Function, kernel: Kernel, pointers: Sequence[str]) -> None:
    """Copy square blocks, turning each in registers by interleaving its rows again and again."""
    (source, target), (old, new) = pointers, kernel.accesses
    dtype = old.var.dtype
    side = min(8, lanes_for(dtype, min(kernel.shape)))
    half = side // 2
    low = [lane + offset for lane in range(half) for offset in (0, side)]

    def block(row: Index, height: int, column: Index, width: int) -> None:
        start = f.at(f.at(source, row, old.strides[0]), column, old.strides[1])
        vectors = [
            f.load(f.at(start, j, old.strides[1]), dtype, height, side) for j in range(width)
        ]
        vectors += [Vector(f, "poison", dtype, side)] * (side - width)
        for _ in range(side.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [x.shuffle([i + up for i in low], y) for x, y in pairs for up in (0, half)]
        start = f.at(f.at(target, row, new.strides[0]), column, new.strides[1])
        for i in range(height):
            f.store(f.at(start, i, new.strides[0]), vectors[i], width)

    rows, columns = kernel.shape
    f.chunks(rows, side, lambda *row: f.chunks(columns, side, lambda *col: block(*row, *col)))
