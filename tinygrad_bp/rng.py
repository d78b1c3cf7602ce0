"""Where randomness comes from when a caller gives no `rng=`."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

Seed: TypeAlias = "int | np.random.Generator | None"  # quoted: numpy loads `random` on first use

_default: np.random.Generator | None = None


def seed(n: int) -> None:
    """Make everything that is not given its own `rng=` repeatable.

    >>> bp.seed(0)
    >>> first = nn.Linear(1, 1).weight.item()
    >>> bp.seed(0)
    >>> nn.Linear(1, 1).weight.item() == first
    True
    """
    global _default
    _default = np.random.default_rng(n)


def generator(rng: Seed) -> np.random.Generator:
    """The generator that an `rng=` argument stands for."""
    return np.random.default_rng(_default if rng is None else rng)
