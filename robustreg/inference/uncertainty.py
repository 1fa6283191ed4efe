"""All that tests and intervals need, and nothing of the size of the data."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from robustreg._solvers.linalg.sums import blocks
from robustreg._storage import Stored
from robustreg._typing import Bools, Each, Floats, Ints, Label
from robustreg.inference.freedom import Freedom, bounded
from robustreg.inference.intervals import Interval, Intervals, PercentileIntervals, SkewIntervals

# Counts of what a summary should mention, by the key of the note.
Remarks = dict[str, int]

# A variance below this share of what pooling the rows would give is rounding error, and one down to
# minus the second share is not truly negative.
NO_VARIANCE, ROUNDED_BELOW_ZERO = 1e-13, 1e-8
# Contrasts repeat one another if a combination of them is this short.
REPEATED = 1e-13
# One cluster decides a contrast if more than this share of its variance is in such directions.
LEAST_DECIDED = 1e-8


class Wald(NamedTuple):
    """A chi-squared statistic, NaN where the covariance is singular, and its independent contrasts."""

    statistic: Each
    contrasts: Floats


@dataclass(frozen=True, kw_only=True)
class Uncertainty(Stored):
    """`cov`, `allowance` and the bootstrap's `changes` are in a well-conditioned basis.

    `basis` maps it to the user's coefficients. With predictors such as timestamps, the variance of
    a prediction would cancel to noise if it were worked out from the user's covariance matrix.
    `pooled` is the classical covariance, by which a variance is judged to be none. `plain_tests`
    says that joint tests make no allowance, as they did not in results of format 1. One cluster
    decides each direction in `decided`, and so each of the coefficients `named`, if not more.
    For errors and Wald tests, `cov` may be a stack of matrices, with a result for each.
    """

    basis: Floats
    cov: Floats
    allowance: Floats
    changes: Floats | None = None
    pooled: Floats | None = None
    freedom: Freedom | None = None
    decided: Floats | None = None
    named: Ints | None = None
    plain_tests: bool = False
    remarks: Remarks = field(default_factory=dict)

    @classmethod
    def unknown(cls, n_params: int, **remarks: int) -> Self:
        cov = np.full((n_params, n_params), np.nan)
        return cls(basis=np.eye(n_params), cov=cov, allowance=np.zeros(n_params), remarks=remarks)

    def cov_params(self) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            cov = self.basis @ self.cov @ self.basis.T
        is_decided = self.is_decided(np.eye(len(cov)))
        return np.where(is_decided | is_decided[:, None], np.nan, cov / 2 + cov.T / 2)

    def is_decided(self, contrasts: Floats) -> Bools:
        if self.decided is None or self.pooled is None:
            return np.zeros(len(contrasts), dtype=bool)
        working = self._working(contrasts)[0]
        lengths = np.vecdot(self.decided @ np.linalg.inv(self.pooled), self.decided).max()
        parts = np.sum((working @ self.decided.T) ** 2, axis=1) / lengths
        return parts > LEAST_DECIDED * np.vecdot(working @ self.pooled, working)

    def standard_errors(self, contrasts: Floats) -> Floats:
        errors = np.empty((*self.cov.shape[:-2], len(contrasts)))
        for rows in blocks(*contrasts.shape):
            working, sizes = self._working(contrasts[rows])
            variances = np.vecdot(working @ self.cov, working)
            least = 0 if self.pooled is None else np.vecdot(working @ self.pooled, working)
            variances[variances < NO_VARIANCE * least] = np.nan
            errors[..., rows] = sizes * np.sqrt(variances)
        return np.where(self.is_decided(contrasts), np.nan, errors)

    def count_missing(self) -> Remarks:
        """How many coefficients have no error, because their variance is negative or is none."""
        assert self.pooled is not None
        identity = np.eye(len(self.cov))
        working = self._working(identity)[0][~self.is_decided(identity)]
        own, pooled = (np.vecdot(working @ each, working) for each in (self.cov, self.pooled))
        negative = int(np.sum(own < -ROUNDED_BELOW_ZERO * pooled))
        return {"negative": negative, "flat": int(np.sum(own < NO_VARIANCE * pooled)) - negative}

    def wald(self, contrasts: Floats, gaps: Floats, reaches: Floats) -> Wald:
        """The least statistic as `gaps` move by up to `reaches`, whatever the units."""
        if np.isnan(self.cov).any(axis=(-2, -1)).all():
            return Wald(statistic=np.nan, contrasts=contrasts)
        yardstick = np.diag(np.abs(self.cov.diagonal())) if self.pooled is None else self.pooled
        spread = np.sqrt(yardstick.diagonal())
        spread[spread == 0] = 1
        working, sizes = self._working(contrasts, spread)
        left, values, right = np.linalg.svd(working, full_matrices=False)
        distinct = values > REPEATED * values[0]
        combine = left[:, distinct] / values[distinct] / sizes[:, None]
        right, independent = right[distinct] / spread, combine.T @ contrasts
        if not distinct.any() or self.is_decided(contrasts).any():
            return Wald(statistic=np.nan, contrasts=independent)
        variances, directions = np.linalg.eigh(np.nan_to_num(right @ self.cov @ right.T))
        variances[variances[..., 0] <= NO_VARIANCE * np.maximum(variances[..., -1], 1)] = np.nan
        whiten = directions.mT / np.sqrt(variances)[..., None]
        gap, reach = (np.vecdot(whiten, (each @ combine)[..., None, :]) for each in (gaps, reaches))
        with np.errstate(invalid="ignore"):
            share = np.nan_to_num(-np.vecdot(gap, reach) / np.vecdot(reach, reach)).clip(0, 1)
        gap += reach * share[..., None]
        return Wald(statistic=np.vecdot(gap, gap), contrasts=independent)

    def without_rows(self) -> Self:
        return replace(self, freedom=self.freedom and self.freedom.without_rows())

    def _working(self, contrasts: Floats, spread: Each = 1.0) -> tuple[Floats, Floats]:
        """Contrasts in the working basis with a largest entry of 1, and what they were divided by."""
        working = contrasts @ (self.basis * spread)
        sizes = np.abs(working).max(axis=1)
        sizes[sizes == 0] = 1
        return working / sizes[:, None], sizes


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """Coefficients with their uncertainty: the one route from a contrast to its interval.

    `df` is that of textbook tests.
    """

    params: Floats
    names: list[Label]
    uncertainty: Uncertainty
    interval: Interval
    use_t: bool
    df: float

    @property
    def freedom(self) -> Freedom | None:
        freedom = self.uncertainty.freedom if self.use_t else None
        return freedom if freedom and (self.interval == "skew" or freedom.is_clustered) else None

    @cached_property
    def of_params(self) -> Intervals:
        """The coefficients' own, which a table reads several times."""
        return self.intervals(np.eye(len(self.params)))

    def intervals(self, contrasts: Floats) -> Intervals:
        """Those of each row of `contrasts`."""
        own = self.uncertainty
        effect, se = contrasts @ self.params, own.standard_errors(contrasts)
        df: Each = self.df if self.use_t else np.inf
        if freedom := self.freedom:
            df = bounded(freedom.each(contrasts), df)
        if self.interval == "percentile" and own.changes is not None:
            changes = own.changes @ own.basis.T
            return PercentileIntervals(
                effect=effect, se=se, df=df, contrasts=contrasts, changes=changes
            )
        allowance = contrasts @ (own.basis @ own.allowance) if self.interval == "skew" else 0.0
        return SkewIntervals(effect=effect, se=se, allowance=allowance, df=df)
