"""The pass that reduces a frame to the few rows that matter, and the moments of the rest."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from robustreg._solvers.huber.censored import censored_level
from robustreg._solvers.linalg.reduction import Reduction
from robustreg._solvers.linalg.sums import quadratic_form
from robustreg._typing import Bools, Floats
from robustreg.dask.partitions import Source
from robustreg.exceptions import DataError
from robustreg.inference.freedom import NOTABLE_LEVERAGE

# Rows kept for each that may be clipped. The rest are then within a fifth of tau or so.
KEPT_PER_CLIPPED = 25
MOST_SAMPLED = 200_000
ROWS_PER_PARTITION = 2**40
MOST_CLUSTER_CELLS = 10**8
# The number of clusters is estimated from this many of their least hashes, to within 2%.
SKETCH = 4096


class Plane(NamedTuple):
    """A fit as plain arrays, which travel to the workers. `basis` and `gram` are its design's."""

    params: Floats
    basis: Floats | None
    gram: Floats
    centre: Floats

    # With a basis, about the centre, so that large offsets cancel once and not in every row.

    def residuals(self, rows: Floats) -> Floats:
        signed = np.append(-self.params, 1)
        if self.basis is None:
            return rows @ signed
        return (rows - self.centre) @ signed + self.centre @ signed

    def working(self, rows: Floats) -> Floats:
        if self.basis is None:
            return rows[:, :-1]
        return (rows[:, :-1] - self.centre[:-1]) @ self.basis + self.centre[:-1] @ self.basis

    def is_notable(self, rows: Floats) -> Bools:
        return quadratic_form(self.working(rows), self.gram) > NOTABLE_LEVERAGE


class Reduced(NamedTuple):
    """The reduction, with the kept rows' clusters as `labels`.

    `sample` holds ``[y, residual]`` for an even sample of the rows, `n_equal` counts the responses
    equal to each of some common values, and `hashes` are the least of the clusters' hashes.
    """

    reduction: Reduction
    labels: pd.DataFrame
    sample: Floats
    n_equal: Floats
    hashes: np.ndarray


def reduce_rows(source: Source, previous: Plane | None, common: Floats) -> Reduced:
    """Keep the rows far from the `previous` fit, and those of high leverage, as in a small level."""
    coding = source.coding
    n_columns = len(coding.centre) - 1
    level = censored_level(coding.n_rows, min(n_columns, coding.n_rows - 1))
    count = int(KEPT_PER_CLIPPED * (level + n_columns) + n_columns / NOTABLE_LEVERAGE)
    stride = -(-coding.n_rows // MOST_SAMPLED)

    def step(rows: Floats, labels: pd.DataFrame, number: int) -> Reduced:
        if previous is None:
            priority = np.abs(resid := rows[:, -1] - coding.centre[-1])
        else:
            resid = previous.residuals(rows)
            priority = np.where(previous.is_notable(rows), np.inf, np.abs(resid))
        ids = number * ROWS_PER_PARTITION + np.arange(len(rows))
        reduction = Reduction.of(rows, priority, ids).trimmed(count, coding.centre)
        hashes = np.zeros(0)
        if labels.isna().any(axis=None):
            raise DataError(
                "groups is missing in some rows. Give them a cluster, or drop them first."
            )
        if len(labels.columns) and previous is None:
            hashes = np.unique(pd.util.hash_pandas_object(labels, index=False))[:SKETCH] / 2.0**64
        drawn = np.random.default_rng(number).random(len(rows)) * stride < 1
        return Reduced(
            reduction=reduction,
            labels=labels.iloc[reduction.ids % ROWS_PER_PARTITION].set_axis(reduction.ids),
            sample=np.column_stack([rows[drawn, -1], resid[drawn]]),
            n_equal=np.array([np.sum(rows[:, -1] == value, dtype=float) for value in common]),
            hashes=hashes,
        )

    def merge(one: Reduced, other: Reduced) -> Reduced:
        reduction = one.reduction.merged(other.reduction).trimmed(count, coding.centre)
        hashes = np.union1d(one.hashes, other.hashes)[:SKETCH]
        return Reduced(
            reduction=reduction,
            labels=pd.concat([one.labels, other.labels]).loc[reduction.ids],
            sample=np.vstack([one.sample, other.sample]),
            n_equal=one.n_equal + other.n_equal,
            hashes=hashes,
        )

    reduced = source.over_rows(step, merge)
    if len(reduced.reduction.rows) + reduced.reduction.n_bulk != coding.n_rows:
        raise DataError(
            "The frame gave other rows on a later pass; persist it, or write it to files"
        )
    n_clusters = SKETCH / reduced.hashes[-1] if len(reduced.hashes) == SKETCH else 0
    if n_clusters * n_columns > MOST_CLUSTER_CELLS:
        raise DataError(
            f"groups makes about {n_clusters:,.0f} clusters (pairs of them, for two ways); the "
            f"limit is {MOST_CLUSTER_CELLS:,} for clusters times coefficients"
        )
    return reduced
