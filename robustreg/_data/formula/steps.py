"""One step of a formula's code, such as ``x > 0``, run so that what is missing stays missing."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from robustreg._data.arrays import missing_rows, same_rows
from robustreg._data.columns import NULLABLE
from robustreg._typing import Bools

# Whatever the user's code gives: most often a Series or an array.
Result: TypeAlias = Any
Inputs: TypeAlias = dict[str, Result]
Step: TypeAlias = Callable[[Inputs], Result]

# Tried in place of a missing value: a close pair at each extreme, and two ordinary values. As
# nanoseconds the pairs are a second apart, in the years 1716 and 2223.
_FAR, _GAP = 8 * 10**18, 10**9
_STAND_INS = (-_FAR - _GAP, -_FAR, 0, _GAP, _FAR, _FAR + _GAP)
_INTEGERS = np.iinfo(np.int64)  # a cast makes NaN the least of them
_EXACT = 2**53  # floats hold every whole number up to here


def run(step: Step, inputs: Inputs, index: pd.Index) -> Result:
    step = partial(_without_overflow, step)
    gaps = missing_rows(inputs.values(), len(index))
    if not gaps.any():
        return step(inputs)
    flags = {name: each for name, each in inputs.items() if dtype_of(each) == "boolean"}
    try:
        result = step(inputs)
        flags = {} if dtype_of(result) in ("bool", "boolean") else flags  # pandas' logic allows NA
    except Exception:  # as np.where and astype(int) refuse a missing value
        inputs = inputs | {name: flag.fillna(False).astype(bool) for name, flag in flags.items()}
        if (result := _attempt(step, inputs)) is None:
            result = _attempt(partial(on_rows, step, rows=~gaps, index=index), inputs)
            last = np.flatnonzero(~gaps)[-1:]
            if len(last) and not _agrees_alone(step, inputs, result, last).all():
                raise
        if isinstance(result, pd.Series) and flags and result.dtype == bool:
            raise  # it was meant to fill the gaps
    if not has_rows(result, index):
        return result
    at = np.flatnonzero(gaps & ~missing_rows([result], len(index)))
    hidden = np.zeros(len(index), dtype=bool)
    if len(at):
        hidden[at] = _hides(step, take(inputs, at), take(flags, at), rows_of(result, at))
    if not hidden.any():
        return result
    if result.ndim == 2:
        return np.where(hidden[:, None], np.nan, result)
    column = pd.Series(result, index)
    return column.astype(NULLABLE.get(column.dtype.kind, column.dtype)).mask(hidden)


def on_rows(step: Step, inputs: Inputs, rows: Bools, index: pd.Index) -> Result:
    """The step's result for `rows`, which alone it sees, and NaN elsewhere."""
    at = np.flatnonzero(rows)
    if not len(at):
        return pd.Series(np.nan, index)
    values = np.asarray(step(inputs if rows.all() else take(inputs, at)))
    if not rows.all():
        position = np.where(rows, np.cumsum(rows) - 1, -1)
        values = pd.api.extensions.take(values, position, allow_fill=True)
    return pd.Series(values, index) if values.ndim == 1 else values


def has_rows(value: Result, index: pd.Index) -> bool:
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.index.equals(index)
    return getattr(value, "shape", ())[:1] == (len(index),) and hasattr(value, "take")


def rows_of(value: Result, at: np.ndarray) -> Result:
    return value.iloc[at] if isinstance(value, pd.Series | pd.DataFrame) else value[at]


def take(inputs: Inputs, at: np.ndarray) -> Inputs:
    return {name: rows_of(each, at) for name, each in inputs.items()}


def _hides(step: Step, inputs: Inputs, flags: Inputs, result: Result) -> Bools:
    """Which rows have an answer that a missing input might have changed.

    Code hides a missing value if it sorts values into classes and puts the missing one among them,
    as ``x > 0`` does. ``x.fillna(0)`` does not sort, and ``x.isna()`` gives it a class of its own.
    """
    same = partial(same_rows, n_rows=len(result))
    is_own = same(_attempt(step, inputs), result)  # unlike a lag, which is another row's
    dtype = dtype_of(result)
    is_forced = dtype == "bool" or dtype.startswith(("int", "uint"))
    hidden = np.zeros(len(result), dtype=bool)
    for true in [*([name] for name in flags), flags, []] if flags else []:
        settled = {name: flag.fillna(name in true).astype(bool) for name, flag in flags.items()}
        hidden |= is_own & ~same(_attempt(step, inputs | settled), result)
    for name, each in inputs.items():
        gaps = missing_rows([each], len(result))
        if not gaps.any() or dtype_of(each) == "boolean" or (each.ndim == 2 and not is_forced):
            continue
        answers = [_attempt(step, inputs | {name: _filled(each, number)}) for number in _STAND_INS]
        if any(np.shape(answer) != np.shape(result) for answer in answers):
            hidden |= gaps & is_forced
            continue
        shares = np.array([same(answer, result) for answer in answers])
        sorts = same(*answers[:2]) & same(*answers[-2:]) & shares.any(axis=0)
        if len(inputs) == 1:  # one class is enough, as below the corner of a hinge
            sorts |= shares[:2].all(axis=0) | shares[-2:].all(axis=0)
        elif not is_forced:  # np.where(c, x, 0) ignores x in some rows, whatever it is
            sorts &= ~shares.all(axis=0)
        is_cast = same(result, [*map(str, each)]) | same(result, [_INTEGERS.min] * len(result))
        hidden |= gaps & (is_own & sorts | is_cast)
    return hidden


def _filled(values: Result, number: int) -> Result:
    if values.ndim == 2:
        return pd.DataFrame(values).astype(object).mask(pd.isna(values), number).infer_objects()
    column = pd.Series(values)
    if column.dtype.kind in "fiu":
        return column.fillna(number)
    if column.dtype.kind == "M":
        return column.fillna(pd.Timestamp(number, tz=column.dt.tz))
    if column.dtype.kind == "m":
        return column.fillna(pd.Timedelta(number))
    return column.astype(object).mask(column.isna(), f"{'~' if number > 0 else '!'}{number}")


def _without_overflow(step: Step, inputs: Inputs) -> Result:
    """Whole numbers stay whole, for labels and masks, unless floats give another answer."""
    floats = {k: v.astype(float) for k, v in inputs.items() if dtype_of(v)[:3] in ("int", "Int")}
    if not floats:
        return step(inputs)
    real = _attempt(step, inputs | floats)
    if dtype_of(real) != "float64":
        return step(inputs)
    if (result := _attempt(step, inputs)) is None:
        return real
    is_rounded = any((np.abs(np.asarray(each)) > _EXACT).any() for each in floats.values())
    if is_rounded and not (np.abs(np.asarray(real)) > _INTEGERS.max).any():
        return result  # floats would lose the last digits of a long identifier
    agrees = same_rows(result, real, len(np.atleast_1d(real)), tolerant=True)
    return result if agrees.all() else real


def _agrees_alone(step: Step, inputs: Inputs, result: Result, at: np.ndarray) -> Bools:
    alone = _attempt(step, take(inputs, at))
    return same_rows(alone, None if result is None else rows_of(result, at), len(at), tolerant=True)


def _attempt(step: Step, inputs: Inputs) -> Result:
    try:
        return step(inputs)
    except Exception:  # the user's code may raise anything
        return None


def dtype_of(value: Result) -> str:
    is_frame = isinstance(value, pd.DataFrame)
    return str(value.to_numpy().dtype if is_frame else getattr(value, "dtype", ""))
