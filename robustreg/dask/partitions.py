"""Passes over the partitions of a Dask DataFrame, and a formula learnt across them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import dask
import numpy as np
import pandas as pd

from robustreg._arguments import warn
from robustreg._data.arrays import require_finite
from robustreg._data.formula.factors import Coded, Factor, Values, is_missing
from robustreg._data.formula.parsing import parse
from robustreg._data.formula.terms import Terms, plan_terms
from robustreg._data.frames import Table
from robustreg._data.limits import MAX_TERM_COLUMNS
from robustreg._data.saving import terms_from_state, terms_state
from robustreg._typing import Bools, Floats
from robustreg.exceptions import DataError, FormulaError, MissingValueWarning

FAN_IN = 8
PROBE_ROWS = 1000


def run_pass(
    frame: Any, step: Callable[[pd.DataFrame, int], Any], merge: Callable[[Any, Any], Any]
) -> Any:
    """`step` of each partition and its number, merged in order. A partition may give None.

    Steps are pure functions of their partition, so the scheduler can repeat any that a worker loses.
    """

    def merge_all(*parts: Any) -> Any:
        present = [part for part in parts if part is not None]
        return reduce(merge, present) if present else None

    task = dask.delayed(step, pure=False)
    parts = [task(part, number) for number, part in enumerate(frame.to_delayed())]
    while len(parts) > 1:
        parts = [
            dask.delayed(merge_all)(*parts[k : k + FAN_IN]) for k in range(0, len(parts), FAN_IN)
        ]
    return parts[0].compute()


def in_order(frame: Any) -> Iterator[pd.DataFrame]:
    parts = frame.to_delayed()
    for first in range(0, len(parts), 2):
        yield from dask.compute(*parts[first : first + 2])


@dataclass(frozen=True)
class Coding:
    """A learnt formula, in a form that can travel to the workers."""

    response: Factor
    state: dict[str, Any]
    names: dict[str, Mapping[str, Any]]
    columns: list[Any]
    n_rows: int
    n_missing: int
    centre: Floats

    @property
    def terms(self) -> Terms:
        return terms_from_state(self.state, self.names)

    def rows(self, part: pd.DataFrame) -> tuple[Floats, Bools]:
        """``[z, y]`` for the partition's complete rows, and which those are."""
        table, terms = Table.of(part), self.terms
        factors = [self.response, *terms.info.factor_infos]
        values, keep = _evaluate(factors, table)
        if not keep.any():
            return np.zeros((0, len(terms.info.column_names) + 1)), keep
        coded = {factor: factor.encode(values.pop(factor), keep) for factor in factors}
        rows = terms.fill(coded, int(keep.sum()), spare=1)
        rows[:, -1:] = coded[self.response]
        labels = [repr(name) for name in (*terms.info.column_names, self.response.name())]
        require_finite(rows, labels, part.index[keep], None)
        return rows, keep


def learn_formula(formula: str, frame: Any, namespace: Mapping[str, Any]) -> Coding:
    meta = Table.of(frame._meta)
    response, terms = parse(formula, meta, namespace)
    if meta.extras:
        raise FormulaError(
            f"With Dask every variable must be a column, unlike {next(iter(meta.extras))!r}"
        )
    factors = [response, *dict.fromkeys(factor for term in terms for factor in term.factors)]
    columns = list(dict.fromkeys(label for factor in factors for label in factor.columns.values()))
    frame = frame[columns]
    _learn_transforms(factors, frame)
    survey = run_pass(frame, lambda part, _: _survey(factors, part), _merge_surveys)
    if survey is None or not survey.n_rows:
        raise DataError(
            "The data are empty or every row has a missing value: there are no observations"
        )
    for factor, (seen, order) in zip(factors, survey.seen, strict=True):
        if not factor.name().isidentifier():
            _require_row_by_row(factor, survey.example)
        if isinstance(seen, Coded):
            levels = (
                [level for level in order if level in set(seen.levels)]
                if seen.ordered
                else seen.levels
            )
            seen = seen._replace(codes=np.arange(len(levels)), levels=levels)
        factor.learn(
            seen, np.ones(len(seen.codes if isinstance(seen, Coded) else seen), dtype=bool), None
        )
    for name, count in survey.made_missing.items():
        message = f"{name!r} is missing in {count} rows although the data are not. The fit leaves them out."
        warn(message, MissingValueWarning)
    plan = plan_terms(formula, terms, survey.n_rows, [], n_at_once=survey.most_rows)
    names = {factor.name(): factor.expression.names for factor in factors}
    coding = Coding(
        response, terms_state(plan), names, columns, survey.n_rows, survey.n_missing, np.zeros(0)
    )
    return replace(coding, centre=np.median(coding.rows(survey.example)[0], axis=0))


def _evaluate(
    factors: list[Factor], table: Table, rows: Bools | None = None
) -> tuple[dict[Factor, Values], Bools]:
    """The first factor is the response. Stateful transforms see only the rows complete so far."""
    values: dict[Factor, Values] = {}
    keep = np.ones(len(table), dtype=bool) if rows is None else rows.copy()
    for factor in sorted(factors, key=lambda factor: factor.expression.is_stateful):
        if keep.any():
            values[factor] = factor.evaluate(table, keep)
            keep &= ~is_missing(values[factor])
    return values, keep


