"""Groups primitives into kernels, so that a chain of elementwise ops stays in registers."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

import numpy as np

from tinygrad_bp.compiler.native.elementwise import ELEMENTWISE
from tinygrad_bp.compiler.native.lower import PRODUCTS, REDUCTIONS
from tinygrad_bp.compiler.program import VIEWS, Program, Var
from tinygrad_bp.engine import Array, ops

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Access:
    """Where a kernel finds `var`: in the memory of `buffer`, with one stride per loop, in bytes."""

    var: Var
    buffer: Var
    offset: int
    strides: Shape
    flush: bool = False  # whether to write numbers too small to be normal as 0


@dataclass(eq=False)
class Kernel:
    """One nest of loops over `shape`. Only its last line may be other than elementwise."""

    shape: Shape
    lines: list[Var] = field(default_factory=list)
    reads: list[Access] = field(default_factory=list)
    writes: list[Access] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.lines[-1].kind

    @property
    def accesses(self) -> list[Access]:
        return self.reads + self.writes

    def moved(self, shape: Shape, accesses: list[Access]) -> Kernel:
        return Kernel(shape, self.lines, accesses[: len(self.reads)], accesses[len(self.reads) :])


def is_number(arg: Var | float) -> bool:
    """Whether `arg` is written into the code, so that it needs no memory."""
    return not isinstance(arg, Var) or (arg.value is not None and not arg.shape)


class _Layout:
    """Finds where each view's numbers are, by letting numpy make the view of an empty array."""

    def __init__(self) -> None:
        self.lines: list[Var] = []
        self.rearranged: dict[Var, Var] = {}  # views, and their copies in rows
        self._views: dict[Var, tuple[Var, Array]] = {}

    def find(self, var: Var) -> tuple[Var, Array]:
        if var not in self._views:
            self._views[var] = var, np.empty(var.shape, var.dtype)
        return self._views[var]

    def copy(self, var: Var) -> Var:
        self.lines.append(Var(var.shape, var.dtype, op=ops.identity, args=(var,)))
        return self.lines[-1]

    def add(self, line: Var) -> None:
        if line.kind in VIEWS:
            assert line.op
            buffer, array = self.find(line.sources[0])
            params = line.params
            if line.kind == "index" and ... not in params["key"]:
                params = {"key": (*params["key"], ...)}  # so that one number is a view too
            view = line.op.forward(array, **params)
            if not np.may_share_memory(view, array):  # a reshape that has to move numbers
                buffer, array = self.find(self.copy(line.sources[0]))
                view = array.reshape(line.shape)
            self._views[line] = buffer, view
            return
        if line.kind in PRODUCTS:  # vectors run along the rows of all but the first factor
            line.args = line.args[0], *map(self._in_rows, line.sources[1:])
        else:  # loops can read any layout, but a transposed one only a number at a time
            line.args = tuple([self._in_rows(x) if self._is_turned(x) else x for x in line.args])
        self.lines.append(line)

    def _is_turned(self, arg: Any) -> TypeGuard[Var]:
        if is_number(arg) or len(arg.shape) != 2 or min(arg.shape) < 2:
            return False
        return bool(self.find(arg)[1].strides[0] == arg.dtype.itemsize)

    def _in_rows(self, var: Var) -> Var:
        if self.find(var)[1].strides[-1] == var.dtype.itemsize:
            return var
        if var not in self.rearranged:
            self.rearranged[var] = self.copy(var)
        return self.rearranged[var]

    def access(self, var: Var, shape: Shape, seen_as: Shape | None = None) -> Access:
        """`var`, with axes of size 1 put in to give it the shape `seen_as`, then broadcast."""
        buffer, array = self.find(var)
        offset = array.ctypes.data - self.find(buffer)[1].ctypes.data
        steps = iter([s for n, s in zip(array.shape, array.strides, strict=True) if n > 1])
        strides = [next(steps) if n > 1 else 0 for n in seen_as or array.shape]
        return Access(var, buffer, offset, (*[0] * (len(shape) - len(strides)), *strides))


