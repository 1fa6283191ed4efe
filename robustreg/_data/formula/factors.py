"""The values of a formula's factors: columns of numbers, or codes into a list of levels."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from patsy.util import SortAnythingKey

from robustreg._arguments import listed
from robustreg._data.arrays import as_floats, require_finite
from robustreg._data.columns import Kind, check_factor, kind_of, require_numbers, to_floats
from robustreg._data.formula.expression import Expression
from robustreg._data.frames import Table
from robustreg._data.rows import suggest_column
from robustreg._typing import Bools, Floats, Ints
from robustreg.exceptions import DataError, FormulaError

_Declared = type(patsy.builtins.C([]))


class Coded(NamedTuple):
    """`codes` index `levels`, and are -1 where missing. `ordered` levels keep their order."""

    codes: Ints
    levels: list[Any]
    kind: Kind
    ordered: bool
    contrast: Any


Values = Floats | Coded


def is_missing(values: Values) -> Bools:
    return values.codes < 0 if isinstance(values, Coded) else np.isnan(values).any(axis=1).ravel()


@dataclass(eq=False)
class Factor:
    """A factor of a formula, and what it learnt from the data that the model was fitted to.

    `columns` maps the names in the code to the data's column labels. A numeric factor has a
    `width`, and a categorical one `levels`. The last four members are patsy's factor protocol.
    """

    expression: Expression
    columns: dict[str, Any]
    levels: list[Any] | None = None
    width: int = 1
    contrast: Any = field(default=None, repr=False)
    is_response: bool = False

    def evaluate(self, table: Table, rows: Bools, learn_from: Ints | None = None) -> Values:
        """The values in every row of `table`; `rows` and `learn_from` are as for the expression."""
        result, hidden = self._compute(table, rows, learn_from)
        values = self._as_response(result) if self.is_response else _classify(result, self.name())
        if isinstance(values, Coded):
            return values._replace(codes=np.where(hidden, -1, values.codes))
        return np.where(hidden[:, None], np.nan, values) if hidden.any() else values

    def _as_response(self, result: Any) -> Floats:
        label = f"The response {self.name()!r}"
        if isinstance(result, _Declared):
            raise DataError(f"{label} must be numeric, not a factor")
        if result.ndim == 2 and result.shape[1] != 1:
            raise FormulaError(f"{label} must be one column, but has {result.shape[1]}")
        values = require_numbers(result, label) if result.ndim == 1 else as_floats(result, label)
        return values.reshape(-1, 1).copy()

    def learn(self, values: Values, keep: Bools, index: Any) -> Floats | Ints:
        """Fix the width or the levels from the kept rows, and return those rows' values."""
        if not isinstance(values, Coded):
            self.width, values = values.shape[1], values if keep.all() else values[keep]
            require_finite(values, [repr(self.name())] * self.width, index, None)
            return values
        codes = values.codes[keep]
        seen = np.flatnonzero(np.bincount(codes)).tolist()
        check_factor(self.name(), values.kind, [values.levels[code] for code in seen])
        if not values.ordered:
            seen = _sorted(seen, values.levels)
        self.levels, self.contrast = [values.levels[code] for code in seen], values.contrast
        return self.encode(values, keep)

    def encode(self, values: Values, keep: Bools) -> Floats | Ints:
        """The kept rows' numbers, or their codes among the levels learnt."""
        if not isinstance(values, Coded):
            return values if keep.all() else values[keep]
        position = {level: code for code, level in enumerate(self.levels or ())}
        codes = np.array([position.get(level, -1) for level in values.levels], dtype=np.intp)[
            values.codes[keep]
        ]
        if (codes < 0).any():
            unseen = [values.levels[code] for code in np.unique(values.codes[keep][codes < 0])]
            raise DataError(
                f"{self.name()!r} has the level {listed(unseen, 3)}, which the fit has not seen. Its "
                f"levels are {listed(position)}. Drop or recode those rows."
            )
        return codes

    def apply(self, table: Table) -> tuple[Floats | Ints, Bools]:
        """The values for new data, as `learn` returns them, and the rows where they are missing."""
        for label in self.columns.values():
            if label not in table:
                hint = suggest_column(str(label), table.labels)
                raise DataError(f"The new data have no column {label!r}. {hint}")
        result, hidden = self._compute(table, np.ones(len(table), dtype=bool), None)
        name = self.name()
        if self.levels is None:
            read = require_numbers if result.ndim == 1 else as_floats
            values = read(result, repr(name))
            values = values.reshape(len(table), -1) if len(table) else np.empty((0, self.width))
            if values.shape[1] != self.width:
                raise DataError(f"{name!r} had {self.width} columns, but now has {values.shape[1]}")
            require_finite(values, [repr(name)] * self.width, table.index, None)
            return values, hidden | is_missing(values)
        coded = _classify(
            result if isinstance(result, _Declared) else patsy.builtins.C(result), name
        )
        assert isinstance(coded, Coded)
        missing = hidden | is_missing(coded)
        codes = np.zeros(len(table), dtype=np.intp)
        codes[~missing] = self.encode(coded, ~missing)
        return codes, missing

    def sources_missing(self, table: Table) -> Bools:
        return _any_missing((table[label] for label in self.columns.values()), len(table))

    def _compute(self, table: Table, rows: Bools, learn_from: Ints | None) -> tuple[Any, Bools]:
        """The result as a Series, a matrix or C(Series), and the rows whose missingness it hides."""
        columns = {name: table[label] for name, label in self.columns.items()}
        result = self.expression.evaluate(columns, rows, learn_from)
        if isinstance(result, _Declared):
            data = self._one_per_row(result.data, table)
            result = patsy.builtins.C(data, result.contrast, result.levels)
        else:
            result = self._one_per_row(result, table)
        hiding = (
            each for name, each in columns.items() if self.expression.hides_missing(name, each)
        )
        return result, _any_missing(hiding, len(table))

    def _one_per_row(self, result: Any, table: Table) -> Any:
        if np.ndim(result) not in (1, 2) or len(result) != len(table):
            raise FormulaError(
                f"{self.name()} must give a value for each of the {len(table)} rows, but gives "
                f"{type(result).__name__} of shape {np.shape(result)}. If it is meant to be a "
                f"column: {suggest_column(self.name(), table.labels)}"
            )
        if isinstance(result, (pd.Series, pd.DataFrame)):
            if not result.index.equals(table.index):
                raise FormulaError(
                    f"{self.name()} gives rows that are not those of the data, in order"
                )
            return result
        return pd.Series(result) if np.ndim(result) == 1 else np.asarray(result)

    origin = None

    def name(self) -> str:
        return self.expression.code

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        """With no data, a blank from which patsy can work out the coding."""
        if data is None:
            blank = patsy.builtins.C([], self.contrast, self.levels)
            return np.empty((0, self.width)) if self.levels is None else blank
        values, missing = self.apply(Table.of(data))
        if self.levels is None:
            return np.where(missing[:, None], np.nan, values)
        return pd.Categorical.from_codes(np.where(missing, -1, values), self.levels)


