"""One Python expression of a formula, such as ``np.log(x)``, evaluated on clean columns."""

import ast
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustreg._data.columns import kind_of, require_numbers, to_floats
from robustreg._data.formula.transforms import FASTER_BUILTINS, OnCompleteRows
from robustreg._typing import Bools, Ints
from robustreg.exceptions import DataError, FormulaError

# Code that names one of these deals with missing values itself.
_HANDLES_MISSING = {
    *("isna", "isnull", "notna", "notnull", "isnan", "isfinite", "fillna", "nan_to_num"),
    *("ffill", "bfill", "interpolate", "combine_first"),
}
# These, like comparisons, answer for a missing value as if it were present.
_HIDES_MISSING = {"isin", "astype", "between", "digitize", "str"}
_HIDES_MISSING |= {"eq", "ne", "lt", "le", "gt", "ge"}
_CHOOSES = {"where", "select"}
# Code that names one of these treats whole numbers as labels, which must not gain a ".0".
_LABELS = {"C", "Categorical", "astype", "str", "format", "map"}
_NULLABLE = {"float": "Float64", "integer": "Float64", "boolean": "boolean", "text": "string"}


class Expression:
    """`code` is as the user wrote it, and `source` as it is run, given the values in `names`."""

    def __init__(self, code: str, names: Mapping[str, Any], source: str) -> None:
        self.code, self.names, self.source = code, names, source
        # What each stateful transform, such as center(), has learnt.
        self.learnt: dict[str, dict[str, Any]] = {}

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(ast.parse(self.source, mode="eval").body))

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.code, self.names, self.source), {"learnt": self.learnt}

    @property
    def n_passes(self) -> int:
        """How often its stateful transforms must see the data."""
        return 0 if self.code.isidentifier() else self._compiled[1]

    @property
    def is_stateful(self) -> bool:
        return self.n_passes > 0

    def hides_missing(self, name: str, column: Any) -> bool:
        """Whether a missing value in this column would pass through the code as if it were present."""
        return name in self._tested and not (self._is_logical and _has_nullable_form(column))

    @cached_property
    def _tested(self) -> set[Any]:
        if _words(self.nodes) & _HANDLES_MISSING:
            return set()
        tested: list[ast.AST] = []
        for node in self.nodes:
            called = getattr(node.func, "attr", None) if isinstance(node, ast.Call) else None
            if (
                isinstance(node, ast.Compare)
                or {called, getattr(node, "attr", None)} & _HIDES_MISSING
            ):
                tested += ast.walk(node)
            elif isinstance(node, ast.Call) and called in _CHOOSES and node.args:
                tested += ast.walk(node.args[0])
        return _words(tested) | {node.value for node in tested if isinstance(node, ast.Constant)}

    @cached_property
    def _is_logical(self) -> bool:
        """Plain and-or logic, in which nullable columns know when a missing value does not matter."""
        calls = [node.func for node in self.nodes if isinstance(node, ast.Call)]
        return (
            self._uses(ast.BitAnd, ast.BitOr)
            and self._uses(ast.Compare)
            and _words(calls) <= {"I", "C", "Q"}
        )

    def evaluate(
        self, columns: Mapping[str, Any], rows: Bools, learn_from: Ints | None = None
    ) -> Any:
        """Stateful transforms first learn from `learn_from`, if given, and then see only `rows`."""
        if self.code.isidentifier() and columns:
            return next(iter(columns.values()))
        if learn_from is not None:
            self.learnt = {}
            for which in range(self.n_passes):
                self.learn_part(columns, rows, which, learn_from)
                self.finish_learning(which)
        return self._guarded(patsy.EvalFactor(self.source).eval, columns, rows, None)

    def learn_part(
        self, columns: Mapping[str, Any], rows: Bools, which: int, learn_from: Ints | None = None
    ) -> None:
        """Show the transforms of pass `which` some of the data."""

        def memorize(state: dict[str, Any], data: Any) -> None:
            patsy.EvalFactor(self.source).memorize_chunk(state, which, data)
            self._remember(state)

        self._guarded(
            memorize, columns, rows, np.flatnonzero(rows) if learn_from is None else learn_from
        )

    def finish_learning(self, which: int) -> None:
        state = self._state(np.zeros(0, dtype=bool), None)
        try:
            patsy.EvalFactor(self.source).memorize_finish(state, which)
        except (ValueError, KeyError) as error:
            raise FormulaError(f"{self.code} could not be evaluated: {error}") from error
        self._remember(state)

    def _remember(self, state: dict[str, Any]) -> None:
        self.learnt = {name: vars(each.inner) for name, each in state["transforms"].items()}

    def _guarded(
        self, action: Any, columns: Mapping[str, Any], rows: Bools, learn_from: Ints | None
    ) -> Any:
        """Run `action` on patsy's state and the clean columns, with errors that name the cause."""

        def run(keep_integers: bool) -> Any:
            data = {name: self._clean(column, keep_integers) for name, column in columns.items()}
            with np.errstate(all="ignore"):
                return action(self._state(rows, learn_from), data)

        if self._uses(ast.BitXor):
            raise FormulaError(f"In {self.code}, ^ is not a power. Write a square as I(x**2).")
        try:
            try:
                # Floats rule out overflow, unless whole numbers serve as labels.
                labels = bool(_words(self.nodes) & _LABELS) and not self._uses(ast.Pow)
                return run(labels)
            except patsy.PatsyError as error:
                if not isinstance(error.__cause__, (TypeError, IndexError)):
                    raise
                return run(True)  # masks and indexes need integers
        except patsy.PatsyError as error:
            cause = error.__cause__ or error
            if isinstance(cause, DataError):
                raise cause from None
            if isinstance(cause, (TypeError, ValueError)):
                for name, column in columns.items():
                    if isinstance(column, pd.Series) and kind_of(column) in ("text", "date"):
                        require_numbers(column, f"{name!r} in {self.code}", f"({cause})")
            raise FormulaError(
                f"{self.code} could not be evaluated: {type(cause).__name__}: {cause}"
            ) from cause

    def _uses(self, *kinds: type) -> bool:
        return any(isinstance(node, kinds) for node in self.nodes)

    @cached_property
    def _compiled(self) -> tuple[dict[str, Any], int]:
        state: dict[str, Any] = {}
        environment = patsy.EvalEnvironment([dict(self.names), FASTER_BUILTINS])
        passes = patsy.EvalFactor(self.source).memorize_passes_needed(state, environment)
        return state, passes

    def _state(self, rows: Bools, learn_from: Ints | None) -> dict[str, Any]:
        template, transforms = self._compiled[0], {}
        for name, blank in template["transforms"].items():
            inner = type(blank)()
            if name in self.learnt:
                inner.__dict__ = dict(self.learnt[name])
            transforms[name] = OnCompleteRows(inner, self.code, rows, learn_from)
        return {**template, "transforms": transforms}

    def _clean(self, column: Any, keep_integers: bool) -> Any:
        """A copy with plain NumPy dtypes, so that code can neither trip on nor alter the original."""
        if not isinstance(column, pd.Series):
            is_integer = isinstance(column, np.ndarray) and column.dtype.kind in "iu"
            return (
                column.astype(np.int64 if keep_integers else float) if is_integer else column.copy()
            )
        kind = kind_of(column)
        if self._is_logical and _has_nullable_form(column):
            return column.astype(_NULLABLE[kind])
        if kind == "text":
            return column.astype(object).where(column.notna(), np.nan)
        if kind == "boolean" and (
            self._uses(ast.Invert, ast.BitAnd, ast.BitOr) or not self._uses(ast.BinOp, ast.USub)
        ):
            return column.astype("boolean" if column.hasnans else bool).copy()
        if kind == "integer" and keep_integers and column.dtype != np.uint64:
            return column.astype("Int64" if column.hasnans else np.int64).copy()
        if kind in ("float", "boolean") or (kind == "integer" and not keep_integers):
            return pd.Series(to_floats(column), column.index, name=column.name, copy=True)
        return column.copy()


def _words(nodes: Iterable[ast.AST]) -> set[Any]:
    return {getattr(node, "attr", getattr(node, "id", None)) for node in nodes} - {None}


def _has_nullable_form(column: Any) -> bool:
    return isinstance(column, pd.Series) and column.hasnans and kind_of(column) in _NULLABLE