def fuse(program: Program) -> tuple[list[Kernel], Var]:
    """The kernels in order, and the buffer that gets the loss. State is overwritten last of all."""
    layout = _Layout()
    for line in program.lines:
        layout.add(line)
    loss = layout.copy(program.loss)
    home = {loss: Kernel(loss.shape)}
    replaces: dict[Var, Var] = {}
    commits = []
    for group in program.groups:
        commits.append(Kernel(group[0].shape))
        for old in group:
            new = layout.copy(layout.copy(program.updates[old]))  # the inner copy may run early
            home[new], replaces[new] = commits[-1], old
    owner = {old: home[new] for new, old in replaces.items()}

    # Going backwards, each line joins the earliest kernel that uses it, if it can.
    order = [*reversed(commits), home[loss]]
    rank = {kernel: i for i, kernel in enumerate(order)}
    users: dict[Var, list[tuple[Kernel, bool]]] = defaultdict(list)
    apart = set(layout.rearranged.values())

    def can_join(line: Var, kernel: Kernel) -> bool:
        if line.kind not in ELEMENTWISE or line.shape != kernel.shape or line in apart:
            return False
        if not all(direct for user, direct in users[line] if user is kernel):
            return False
        # While state is being overwritten, a kernel may read only the element that it replaces.
        buffers = [(x, layout.find(x)[0]) for x in line.sources]
        safe = all(x is buffer and owner[x] is kernel for x, buffer in buffers if buffer in owner)
        return safe or rank[kernel] >= len(commits)

    for line in reversed(layout.lines):
        if line not in home:
            earliest = max((user for user, _ in users[line]), key=rank.__getitem__, default=None)
            if earliest and can_join(line, earliest):
                home[line] = earliest
            else:
                home[line] = Kernel(_loops(line))
                rank[home[line]] = len(order)
                order.append(home[line])
        home[line].lines.append(line)
        for source in line.sources:
            buffer = layout.find(source)[0]
            direct = buffer is source and line.kind not in (*PRODUCTS, "require")
            users[buffer].append((home[line], direct))

    slots = {old for group in program.groups for old in group[1:]}
    for kernel in order:
        kernel.lines.reverse()
        kernel.reads = _reads(kernel, layout)
        for line in kernel.lines:
            if line in replaces:
                old = replaces[line]
                access = layout.access(old, kernel.shape)
                kernel.writes.append(replace(access, var=line, flush=old in slots))
            elif line is loss or any(user is not kernel for user, _ in users[line]):
                kernel.writes.append(layout.access(line, kernel.shape, _kept(line)))
    return [x if x.kind in PRODUCTS else _collapsed(x) for x in reversed(order)], loss


def _loops(line: Var) -> Shape:
    if line.kind in PRODUCTS:  # rows, terms, columns
        return *line.sources[0].shape, line.shape[1]
    return line.sources[0].shape if line.kind in REDUCTIONS else line.shape


def _kept(line: Var) -> Shape:
    """The shape of a result, with size 1 for each loop that is summed over."""
    if line.kind in PRODUCTS:
        return line.shape[0], 1, line.shape[1]
    if line.kind in REDUCTIONS:
        return tuple([1 if i in line.params["axis"] else n for i, n in enumerate(_loops(line))])
    return line.shape


def _reads(kernel: Kernel, layout: _Layout) -> list[Access]:
    if kernel.kind in PRODUCTS:
        a, *others = kernel.lines[-1].sources
        return [
            layout.access(a, kernel.shape, (*a.shape, 1)),
            *[layout.access(x, kernel.shape) for x in others],
        ]
    sources = dict.fromkeys(x for line in kernel.lines for x in line.sources if not is_number(x))
    inside = set(kernel.lines)
    return [layout.access(x, kernel.shape) for x in sources if x not in inside]


def _collapsed(kernel: Kernel) -> Kernel:
    """Merge neighbouring loops wherever every operand runs straight on from one to the next."""
    accesses = kernel.accesses
    loops: list[tuple[int, Shape]] = []
    for axis, size in enumerate(kernel.shape):
        strides = tuple([access.strides[axis] for access in accesses])
        if loops and loops[-1][1] == tuple([stride * size for stride in strides]):
            loops[-1] = loops[-1][0] * size, strides
        elif size > 1:
            loops.append((size, strides))
    sizes, table = zip(*loops or [(1, (0,) * len(accesses))], strict=True)
    assert math.prod(sizes) == math.prod(kernel.shape)
    columns = zip(accesses, zip(*table, strict=True), strict=True)
    return kernel.moved(sizes, [replace(access, strides=strides) for access, strides in columns])
