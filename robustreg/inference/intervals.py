"""Intervals and p-values for linear combinations. Each p-value inverts its interval."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from robustreg._arguments import check_positive
from robustreg._solvers.linalg.sums import blocks
from robustreg._typing import Batched, Floats

Interval = Literal["skew", "wald", "percentile"]


def critical_value(alpha: float, df: Batched) -> Batched:
    """`df` is infinite for the normal distribution."""
    return -special.stdtrit(df, check_positive("alpha", alpha, below=1) / 2)


@dataclass(frozen=True)
class SkewIntervals:
    """Wald intervals, stretched on one side by `allowance`, which is zero for plain ones."""

    effect: Batched
    se: Batched
    allowance: Batched
    df: Batched

    def conf_int(self, alpha: float) -> Floats:
        margin = critical_value(alpha, self.df) * self.se
        lower = self.effect - margin + np.minimum(self.allowance, 0)
        return np.stack([lower, self.effect + margin + np.maximum(self.allowance, 0)], axis=-1)

    def pvalue(self, null: Batched = 0.0) -> Batched:
        below = self.effect + np.minimum(self.allowance, 0) - null
        above = null - self.effect - np.maximum(self.allowance, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            distance = np.maximum(np.maximum(below, above), 0) / self.se
        return 2 * special.stdtr(self.df, -distance)


class TailIntervals(SkewIntervals):
    """For critical values q above sqrt(2), the allowance grows to ``q**2 / 2`` times itself.

    That is the form of Bernstein's inequality, whose second term rules far out in a skewed tail.
    """

    def conf_int(self, alpha: float) -> Floats:
        growth = np.maximum(critical_value(alpha, self.df) ** 2 / 2, 1)
        return SkewIntervals(self.effect, self.se, self.allowance * growth, self.df).conf_int(alpha)

    def pvalue(self, null: Batched = 0.0) -> Batched:
        gap = np.abs(null - self.effect) / self.se
        stretch = np.maximum(np.sign(null - self.effect) * self.allowance, 0) / self.se
        root = 2 * gap / (1 + np.sqrt(1 + 2 * stretch * gap))
        return np.maximum(2 * special.stdtr(self.df, -root), super().pvalue(null))


@dataclass(frozen=True)
class PercentileIntervals:
    """The k-th of B ordered replicates is the quantile at k / (B + 1)."""

    effect: Floats
    se: Floats
    contrasts: Floats
    changes: Floats

    def conf_int(self, alpha: float) -> Floats:
        tail = check_positive("alpha", alpha, below=1) / 2
        if tail * (len(self.changes) + 1) < 1:  # too few replicates to rule anything out
            return np.outer(np.where(np.isnan(self.se), np.nan, 1), [-np.inf, np.inf])
        bounds = np.empty((len(self.effect), 2))
        for rows in blocks(len(bounds), len(self.changes)):
            changes = self.contrasts[rows] @ self.changes.T
            bounds[rows] = np.quantile(changes, [tail, 1 - tail], axis=1, method="weibull").T
        return self.effect[:, None] + bounds

    def pvalue(self, null: Batched = 0.0) -> Floats:
        levels = np.arange(1, len(self.changes) + 1) / (len(self.changes) + 1)
        below = np.array(
            [
                np.interp(gap, np.sort(self.changes @ contrast), levels)
                for gap, contrast in zip(null - self.effect, self.contrasts, strict=True)
            ]
        )
        return np.where(np.isnan(self.se), np.nan, 2 * np.minimum(below, 1 - below))


Intervals = SkewIntervals | PercentileIntervals


@dataclass(frozen=True)
class Uncertainty:
    """All that tests and intervals need, and nothing of the size of the data.

    `cov`, `allowance` and `changes` (the bootstrap's, or None) are in a well-conditioned basis,
    which `basis` maps to the user's coefficients. With predictors such as timestamps, the variance
    of a prediction would cancel to noise if it were worked out from the user's covariance matrix.
    """

    basis: Floats
    cov: Floats
    allowance: Floats
    changes: Floats | None = None

    @classmethod
    def unknown(cls, n_params: int) -> "Uncertainty":
        return cls(np.eye(n_params), np.full((n_params, n_params), np.nan), np.zeros(n_params))

    def cov_params(self) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            cov = self.basis @ self.cov @ self.basis.T
        return cov / 2 + cov.T / 2

    def standard_errors(self, contrasts: Floats) -> Floats:
        errors = np.empty(len(contrasts))
        for rows in blocks(*contrasts.shape):
            working, sizes = self._working(contrasts[rows])
            with np.errstate(invalid="ignore"):
                errors[rows] = sizes * np.sqrt(np.vecdot(working @ self.cov, working))
        return errors

    def intervals(self, contrasts: Floats, params: Floats, kind: Interval, df: float) -> Intervals:
        effect, se = contrasts @ params, self.standard_errors(contrasts)
        if kind == "percentile" and self.changes is not None:
            return PercentileIntervals(effect, se, contrasts, self.changes @ self.basis.T)
        allowance = contrasts @ (self.basis @ self.allowance) if kind == "skew" else 0.0
        return SkewIntervals(effect, se, allowance, df)

    def wald_statistic(self, contrasts: Floats, gaps: Floats) -> tuple[float, int]:
        """The chi-squared statistic and its rank, whatever the units of the coefficients."""
        if np.isnan(self.cov).any():
            return np.nan, len(contrasts)
        spread = np.sqrt(np.abs(self.cov.diagonal()))
        spread[spread == 0] = 1
        working, sizes = self._working(contrasts, spread)
        left, values, right = np.linalg.svd(working, full_matrices=False)
        distinct = values > 1e-13 * values[0]
        gaps = (gaps / sizes) @ left[:, distinct] / values[distinct]
        cov = right[distinct] @ (self.cov / np.outer(spread, spread)) @ right[distinct].T
        variances, directions = np.linalg.eigh(cov)
        if not len(variances) or variances[0] < -1e-10 * variances[-1]:
            return np.nan, len(contrasts)
        seen = variances > 1e-12 * variances[-1]
        return float(np.sum((gaps @ directions[:, seen]) ** 2 / variances[seen])), int(seen.sum())

    def _working(self, contrasts: Floats, spread: Batched = 1.0) -> tuple[Floats, Floats]:
        """Contrasts in the working basis with a largest entry of 1, and what they were divided by."""
        working = contrasts @ (self.basis * spread)
        sizes = np.abs(working).max(axis=1)
        sizes[sizes == 0] = 1
        return working / sizes[:, None], sizes
