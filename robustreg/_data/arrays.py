"""Array-like input as float arrays."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from robustreg._data.columns import require_numbers
from robustreg._typing import Floats
from robustreg.exceptions import DataError, MissingDataError

_USE_DUMMIES = "Use a formula, or code it as dummies with pd.get_dummies."


def to_pandas(data: Any) -> Any:
    """Polars and Arrow objects as pandas ones; anything else as it is."""
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def as_floats(data: Any, name: str) -> Floats:
    """Numbers of any shape, with NaN for what is missing. Float64 arrays are not copied."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data.astype(float, copy=False)
    data = to_pandas(data)
    if isinstance(data, pd.Series):
        return require_numbers(data, name if data.name is None else f"{name} {data.name!r}")
    if isinstance(data, pd.DataFrame):
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in data.dtypes):
            return data.to_numpy(dtype=float)
        values = np.empty(data.shape, order="F")
        for j, (label, column) in enumerate(data.items()):
            values[:, j] = require_numbers(column, f"{name} column {label!r}", _USE_DUMMIES)
        return values
    if sparse.issparse(data):
        raise TypeError(f"{name} is a sparse matrix; convert it with .toarray()")
    if np.ma.isMaskedArray(data):
        return np.where(np.ma.getmaskarray(data), np.nan, as_floats(np.asarray(data), name))
    try:
        array = np.asarray(data)
    except ValueError:
        raise DataError(f"{name} must be rectangular, but its rows differ in length") from None
    if array.dtype.kind in "fiub":
        return array.astype(float, copy=False)
    if array.ndim not in (1, 2) or array.dtype.names:
        raise TypeError(f"{name} must be an array of numbers, not {type(data).__name__}")
    return as_floats(pd.Series(array) if array.ndim == 1 else pd.DataFrame(array), name)


def as_vector(data: Any, name: str) -> Floats:
    values = as_floats(data, name)
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        raise DataError(f"{name} must be one column of numbers, but has shape {values.shape}")
    return values


def as_sample(data: Any, name: str) -> Floats:
    """One non-empty column of finite numbers."""
    values = as_vector(data, name)
    if not len(values):
        raise DataError(f"{name} is empty")
    require_finite(values, [name], None, remedy="Drop those values first.")
    return values


def surely_finite(values: Floats) -> bool:
    """A quick test, which also fails for numbers whose squares overflow."""
    flat = values.ravel(order="K") if values.flags.forc else values.sum(axis=0, keepdims=True)
    return math.isfinite(np.vdot(flat, flat))


def require_finite(values: Floats, labels: Sequence[Any], index: Any, remedy: str | None) -> None:
    """Refuse infinity, and NaN too unless `remedy` is None. `labels` start the message."""
    if surely_finite(values):
        return
    for label, column in zip(labels, values.reshape(len(values), -1).T, strict=True):
        if (rows := np.isinf(column)).any():
            raise DataError(
                f"{label} is infinite in {describe_rows(rows, index)}. Infinity often comes from "
                "log(0) or a division by zero; correct those values, or set them to NaN."
            )
        if remedy is not None and (rows := np.isnan(column)).any():
            raise MissingDataError(
                f"{label} is missing (NaN) in {describe_rows(rows, index)}. {remedy}"
            )


def describe_rows(mask: Any, index: Any) -> str:
    first, count = int(mask.argmax()), np.count_nonzero(mask)
    label = first if index is None else index[first]
    return f"row {label}" if count == 1 else f"{count} rows (the first is row {label})"
