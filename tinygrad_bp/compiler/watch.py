"""Notices when anything that a trace may have depended on has changed."""

from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tinygrad_bp.engine import Tensor
from tinygrad_bp.nn import Module
from tinygrad_bp.optim import Optimizer

# What an optimiser may change without a new trace, because a program takes it as input.
_PROGRAM_INPUTS = ("_lr", "steps", "_state", "_groups", "_grouped")
_DEPTH = 2  # how far to follow objects that are not Modules, which could lead anywhere


class Watch:
    """A snapshot of every attribute of some modules and their optimiser, at any depth.

    It is checked before each call, so it is kept as flat lists and compared by identity.
    """

    def __init__(self, roots: Iterable[Any], optimizer: Optimizer) -> None:
        self.tensors: dict[Tensor, str] = {}  # each with its path
        self._tracked: list[tuple[Tensor, bool]] = []
        self._sizes: list[tuple[Any, int]] = []
        self._items: list[tuple[Any, Any, Any]] = []  # a list or a dict, a key, and what was there
        self._contents: list[tuple[Any, Any]] = []  # of arrays and sets
        self._seen = {id(optimizer)}
        for root in roots:
            self._visit(root, "", _DEPTH)
        settings = [item for item in vars(optimizer).items() if item[0] not in _PROGRAM_INPUTS]
        self._note(vars(optimizer), settings)
        for name, setting in settings:
            self._visit(setting, name, _DEPTH)

    def _note(self, container: Any, items: Iterable[tuple[Any, Any]]) -> None:
        self._sizes.append((container, len(container)))
        self._items += [(container, key, value) for key, value in items]

    def _visit(self, thing: Any, path: str, depth: int) -> None:
        if id(thing) in self._seen or isinstance(thing, (int, float, str, type, ModuleType)):
            return
        self._seen.add(id(thing))
        members: Iterable[tuple[Any, Any]] = ()
        if isinstance(thing, Tensor):
            self.tensors[thing] = path
            self._tracked.append((thing, thing.requires_grad))
        elif isinstance(thing, np.ndarray | set):
            self._contents.append((thing, _contents(thing)))
        elif isinstance(thing, MethodType):
            self._visit(thing.__self__, path, depth)
        elif isinstance(thing, tuple):
            members = enumerate(thing)
        elif isinstance(thing, list | dict):
            members = [*thing.items()] if isinstance(thing, dict) else [*enumerate(thing)]
            self._note(thing, members)
        elif isinstance(thing, Module):
            self._note(vars(thing), vars(thing).items())
            members, depth = thing._members(), _DEPTH
        elif depth and hasattr(thing, "__dict__") and not isinstance(thing, FunctionType):
            self._visit(vars(thing), path, depth - 1)
        for key, member in members:
            self._visit(member, f"{path}.{key}" if path else str(key), depth)

    def changed(self) -> bool:
        for container, size in self._sizes:
            if len(container) != size:
                return True
        try:
            for container, key, value in self._items:
                if container[key] is not value:
                    return True
        except KeyError:
            return True
        for tensor, tracked in self._tracked:
            if tensor.requires_grad is not tracked:
                return True
        return bool(self._contents) and any(_contents(x) != was for x, was in self._contents)

    def plain_values(self) -> list[Any]:
        """The numbers and text among the attributes, and the kinds of the other things."""
        plain = [repr(x) if isinstance(x, int | float | str) else type(x) for *_, x in self._items]
        return plain + [was for _, was in self._contents]


def _contents(thing: Any) -> Any:
    return frozenset(thing) if isinstance(thing, set) else thing.tobytes()
