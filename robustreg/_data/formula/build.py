"""From a formula and a frame to clean observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import patsy

from robustreg._arguments import warn
from robustreg._data.arrays import describe_rows, require_finite
from robustreg._data.formula.factors import Factor, Values, is_missing
from robustreg._data.formula.parsing import parse
from robustreg._data.formula.terms import plan_terms
from robustreg._data.frames import Table
from robustreg._data.limits import check_expansion
from robustreg._data.observations import Missing, Observations, missing_remedy
from robustreg._data.weights import Weights, read_weights
from robustreg._typing import Bools
from robustreg.exceptions import DataError, MissingDataError, MissingValueWarning


def from_formula(
    formula: str | patsy.ModelDesc,
    data: Any,
    namespace: Mapping[str, Any],
    subset: Any = None,
    drop_cols: Any = None,
    sampling: Any = None,
    counts: Any = None,
    missing: Missing = "drop",
) -> Observations:
    remedy = missing_remedy(missing)
    given = Table.of(data)
    chosen = given.rows if subset is None else given.rows.select(subset)
    if not len(chosen):
        cause = "The data are empty" if subset is None else "subset is empty"
        raise DataError(f"{cause}: there are no observations to fit")
    weighted, weights = read_weights(chosen, sampling, counts, remedy)
    table = Table(weighted, given.extras)
    response, terms = parse(formula, table, namespace)
    factors = [response, *dict.fromkeys(factor for term in terms for factor in term.factors)]

    values, keep = _evaluate(factors, table, weights, remedy)
    rows = weighted.where(keep)
    index = rows.index
    kept = {factor: factor.learn(values.pop(factor), keep, index) for factor in factors}
    text = formula if isinstance(formula, str) else formula.describe()
    drop = [drop_cols] if isinstance(drop_cols, str) else [] if drop_cols is None else [*drop_cols]
    plan = plan_terms(text, terms, len(rows), drop)
    with np.errstate(over="ignore"):
        exog = plan.fill(kept, len(rows))
    names = list(plan.info.column_names)
    require_finite(exog, [repr(name) for name in names], index, None)
    dropped = len(weighted) - len(rows), len(chosen) - len(weighted)
    endog = kept[response].ravel().astype(float, copy=False)
    return Observations(
        endog, exog, rows, weights.where(keep), response.name(), names, *dropped, plan
    )


def _evaluate(
    factors: list[Factor], table: Table, weights: Weights, remedy: str | None
) -> tuple[dict[Factor, Values], Bools]:
    """Every factor's values, the response's first, and the rows that are complete."""
    values: dict[Factor, Values] = {}
    keep = np.ones(len(table), dtype=bool)
    for given in weights.given():
        keep &= ~np.isnan(given)

    def evaluate(factor: Factor, rows: Bools) -> None:
        learn_from = None
        if factor.expression.is_stateful:
            learn_from = np.flatnonzero(rows)
            if weights.counts is not None:
                check_expansion(weights.counts[rows], factor.name())
                learn_from = learn_from.repeat(weights.counts[rows].astype(np.intp))
        values[factor] = factor.evaluate(table, rows, learn_from)

    stateful = [factor for factor in factors if factor.expression.is_stateful]
    seen_by: dict[Factor, int] = {}
    for factor in [*(factor for factor in factors if factor not in stateful), *stateful]:
        evaluate(factor, keep)
        absent = is_missing(values[factor]) & keep
        if absent.any():
            _report_missing(factor, absent, table, keep, remedy)
            keep &= ~absent
        seen_by[factor] = int(keep.sum())
    # center() and the splines learn from exactly the rows that the model uses.
    for factor in stateful:
        if seen_by[factor] > keep.sum():
            evaluate(factor, keep)
    return values, keep


def _report_missing(
    factor: Factor, absent: Bools, table: Table, keep: Bools, remedy: str | None
) -> None:
    name = repr(factor.name())
    if remedy is not None:
        rows = describe_rows(absent, table.index)
        raise MissingDataError(f"{name} is missing (NaN) in {rows}. {remedy}")
    if np.array_equal(absent, keep):
        others = "" if keep.all() else " that is otherwise complete"
        raise DataError(f"{name} is missing in every row{others}, so there are no observations")
    if (made := absent & ~factor.sources_missing(table)).any():
        warn(
            f"{name} is missing in {describe_rows(made, table.index)} although the data are not, "
            "as when a logarithm meets a negative number. The fit leaves out such rows.",
            MissingValueWarning,
        )
