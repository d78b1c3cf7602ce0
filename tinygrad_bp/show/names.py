"""A short, unique name for everything in a graph.

The first of these that applies is used: the name that a tensor was given; the user's variable that
holds it; the textbook's x, W¹, b¹, z¹, H¹, y, t and E; a parameter's path in its module; a letter
with a number.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tinygrad_bp.engine import OPS, Node, Tensor, ops, topological_sort
from tinygrad_bp.nn.deltas import dense_layers
from tinygrad_bp.nn.module import Module
from tinygrad_bp.show.numbers import subscript, superscript

Variables = Mapping[str, Any]

LOSSES = {op for op in OPS.values() if getattr(op.forward, "__module__", "") == ops.losses.__name__}


def caller_variables() -> Variables:
    """The variables of the code that called into this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tinygrad_bp."):
        frame = frame.f_back
    local = dict(frame.f_locals)
    return local | {name: x for name, x in frame.f_globals.items() if name not in local}


def printable(text: Any) -> str:
    """`text` on one line, with control characters spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def is_literal(x: Any) -> bool:
    """Whether an op's input is a bare number, which formulas write out instead of naming."""
    return isinstance(x, int | float | np.generic)


def calls(scope: Any) -> list[Any]:
    """The module calls that an op ran in, outermost first. Each is a tuple (module, outer call)."""
    chain = []
    while scope is not None:
        chain.append(scope)
        scope = scope[1]
    return chain[::-1]


class Names:
    """`names[x]` is the name of a tensor in the graph of `root`, or of an array given to its ops.

    `variables` maps names to tensors, arrays and modules. It defaults to the caller's variables.

    >>> net = nn.BPNetwork([2, 3, 1])
    >>> names = Names(nn.half_sse_loss(net([[0, 1]]), [[1]]))
    >>> names[net.layers[0].weight], names.path(net.layers[0].weight)
    ('W¹', 'layers.0.weight')
    """

    def __init__(self, root: Tensor, variables: Variables | None = None) -> None:
        if variables is None:
            variables = caller_variables()
        if not isinstance(variables, Mapping):
            raise TypeError(f'names is a dict such as {{"w": w}} or locals(), not {variables!r}.')
        held: dict[int, str] = {}
        for name, x in variables.items():
            if not str(name).startswith("_"):  # a notebook keeps old results in _, __ and _7
                held.setdefault(id(x), printable(name))

        order = topological_sort(root)
        nodes = [tensor.node for tensor in order if tensor.node]
        self._things = {id(x): x for x in _things(order)}  # held, so that no id is reused
        self._paths = _module_paths(nodes, held)
        self._names: dict[int, str] = {}
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

        given = defaultdict(list)
        for x in self._things.values():
            if isinstance(x, Tensor) and x.name:
                given[printable(x.name)].append(x)
        for name, holders in sorted(given.items(), key=lambda pair: len(pair[1])):
            for x in holders:
                self._give(x, name, numbered=len(holders) > 1)
        for key, x in self._things.items():
            # A loop variable often holds a module's last parameter, and ∂E reads better than ∂loss.
            if key in held and key not in self._paths and not (x is root and "loss" in held[key]):
                self._give(x, held[key])
        self._textbook(root, order)
        for key, x in self._things.items():
            if key in self._paths:
                self._give(x, self._paths[key])
        for x in self._things.values():
            tracked = isinstance(x, Tensor) and x.requires_grad
            self._give(x, ("a" if x.node else "w") if tracked else "c", numbered=True)

    def __getitem__(self, x: Any) -> str:
        return self._names[id(x)]

    def path(self, x: Any) -> str:
        """Where a parameter or a module is inside the outermost module, or "" if it is in none."""
        return self._paths.get(id(x), "")

    def fresh(self, wish: str, numbered: bool = False) -> str:
        """A name that nothing else has: `wish` itself if it is free, else with a number."""
        name = wish
        while name in self._taken or (numbered and name == wish):
            self._counts[wish] += 1
            name = wish + subscript(self._counts[wish])
        self._taken.add(name)
        return name

    def _give(self, x: Any, wish: str, numbered: bool = False) -> None:
        if id(x) in self._things and id(x) not in self._names:
            self._names[id(x)] = self.fresh(wish, numbered)

    def _textbook(self, root: Tensor, order: list[Tensor]) -> None:
        users = defaultdict(list)
        for tensor in order:
            for _, source in tensor.node.edges if tensor.node else ():
                users[source].append(tensor)
        if root.size == 1:
            self._give(root, "L" if "E" in self._taken else "E")

        layers = dense_layers(root)
        uses = Counter(layer.weight for layer in layers)
        marks = {weight: superscript(i) * (len(uses) > 1) for i, weight in enumerate(uses, 1)}
        output = "ŷ" if "y" in self._taken else "y"
        for layer in layers:
            mark, shared = marks[layer.weight], uses[layer.weight] > 1
            if self.path(layer.weight).rpartition(".")[2] in ("", "weight"):
                self._give(layer.weight, "W" + mark)
            if self.path(layer.bias).rpartition(".")[2] in ("", "bias"):
                self._give(layer.bias, "b" + mark)
            self._give(layer.z, "z" + mark, shared)
            after, *others = users[layer.z] or [root]
            if not others and after.shape == layer.z.shape and len(_node(after).inputs) == 1:
                last = layer is layers[-1]
                self._give(after, output if last else "H" + mark, shared and not last)
            if not getattr(layer.input, "node", None):
                self._give(layer.input, "x", shared)

        for tensor in reversed(order):
            node = tensor.node
            if node and node.op in LOSSES:
                self._give(node.inputs[0], output)
                self._give(node.inputs[1], "t")
            elif node and node.op is ops.subtract and len(node.edges) == 1:
                position, source = node.edges[0]
                if layers and (source is layers[-1].z or source in users[layers[-1].z]):
                    self._give(node.inputs[1 - position], "t")


def _node(tensor: Tensor) -> Node:
    assert tensor.node is not None
    return tensor.node


def _things(order: list[Tensor]) -> Iterator[Any]:
    for tensor in order:
        if tensor.node:
            yield from (x for x in tensor.node.inputs if not is_literal(x))
        yield tensor


def _module_paths(nodes: list[Node], held: dict[int, str]) -> dict[int, str]:
    scopes = {id(node.scope): node.scope for node in nodes if node.scope}
    outermost: dict[int, Module] = {}
    for scope in scopes.values():
        module = calls(scope)[0][0]
        outermost[id(module)] = module
    owners = [module for module in outermost.values() if module.named_tensors()]
    paths: dict[int, str] = {}
    for module in owners:
        prefix = ""
        if len(owners) > 1:  # each may have a "weight"
            paths[id(module)] = held.get(id(module), type(module).__name__)
            prefix = paths[id(module)] + "."
        for path, member in module.walk():
            if not getattr(member, "node", None):
                paths.setdefault(id(member), printable(prefix + path))
    return paths
