"""The two kinds of pass that a fit makes: one reduces the rows, and one sums and verifies."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustreg._solvers.huber.censored import censored_level
from robustreg._solvers.linalg.reduction import Reduction
from robustreg._solvers.linalg.sums import quadratic_form
from robustreg._solvers.losses import Huber, scaled_huber_loss
from robustreg._typing import Floats
from robustreg.dask.partitions import Coding, run_pass
from robustreg.dask.totals import Totals, bulk_influence, on_rows, totals_of
from robustreg.models.adaptive_huber.results import AdaptiveHuberResults

# Rows kept for each that may be clipped. The rest are then within a fifth of tau or so.
KEPT_PER_CLIPPED = 25
MOST_SAMPLED = 200_000
ROWS_PER_PARTITION = 2**40


class Reduced(NamedTuple):
    """`sample` holds ``[y, residual]`` for an even sample of the rows."""

    reduction: Reduction
    labels: Any
    sample: Floats


def reduce_rows(frame: Any, coding: Coding, groups: list[str], previous: Any) -> Reduced:
    """Keep the rows far from the `previous` fit, and those of high leverage, as in a small level."""
    n_columns = len(coding.centre) - 1
    level = censored_level(coding.n_rows, min(n_columns, coding.n_rows - 1))
    count, stride = int(KEPT_PER_CLIPPED * (level + n_columns)), -(-coding.n_rows // MOST_SAMPLED)
    # Plain arrays, so that the step travels to the workers without the previous results.
    params = basis = products = None
    if previous is not None:
        design = previous.model._design
        params, basis, products = previous.params, design.to_user, design.gram

    def step(part: pd.DataFrame, number: int) -> Reduced | None:
        rows, keep = coding.rows(part)
        if not len(rows):
            return None
        if params is not None and products is not None:
            resid = rows @ np.append(-params, 1)
            matrix = rows[:, :-1] if basis is None else rows[:, :-1] @ basis
            priority = np.where(
                quadratic_form(matrix, products) * count > 2 * n_columns, np.inf, np.abs(resid)
            )
        else:
            resid = rows[:, -1] - coding.centre[-1]
            priority = np.abs(resid)
        ids = number * ROWS_PER_PARTITION + np.arange(len(rows))
        reduction = Reduction.of(rows, priority, ids).trimmed(count, coding.centre)
        labels = (
            part.loc[keep, groups].iloc[reduction.ids % ROWS_PER_PARTITION].set_axis(reduction.ids)
        )
        drawn = (
            slice(None)
            if stride == 1
            else np.random.default_rng(number).random(len(rows)) * stride < 1
        )
        return Reduced(reduction, labels, np.column_stack([rows[drawn, -1], resid[drawn]]))

    def merge(one: Reduced, other: Reduced) -> Reduced:
        reduction = one.reduction.merged(other.reduction).trimmed(count, coding.centre)
        labels = pd.concat([one.labels, other.labels]).loc[reduction.ids]
        return Reduced(reduction, labels, np.vstack([one.sample, other.sample]))

    return run_pass(frame, step, merge)


def sum_and_verify(
    frame: Any,
    coding: Coding,
    reduced: Reduced,
    results: AdaptiveHuberResults,
    cov_type: str,
    groups: list[str],
    null_centre: float,
) -> tuple[Totals | None, Floats, bool]:
    """The covariance's sums, the constant fit's, and whether every row left out is indeed inside."""
    fit, whole, kept = results._fit, results._influence, reduced.reduction

    def null_sums(y: Floats) -> Floats:
        resid, huber = y - null_centre, Huber(fit.tau)
        loss = scaled_huber_loss(resid, fit.tau, fit.tau).sum()
        if not fit.tau:
            return np.array([loss, 0.0, 1.0])
        return np.array([loss, (huber.psi(resid) / fit.tau).sum(), huber.psi_deriv(resid).sum()])

    def step(part: pd.DataFrame, number: int) -> Any:
        rows, keep = coding.rows(part)
        bulk = np.ones(len(rows), dtype=bool)
        bulk[kept.ids[kept.ids // ROWS_PER_PARTITION == number] % ROWS_PER_PARTITION] = False
        if not bulk.any():
            return None
        rows = rows if bulk.all() else rows.T[:, bulk].T
        if whole is None:
            return None, null_sums(rows[:, -1])
        labels = part.loc[keep, groups][bulk] if groups else None
        inside = bulk_influence(whole, fit, rows, coding.centre)
        return totals_of(inside, fit, cov_type, labels), null_sums(rows[:, -1])

    def merge(one: Any, other: Any) -> Any:
        return one[0] and one[0].merged(other[0]), one[1] + other[1]

    totals, own = None, slice(len(kept.rows))
    if whole is not None:
        extra = None if whole.extra is None else whole.extra[own]
        part = on_rows(whole, whole.design.matrix[own], whole.psi[own], whole.curvature[own], extra)
        totals = totals_of(part, fit, cov_type, reduced.labels if groups else None)
    found = totals, null_sums(kept.rows[:, -1])
    if not kept.n_bulk:
        return *found, True
    bulk = run_pass(frame, step, merge)
    limits = np.array([fit.tau, fit.tau_intercept or np.inf])
    is_proved = (
        bool((bulk[0].reach < limits).all()) if whole else not fit.resid[len(kept.rows) :].any()
    )
    totals, sums = merge(found, bulk)
    return totals, sums, is_proved
