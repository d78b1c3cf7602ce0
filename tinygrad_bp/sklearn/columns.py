"""The columns of a user's table: what is wrong with them, and how they are scaled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tinygrad_bp.engine import Array


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("nan", "None", "<NA>")


def refuse_missing_labels(y: Any) -> None:
    """Among text, numpy would turn a NaN into one more label, "nan"."""
    labels = np.atleast_1d(np.asarray(y, dtype=object))
    if any(map(_is_missing, set(labels.flat))):
        row = np.argwhere(np.vectorize(_is_missing)(labels))[0, 0]
        raise ValueError(f"y holds NaN (a missing label) in row {row}. Drop such rows.")


def name_bad_column(table: Any, what: str) -> None:
    """Raise an error that names the first column with text or a missing value, if one has."""
    try:
        cells = np.asarray(table, dtype=None if isinstance(table, np.ndarray) else object)
    except ValueError:
        return
    if cells.ndim != 2 and (cells.ndim != 1 or what == "X"):
        return
    names = getattr(table, "columns", range(cells.shape[-1]))
    for index, column in enumerate(cells.T if cells.ndim == 2 else [cells]):
        place = f"Column {names[index]!r} of {what}" if cells.ndim == 2 else what
        if column.dtype.kind == "c" or _is_finite(column):
            continue
        for row, value in enumerate(column.tolist()):
            if _is_finite(value):
                continue
            if isinstance(value, str | bytes):
                raise ValueError(
                    f"{place} holds text, such as the string {value!r} in row {row}. Convert it "
                    "to numbers (categories with OneHotEncoder or pandas.get_dummies), or drop it."
                )
            if isinstance(value, float) or _is_missing(value):
                found = "NaN (a missing value)" if _is_missing(value) else "infinity"
                raise ValueError(
                    f"{place} holds {found} in row {row}. Drop such rows, or fill them in, for "
                    "example with SimpleImputer."
                )


def _is_finite(values: Any) -> bool:
    try:
        return bool(np.isfinite(np.asarray(values, dtype=np.float64)).all())
    except (TypeError, ValueError):
        return False


@dataclass(frozen=True)
class Scaling:
    """Brings each column to mean 0 and standard deviation 1. A constant column becomes 0."""

    mean: Array
    scale: Array  # 0 for a constant column

    @staticmethod
    def of(table: Array) -> "Scaling":
        low, high = table.min(axis=0), table.max(axis=0)
        span = np.where(high > low, high - low, 1)
        unit = (table - low) / span  # from 0 to 1, so that squares neither overflow nor vanish
        return Scaling(low + span * unit.mean(axis=0), span * unit.std(axis=0))

    @property
    def divisor(self) -> Array:
        return np.where(self.scale > 0, self.scale, 1)

    def apply(self, table: Array) -> Array:
        return np.asarray((table - self.mean) / self.divisor)

    def undo(self, table: Array) -> Array:
        return np.asarray(table * self.scale + self.mean)