def _any_missing(columns: Iterable[Any], n_rows: int) -> Bools:
    missing = np.zeros(n_rows, dtype=bool)
    for column in columns:
        absent = np.asarray(pd.isna(column))
        missing |= absent if absent.ndim == 1 else absent.any(axis=1)
    return missing


def _classify(result: Any, name: str) -> Values:
    declared = isinstance(result, _Declared)
    column = result.data if declared else result
    if column.ndim == 2:
        if declared:
            raise FormulaError(f"{name} must have one column to be a factor")
        return as_floats(column, repr(name))
    kind = kind_of(column)
    if not declared and kind in ("float", "integer"):
        return to_floats(column)[:, None]
    if kind == "category":
        codes, levels = column.cat.codes.to_numpy(dtype=np.intp), column.cat.categories.tolist()
    else:
        try:
            codes, uniques = pd.factorize(column)
        except TypeError:
            raise DataError(f"{name!r} holds lists or the like; it needs one value a row") from None
        levels = uniques.tolist()
    if not declared:
        return Coded(codes, levels, kind, kind == "category", None)
    if result.levels is None:
        return Coded(codes, levels, "category", kind == "category", result.contrast)
    position = {level: code for code, level in enumerate(result.levels)}
    if unlisted := [
        levels[code] for code in np.unique(codes[codes >= 0]) if levels[code] not in position
    ]:
        raise DataError(f"{name} has values that its levels leave out: {listed(unlisted, 3)}")
    recode = np.array([*(position.get(level, -1) for level in levels), -1])
    return Coded(recode[codes], list(position), "category", True, result.contrast)


def _sorted(codes: list[int], levels: list[Any]) -> list[int]:
    if len({type(level) for level in levels}) == 1:
        return sorted(codes, key=levels.__getitem__)
    return sorted(codes, key=lambda code: SortAnythingKey(levels[code]))
