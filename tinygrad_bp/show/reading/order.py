"""An order in which a graph reads well. The engine's may scatter the steps of a loop."""

from collections import Counter
from typing import TypeVar

from tinygrad_bp.engine import Tensor, topological_sort

T = TypeVar("T")
SMALL = 13  # ops; such a graph reads well in the engine's order


def reading_order(root: Tensor) -> list[Tensor]:
    """The tracked tensors that `root` was made from, each after all of its inputs."""
    order = topological_sort(root)
    if sum(x.node is not None for x in order) <= SMALL:
        return order
    sources = {x: [source for _, source in x.node.edges] if x.node else [] for x in order}
    results = loop_order({x: [s for s in sources[x] if s.node] for x in order if x.node})
    return _after_inputs(results, sources)


def loop_order(inputs: dict[T, list[T]]) -> list[T]:
    """Sort so that the steps of one time round a loop stand together, as they did in the program.

    A step with several users comes as early as it can, and any other just before its user.
    """
    users = Counter(source for sources in inputs.values() for source in set(sources))
    height: dict[T, int] = {}
    for step in _after_inputs(list(inputs), inputs):
        height[step] = 1 + max((height[source] for source in inputs[step]), default=0)
    tallest_first = {x: sorted(sources, key=lambda s: -height[s]) for x, sources in inputs.items()}
    forks = sorted((step for step in inputs if users[step] != 1), key=height.__getitem__)
    return _after_inputs(forks, tallest_first)


def _after_inputs(goals: list[T], inputs: dict[T, list[T]]) -> list[T]:
    order: dict[T, None] = {}
    for goal in goals:
        stack = [] if goal in order else [(goal, iter(inputs[goal]))]
        while stack:
            if (source := next((x for x in stack[-1][1] if x not in order), None)) is None:
                order[stack.pop()[0]] = None
            else:
                stack.append((source, iter(inputs[source])))
    return list(order)
