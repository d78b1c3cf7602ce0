"""Notices when anything that a trace may have depended on has changed."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter, is_
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tinygrad_bp.engine import Array, Tensor
from tinygrad_bp.nn import Module
from tinygrad_bp.optim import Optimizer

# What an optimiser may change without a new trace, because a program takes it as input.
_PROGRAM_INPUTS = ("_lr", "steps", "_state", "_groups", "_grouped")
_DEPTH = 2  # how far to follow objects that are not Modules, which could lead anywhere
_is_tracked = attrgetter("requires_grad")


class Watch:
    """A snapshot of every attribute of some modules and their optimiser, at any depth.

    It is checked before each call, so it holds live views and compares by identity.
    """

    def __init__(self, roots: Iterable[Any], optimizer: Optimizer) -> None:
        self.tensors: dict[Tensor, str] = {}  # each with its path
        self.arrays: list[tuple[Array, bytes]] = []
        self._views: list[Iterable[Any]] = []
        self._seen = {id(optimizer)}
        for root in roots:
            self._visit(root, "", _DEPTH)
        self._optimizer = vars(optimizer)
        self._settings = [name for name in self._optimizer if name not in _PROGRAM_INPUTS]
        for name in self._settings:
            self._visit(self._optimizer[name], name, _DEPTH)
        self.snapshot = self._now()

    def _visit(self, thing: Any, path: str, depth: int) -> None:
        if id(thing) in self._seen or isinstance(thing, (int, float, str, type, ModuleType)):
            return
        self._seen.add(id(thing))
        members: Iterable[tuple[Any, Any]] = ()
        if isinstance(thing, Tensor):
            self.tensors[thing] = path
        elif isinstance(thing, np.ndarray):
            self.arrays.append((thing, thing.tobytes()))
        elif isinstance(thing, MethodType):
            self._visit(thing.__self__, path, depth)
        elif isinstance(thing, list | set | tuple):
            self._views += [] if isinstance(thing, tuple) else [thing]
            members = enumerate(thing)
        elif isinstance(thing, dict):
            self._views.append(thing.values())
            members = thing.items()
        elif isinstance(thing, Module):
            self._views.append(vars(thing).values())
            members, depth = thing._members(), _DEPTH
        elif depth and hasattr(thing, "__dict__") and not isinstance(thing, FunctionType):
            self._visit(vars(thing), path, depth - 1)
        for key, member in members:
            self._visit(member, f"{path}.{key}" if path else str(key), depth)

    def _now(self) -> list[Any]:
        settings = map(self._optimizer.get, self._settings)
        return [*chain.from_iterable(self._views), *settings, *map(_is_tracked, self.tensors)]

    def changed(self) -> bool:
        now = self._now()
        if len(now) != len(self.snapshot) or not all(map(is_, now, self.snapshot)):
            return True
        return bool(self.arrays) and any(array.tobytes() != was for array, was in self.arrays)

    def plain_values(self) -> list[Any]:
        """The numbers and text among the attributes, and the kinds of the other things."""
        plain = [repr(x) if isinstance(x, int | float | str) else type(x) for x in self.snapshot]
        return plain + [data for _, data in self.arrays]
