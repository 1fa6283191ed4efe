"""Intervals and p-values for linear combinations. Each p-value inverts its interval."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from robustreg._arguments import check_positive
from robustreg._data.many import matching
from robustreg._solvers.linalg.sums import blocks
from robustreg._typing import Each, Floats

Interval = Literal["skew", "wald", "percentile"]
Labelled: TypeAlias = Each | pd.Series | pd.DataFrame


def critical_value(alpha: float, df: Each) -> Floats:
    """`df` is infinite for the normal distribution."""
    return -special.stdtrit(df, check_positive("alpha", alpha, below=1) / 2)


@dataclass(frozen=True, kw_only=True)
class SkewIntervals:
    """Wald intervals, stretched on one side by `allowance`, which is zero for plain ones."""

    effect: Floats
    se: Floats
    allowance: Each
    df: Each

    def conf_int(self, alpha: float) -> Floats:
        margin = critical_value(alpha, self.df) * self.se
        lower = self.effect - margin + np.minimum(self.allowance, 0)
        return np.stack([lower, self.effect + margin + np.maximum(self.allowance, 0)], axis=-1)

    def pvalue(self, null: Each = 0.0) -> Floats:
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
        return SkewIntervals.conf_int(replace(self, allowance=self.allowance * growth), alpha)

    def pvalue(self, null: Each = 0.0) -> Floats:
        gap = np.abs(null - self.effect) / self.se
        stretch = np.maximum(np.sign(null - self.effect) * self.allowance, 0) / self.se
        root = 2 * gap / (1 + np.sqrt(1 + 2 * stretch * gap))
        return np.maximum(2 * special.stdtr(self.df, -root), super().pvalue(null))


@dataclass(frozen=True, kw_only=True)
class PercentileIntervals:
    """The k-th of B ordered replicates is the quantile at k / (B + 1)."""

    effect: Floats
    se: Floats
    df: Each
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

    def pvalue(self, null: Each = 0.0) -> Floats:
        levels = np.arange(1, len(self.changes) + 1) / (len(self.changes) + 1)
        pairs = zip(null - self.effect, self.contrasts, strict=True)
        below = np.array([np.interp(gap, np.sort(self.changes @ c), levels) for gap, c in pairs])
        return np.where(np.isnan(self.se), np.nan, 2 * np.minimum(below, 1 - below))


Intervals = SkewIntervals | PercentileIntervals


class LabelledIntervals:
    """Skew-aware intervals of an `effect` that may be a Series or a frame, labelled as it is."""

    def __init__(self, effect: Labelled, se: Labelled, allowance: Labelled, df: Labelled) -> None:
        self._like = effect
        effect, se, allowance, df = map(np.asarray, (effect, se, allowance, df))
        self.plain = SkewIntervals(effect=effect, se=se, allowance=allowance, df=df)

    def conf_int(self, alpha: float) -> Labelled:
        """The ends lie along a last axis. For a Series they are a frame's columns."""
        bounds, like = self.plain.conf_int(alpha), self._like
        return pd.DataFrame(bounds, like.index) if isinstance(like, pd.Series) else bounds

    def pvalue(self, null: Labelled = 0.0) -> Labelled:
        """A Series of values is matched by its labels."""
        if isinstance(null, pd.Series) and isinstance(self._like, pd.Series):
            null = np.asarray(null)[matching(self._like.index, null.index, "value")]
        return self.labelled(self.plain.pvalue(np.asarray(null)))

    def labelled(self, values: Floats) -> Labelled:
        if not isinstance(like := self._like, pd.Series | pd.DataFrame):
            return values
        return type(like)(values, *like.axes)
