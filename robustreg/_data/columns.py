"""What one column holds, whatever its dtype, and what is wrong with it if it is not numbers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from robustreg._arguments import listed
from robustreg._typing import Floats
from robustreg.exceptions import DataError

Kind = Literal["float", "integer", "boolean", "date", "category", "text", "complex"]

_KIND_OF_DTYPE: dict[str, Kind] = {
    **{"f": "float", "i": "integer", "u": "integer", "b": "boolean"},
    **{"M": "date", "m": "date", "c": "complex"},
}
_KIND_OF_OBJECTS: dict[str, Kind] = {
    **dict.fromkeys(["floating", "mixed-integer-float", "decimal", "empty"], "float"),
    **dict.fromkeys(["datetime", "datetime64", "date", "time", "period"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "date"),
    **{"integer": "integer", "integer-na": "integer", "boolean": "boolean", "complex": "complex"},
}

# Digits with any grouping or decimal mark, and any sign, currency, bound or percent around them.
_NUMBER = re.compile(
    r"""[\s'"=(<>~+\-\u2212\u2013$€£¥₹]*[.,]?\d[\d\s.,'\u2019]*([eE][+-]?\d+)?"""
    r"""[\s"%$€£¥₹)*\-]*"""
)
_DATE = re.compile(
    r"\s*(\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{4}-(0\d|1[0-2])$"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})([T ]\d.*)?\s*"
)
_BLANKS = {"", ".", "..", "?", "n/a", "n.a.", "nan", "null", "<na>"}
_SPREADSHEET_ERROR = re.compile(r"#(n/a|[a-z/0]+[!?])")


def kind_of(column: pd.Series) -> Kind:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if dtype.kind in _KIND_OF_DTYPE:
        return _KIND_OF_DTYPE[dtype.kind]
    if isinstance(dtype, pd.StringDtype) or (dtype.kind == "U" and column.notna().any()):
        return "text" if column.notna().any() else "float"
    values = column.to_numpy(dtype=object)
    found = infer_dtype(values, skipna=True)
    if found.startswith("mixed"):  # perhaps only mixed with markers of missing values
        found = infer_dtype(values[pd.notna(values)])
    return _KIND_OF_OBJECTS.get(found, "text")


def to_floats(column: pd.Series) -> Floats:
    """A numeric or boolean column, with NaN for what is missing."""
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy(dtype=float)
    if column.dtype.kind not in "fiub":
        return np.where(column.isna(), np.nan, column.to_numpy(dtype=object)).astype(float)
    return column.to_numpy(dtype=float, na_value=np.nan)


def require_numbers(column: pd.Series, label: str, remedy: str = "") -> Floats:
    """`label` starts the error, and `remedy` ends it where the column is plainly not numbers."""
    kind = kind_of(column)
    if kind in ("float", "integer", "boolean"):
        return to_floats(column)
    if kind == "date":
        raise DataError(_date_message(label))
    values = column.dropna().unique().tolist()
    if kind == "text" and (cause := _why_numbers_are_text(values)):
        raise DataError(f"{label} must be numeric, but was read as text: {cause}")
    holds = {"category": "categories", "complex": "complex numbers"}.get(kind, "text")
    raise DataError(
        f"{label} must be numeric, but holds {holds} such as {listed(values[:3])}. {remedy}".strip()
    )


def check_factor(name: str, kind: Kind, levels: Sequence[Any]) -> None:
    """Refuse a column that would be taken as a factor when the user may well not mean one."""
    label, override = repr(name), f"If it is meant as a factor, write C({name})."
    if kind == "complex":
        raise DataError(f"{label} holds complex numbers; use its real part or its modulus")
    if kind == "date":
        raise DataError(f"{_date_message(label)} {override}")
    if kind != "text":
        return
    texts = [str(level) for level in levels]
    if _mostly(_DATE, texts):
        raise DataError(
            f"{label} holds dates as text, such as {texts[0]!r}. Parse them with pd.to_datetime "
            f"and derive a number, such as the days since the first. {override}"
        )
    if cause := _why_numbers_are_text(levels):
        raise DataError(f"{label} looks numeric, but was read as text: {cause} {override}")
    if blanks := [text for text in texts if _is_blank(text)]:
        raise DataError(
            f"{label} has the level {blanks[0]!r}, which looks like a missing value. Read the file "
            f"with na_values=[{blanks[0]!r}], or write C({name}) to keep it as a level."
        )
    spellings = defaultdict(list)
    for level, text in zip(levels, texts, strict=True):
        spellings[" ".join(text.split()).casefold()].append(level)
    for same in spellings.values():
        if len(same) > 1:
            raise DataError(
                f"{label} has the levels {listed(same)}, which differ only in spaces or case. "
                f"Merge them with .str.strip().str.lower(), or write C({name}) to keep them apart."
            )


def _date_message(label: str) -> str:
    return (
        f"{label} holds dates or times, which have no natural unit. Derive a number from it, "
        "such as (t - t.min()).dt.days or t.dt.year."
    )


def _is_blank(text: str) -> bool:
    text = text.strip().casefold()
    return text in _BLANKS or bool(_SPREADSHEET_ERROR.fullmatch(text))


def _mostly(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
    filled = [text for text in texts[:: len(texts) // 1000 + 1] if not _is_blank(text)]
    return sum(bool(pattern.fullmatch(text)) for text in filled) > len(filled) / 2


def _why_numbers_are_text(values: Sequence[Any]) -> str | None:
    texts = [str(value) for value in values]
    if not _mostly(_NUMBER, texts):
        return None
    parsed = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce")
    unread = [text for text, failed in zip(texts, parsed.isna(), strict=True) if failed]
    if not unread:
        return f"its values, such as {texts[0]!r}, are strings. Convert it with pd.to_numeric."
    if stray := [text for text in unread if not _NUMBER.fullmatch(text)]:
        return (
            f"it holds {listed(stray, 3)}. Correct such cells or, if they mark missing values, "
            f"read the file with na_values=[{stray[0]!r}]."
        )
    if "," in unread[0]:
        return (
            f"it holds {unread[0]!r}. Read the file with decimal=',' if that is a decimal comma, "
            "or with thousands=',' if it groups digits."
        )
    return f"it holds {unread[0]!r}. Remove the symbols, then convert it with pd.to_numeric."
