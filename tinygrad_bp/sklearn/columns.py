"""The columns of a user's table: what is wrong with them, and how they are scaled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tinygrad_bp.engine import Array
from tinygrad_bp.train.cells import is_missing, name_bad_cell


@contextmanager
def naming_columns(table: Any, what: str) -> Iterator[None]:
    """scikit-learn finds bad data, but does not say where, and reads times and masks as numbers."""
    dtypes = (
        table.dtypes
        if hasattr(table, "columns") and hasattr(table, "dtypes")
        else [getattr(table, "dtype", None)]
    )
    if np.ma.is_masked(table) or any(getattr(dtype, "kind", "") in ("m", "M") for dtype in dtypes):
        name_bad_cell(table, what)
    try:
        yield
    except (ValueError, TypeError):
        name_bad_cell(table, what)
        raise


def as_labels(y: Any) -> Any:
    """Labels in their own type, where numpy would make floats or objects of pandas' types."""
    labels = np.atleast_1d(np.asarray(y, dtype=object))
    distinct = set(labels.flat)
    if any(map(is_missing, distinct)):  # among text, numpy would make one more label of it, "nan"
        row = np.argwhere(np.vectorize(is_missing)(labels))[0, 0]
        raise ValueError(f"y holds NaN (a missing label) in row {row}. Drop such rows.")
    is_plain = isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype != object
    if not is_plain and all(isinstance(label, Real | np.bool_) for label in distinct):
        return np.array(labels.tolist())
    if np.asarray(y).dtype == object and not all(isinstance(label, str) for label in distinct):
        kinds = " and ".join(sorted({type(label).__name__ for label in distinct}))
        raise ValueError(
            f"Unknown label type: y holds {kinds}, but labels are all text or all whole numbers. "
            "Convert them, as with y.astype(str)."
        )
    return y


@dataclass(frozen=True)
class Scaling:
    """Brings each column to mean 0 and standard deviation 1. A constant column becomes 0."""

    mean: Array
    scale: Array  # 0 for a constant column

    @staticmethod
    def of(table: Array) -> "Scaling":
        low, high = table.min(axis=0), table.max(axis=0)
        # 0.1 + 0.2 beside 0.3 is a constant: scaled up, that difference would swamp the others.
        varies = high - low > 4 * np.spacing(np.maximum(high, -low))
        span = np.where(varies, high - low, 1)
        unit = varies * (table - low) / span  # from 0 to 1: squares neither overflow nor vanish
        return Scaling(low + span * unit.mean(axis=0), span * unit.std(axis=0))

    @property
    def divisor(self) -> Array:
        return np.where(self.scale > 0, self.scale, 1)

    def apply(self, table: Array) -> Array:
        return np.asarray((table - self.mean) / np.where(self.scale > 0, self.scale, np.inf))

    def undo(self, table: Array) -> Array:
        return np.asarray(table * self.scale + self.mean)
