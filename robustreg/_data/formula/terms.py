"""The right-hand side of a formula: patsy decides the columns, and we fill them."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustreg._arguments import listed
from robustreg._data.formula.factors import Factor
from robustreg._data.frames import Table
from robustreg._data.limits import MAX_DESIGN_CELLS, MAX_TERM_COLUMNS
from robustreg._typing import Floats
from robustreg.exceptions import DataError, FormulaError


@dataclass(frozen=True)
class Terms:
    formula: str
    info: patsy.DesignInfo

    @property
    def columns(self) -> set[Any]:
        """The labels of the data's columns that the terms are made from."""
        return {label for factor in self.info.factor_infos for label in factor.columns.values()}

    def __reduce__(self) -> tuple[Any, ...]:
        from robustreg._data import saving

        return saving.terms_from_state, (saving.terms_state(self),)

    def fill(self, values: Mapping[Factor, Any], n_rows: int, spare: int = 0) -> Floats:
        """The design, from each factor's numbers or level codes, and `spare` unfilled columns."""
        matrix = np.empty((n_rows, len(self.info.column_names) + spare), order="F")
        targets = iter(matrix.T)
        for subterm in itertools.chain.from_iterable(self.info.term_codings.values()):
            codings = subterm.contrast_matrices
            widths = [
                codings[factor].matrix.shape[1] if factor in codings else factor.width
                for factor in subterm.factors
            ]
            # patsy's order: the first factor's columns vary fastest.
            for choice in itertools.product(*map(range, reversed(widths))):
                parts = [
                    codings[factor].matrix[:, j].take(values[factor])
                    if factor in codings
                    else values[factor][:, j]
                    for factor, j in zip(subterm.factors, reversed(choice), strict=True)
                ]
                column = next(targets)
                column[:] = parts[0] if parts else 1
                for part in parts[1:]:
                    column *= part
        return matrix

    def design_for(self, data: Any) -> tuple[Floats, pd.Index]:
        """The design for new data, with NaN throughout any incomplete row, and its index."""
        table = Table.of(data)
        _check_cells(len(table), len(self.info.column_names), "Predict in several parts.")
        values, missing = {}, np.zeros(len(table), dtype=bool)
        for factor in self.info.factor_infos:
            values[factor], absent = factor.apply(table)
            missing |= absent
        matrix = self.fill(values, len(table))
        matrix[missing] = np.nan
        return matrix, table.index


def plan_terms(
    formula: str, terms: list[patsy.Term], n_rows: int, drop: list[str], n_at_once: int = 0
) -> Terms:
    """Code the terms, whose factors have learnt their levels, and leave out those in `drop`."""
    _check_size(terms, n_rows, n_at_once or n_rows)
    try:
        (info,) = patsy.design_matrix_builders([terms], lambda: [None], patsy.EvalEnvironment([]))
    except patsy.PatsyError as error:
        raise FormulaError(f"The formula's factors could not be coded: {error}") from None
    if unknown := [name for name in drop if name not in info.term_names]:
        raise ValueError(
            f"drop_cols takes whole terms ({listed(info.term_names)}), not {listed(unknown)}"
        )
    if drop:
        info = info.subset([name for name in info.term_names if name not in drop])
    for term, columns in info.term_slices.items():
        if columns.start == columns.stop:
            lone = next(factor for factor in term.factors if len(factor.levels or ()) == 1)
            raise DataError(
                f"{lone.name()!r} has the single level {lone.levels[0]!r} in the rows used, so "
                "its effect is collinear with the constant. Remove it from the formula."
            )
    return Terms(formula, info)


def _check_size(terms: list[patsy.Term], n_rows: int, n_at_once: int) -> None:
    def span(term: patsy.Term, less: int) -> int:
        return math.prod(
            factor.width if factor.levels is None else max(len(factor.levels) - less, 1)
            for factor in term.factors
        )

    widest = max(terms, key=lambda term: span(term, 0))
    advice = (
        f"The term {widest.name()!r} has {span(widest, 0):,} columns. If it is an identifier "
        "taken as a factor, remove it; to allow for groups, use clustered standard errors."
    )
    for term in terms:
        if span(term, 0) > MAX_TERM_COLUMNS and any(factor.levels for factor in term.factors):
            raise DataError(f"A factor term is limited to {MAX_TERM_COLUMNS:,} columns. {advice}")
        for factor in term.factors:
            if len(factor.levels or ()) == n_rows > 20:
                raise DataError(
                    f"{factor.name()!r} has a different level in each of the {n_rows:,} "
                    "observations, as an identifier does. Remove it from the formula."
                )
    # An interaction whose margins are absent is coded in full.
    alone = {term.factors for term in terms}
    n_columns = sum(span(term, all((each,) in alone for each in term.factors)) for term in terms)
    _check_cells(n_at_once, n_columns, advice)


def _check_cells(n_rows: int, n_columns: int, advice: str) -> None:
    if n_rows * n_columns > MAX_DESIGN_CELLS:
        raise DataError(
            f"A design of {n_rows:,} rows and {n_columns:,} columns needs "
            f"{8e-9 * n_rows * n_columns:,.0f} GB of memory; the limit is "
            f"{8e-9 * MAX_DESIGN_CELLS:.0f} GB. {advice}"
        )