def _learn_transforms(factors: list[Factor], frame: Any) -> None:
    """Their state cannot be merged, so the partitions come to it one after another."""
    stateful = [factor for factor in factors if factor.expression.is_stateful]
    others = [factor for factor in factors if factor not in stateful]
    for which in range(max((factor.expression.n_passes for factor in stateful), default=0)):
        learning = [factor for factor in stateful if which < factor.expression.n_passes]
        for part in in_order(frame):
            table = Table.of(part)
            keep = _evaluate(others, table)[1]
            for factor in stateful:
                keep &= ~factor.sources_missing(table)
            for factor in learning if keep.any() else ():
                columns = {name: table[label] for name, label in factor.columns.items()}
                factor.expression.learn_part(columns, keep, which)
        for factor in learning:
            factor.expression.finish_learning(which)


@dataclass(frozen=True)
class _Survey:
    """`seen` has, for each factor, its levels or a blank of its width, and any declared order."""

    seen: list[tuple[Values, list[Any]]]
    names: list[str]
    n_rows: int
    n_missing: int
    most_rows: int
    made_missing: dict[str, int]
    example: Any


def _survey(factors: list[Factor], part: pd.DataFrame) -> _Survey:
    table, names = Table.of(part), [factor.name() for factor in factors]
    values, keep = _evaluate(factors, table)
    n_rows = int(keep.sum())
    made: dict[str, int] = {}
    for factor, value in values.items():
        if n_rows < len(part) and (
            count := int((is_missing(value) & ~factor.sources_missing(table)).sum())
        ):
            made |= {} if factor.expression.is_stateful else {factor.name(): count}
    if not n_rows:
        return _Survey([], names, 0, len(part), 0, made, None)
    seen: list[tuple[Values, list[Any]]] = []
    for factor in factors:
        value = values[factor]
        if isinstance(value, Coded):
            levels = [value.levels[code] for code in np.flatnonzero(np.bincount(value.codes[keep]))]
            seen.append(
                (
                    value._replace(codes=value.codes[:0].copy(), levels=levels),
                    value.levels * value.ordered,
                )
            )
        else:
            seen.append((np.zeros((1, value.shape[1])), []))
    example = _thinned(part[keep]) if n_rows < len(part) else _thinned(part)
    return _Survey(seen, names, n_rows, len(part) - n_rows, len(part), made, example)


def _require_row_by_row(factor: Factor, example: pd.DataFrame) -> None:
    """Code such as ``x - x.mean()`` would mean something else in each partition."""

    def evaluate(rows: slice) -> Any:
        values = factor.evaluate(
            Table.of(example.iloc[rows]), np.ones(len(example), dtype=bool)[rows]
        )
        if isinstance(values, Coded):
            return np.array([*map(repr, values.levels), ""], dtype=object)[values.codes]
        return values

    whole, half = evaluate(slice(None)), len(example) // 2
    for rows in [slice(half + 1), slice(half, None), slice(1), slice(-1, None)]:
        try:
            part = evaluate(rows)
            is_same = (part == whole[rows]).all() or np.allclose(part, whole[rows], 1e-12, 0, True)
        except (ValueError, TypeError):
            is_same = False
        if not is_same:
            raise FormulaError(
                f"{factor.name()} depends on other rows, so it would differ between partitions. "
                "Use center() or standardize(), or compute the column with Dask first."
            )


def _thinned(example: pd.DataFrame) -> pd.DataFrame:
    return example.iloc[:: len(example) // PROBE_ROWS + 1].copy()


def _merge_surveys(one: _Survey, other: _Survey) -> _Survey:
    seen = one.seen or other.seen
    if one.seen and other.seen:
        seen = [_merge_levels(*each) for each in zip(one.names, one.seen, other.seen, strict=True)]
    made = {
        k: one.made_missing.get(k, 0) + other.made_missing.get(k, 0)
        for k in one.made_missing | other.made_missing
    }
    examples = [each.example for each in (one, other) if each.example is not None]
    example = _thinned(pd.concat(examples)) if examples else None
    counts = (
        one.n_rows + other.n_rows,
        one.n_missing + other.n_missing,
        max(one.most_rows, other.most_rows),
    )
    return _Survey(seen, one.names, *counts, made, example)


def _merge_levels(name: str, one: Any, other: Any) -> tuple[Values, list[Any]]:
    if isinstance(one[0], Coded) != isinstance(other[0], Coded):
        raise DataError(
            f"{name!r} holds numbers in some partitions and text in others; give it one dtype"
        )
    if not isinstance(one[0], Coded):
        return one
    levels = list(dict.fromkeys(one[0].levels + other[0].levels))
    if len(levels) > MAX_TERM_COLUMNS:
        raise DataError(f"{name!r} has over {MAX_TERM_COLUMNS:,} levels, the limit for a factor")
    return one[0]._replace(levels=levels), list(dict.fromkeys(one[1] + other[1]))
