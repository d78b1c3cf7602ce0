"""The door through which users' data (numbers, lists, DataFrames) becomes arrays."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def as_numbers(data: Any) -> Array:
    """View `data` as an array of real numbers, or say why it is not one."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError("The data is ragged: give every row the same length.") from error
    if array is not data and isinstance(data, np.ndarray) and np.ma.is_masked(data):
        raise ValueError("The data has masked values. Fill them in or drop their rows.")
    if array.dtype.kind in "fiub":
        return array
    for item in array.flat:
        if not isinstance(item, Real | np.bool_):
            found = "text" if isinstance(item, str | bytes) else type(item).__name__
            raise TypeError(
                f"The data must be real numbers, but it holds {found}, such as {str(item)!r}. "
                "Convert text to numbers, and fill in or drop missing values."
            )
    return array.astype(np.float64)


def as_array(data: Any, dtype: DTypeLike | None = None) -> Array:
    """Copy `data` into an array: float64 unless it is float32 or boolean, or `dtype` is given."""
    array = as_numbers(data)
    if dtype is None:
        dtype = array.dtype if array.dtype.char in "f?" else np.float64
    return array.astype(dtype, order="C")
