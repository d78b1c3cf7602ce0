"""Finding the loops of a program in the list of what it did."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

FEWEST_TIMES, LONGEST_PERIOD = 4, 300


class Run(NamedTuple):
    """`times` copies of the same `period` items, from `start` on."""

    start: int
    period: int
    times: int

    @property
    def middle(self) -> slice:
        """All but the last copy and, if the copies are short, the first."""
        first = self.start + self.period * (self.period <= 3)
        return slice(first, self.start + (self.times - 1) * self.period)


def runs(items: Sequence[Hashable]) -> list[Run]:
    """Runs that do not overlap, the one with the longest middle first.

    >>> runs("xabababab!")
    [Run(start=1, period=2, times=4)]
    """
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(item, len(numbers)) for item in items])
    found: list[Run] = []
    for period in range(1, min(len(codes) // FEWEST_TIMES, LONGEST_PERIOD) + 1):
        same = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
        starts, stops = np.flatnonzero(np.diff(same)).reshape(-1, 2).T
        times = (stops - starts) // period + 1
        many = times >= FEWEST_TIMES
        found += map(Run, starts[many].tolist(), [period] * len(times), times[many].tolist())

    taken = np.zeros(len(codes), bool)
    chosen = []
    for run in sorted(found, key=lambda run: (2 - run.times) * run.period):
        if not taken[run.middle].any():
            taken[run.start : run.start + run.times * run.period] = True
            chosen.append(run)
    return chosen
