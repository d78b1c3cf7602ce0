"""Finds the cell of a user's table that is not a finite number, and says where it is."""

from typing import Any

import numpy as np

from tinygrad_bp.engine import Array, Tensor, as_numbers


def is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("nan", "None", "<NA>", "NaT")


def finite_numbers(table: Any, what: str) -> Array:
    """`table` as an array, if each of its cells is a finite number."""
    table = table.data if isinstance(table, Tensor) else table
    if np.ma.is_masked(table):  # `as_numbers` would refuse it without saying where
        name_bad_cell(table, what)
    try:
        array = as_numbers(table)
    except TypeError:
        name_bad_cell(table, what)
        raise
    if not np.isfinite(array).all():
        name_bad_cell(table, what)
    return array


def name_bad_cell(table: Any, what: str) -> None:
    """Raise an error that names the first column with something other than finite numbers."""
    if np.ma.is_masked(table):
        table = np.ma.filled(table.astype(float), np.nan)
    try:
        cells = np.array(table, None if isinstance(table, np.ndarray) else object, ndmin=1)
    except ValueError:
        return
    if cells.dtype.kind == "c" or not cells.size:
        return
    names = getattr(table, "columns", range(cells.shape[-1]))
    for index, column in enumerate(cells.T if cells.ndim == 2 else [cells]):
        if not _fault(column):
            continue
        place = f"Column {names[index]!r} of {what}" if cells.ndim == 2 else what
        for row, values in enumerate(column.reshape(len(column), -1)):
            for value in values if _fault(values) else ():
                if fault := _fault(np.array(value)):
                    raise _error(place, row, value, fault)


def _fault(values: Array) -> str:
    """Why `values` are not all finite numbers, or "" if they are."""
    if values.dtype.kind in "mM":  # numpy would count nanoseconds, and take NaT for a number
        return "a time"
    try:
        return "" if np.isfinite(values.astype(np.float64)).all() else "infinity"
    except (TypeError, ValueError) as error:
        return str(error)


def _error(place: str, row: int, value: Any, fault: str) -> Exception:
    if isinstance(value, str | bytes):
        return ValueError(
            f"{place} holds text, such as the string {str(value)!r} in row {row}. Convert it to "
            "numbers (categories with OneHotEncoder or pandas.get_dummies), or drop it."
        )
    if is_missing(value) or fault == "infinity":
        found = "NaN (a missing value)" if is_missing(value) else fault
        return ValueError(
            f"{place} holds {found} in row {row}. Drop such rows, or fill them in, for example "
            "with SimpleImputer."
        )
    return TypeError(
        f"{place} holds {value!r} in row {row}. Convert it to numbers (dates to a count of days, "
        f"categories with pandas.get_dummies), or drop it. It is not a number: {fault}."
    )


def require_same_columns(training: Any, other: Any, what: str) -> None:
    """Arrays keep no names, so columns in another order would be read as the wrong ones."""
    names, others = (list(getattr(table, "columns", [])) for table in (training, other))
    if names and others and names != others:
        raise ValueError(f"The training columns are {names}, but the {what} columns {others}.")
