"""What `Uncertainty` is to one fit, for a batch of responses with the same rows."""

from dataclasses import dataclass

import numpy as np

from robustreg._typing import Floats, Ints
from robustreg.inference.freedom import Freedom
from robustreg.inference.uncertainty import NO_VARIANCE


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The responses `at` have covariances of ``scale**2 * cov``, in the working `basis`.

    `cov` holds a matrix for each response, or one for all. `pooled` is the classical one.
    """

    at: Ints
    basis: Floats
    cov: Floats
    scale: Floats
    pooled: Floats
    freedom: Freedom | None
    df: float

    def standard_errors(self, contrasts: Floats) -> Floats:
        working, sizes = self._working(contrasts)
        variances = np.einsum("ki,rik->rk", working, self.cov @ working.T)
        variances[variances < NO_VARIANCE * np.vecdot(working @ self.pooled, working)] = np.nan
        return np.sqrt(variances) * sizes * self.scale[:, None]

    def each_df(self, contrasts: Floats) -> Floats:
        return np.fmax(
            np.fmin(self.freedom.each(contrasts) if self.freedom else np.inf, self.df), 1
        )

    def joint_df(self, contrasts: Floats) -> float:
        return max(min(self.freedom.joint(contrasts) if self.freedom else np.inf, self.df), 1)

    def wald(self, contrasts: Floats, gaps: Floats, reaches: Floats) -> Floats:
        """The least statistics as `gaps` move by up to `reaches`, for independent contrasts."""
        working, sizes = self._working(contrasts)
        units, triangle = np.linalg.qr(working.T)
        variances, directions = np.linalg.eigh(np.nan_to_num(units.T @ self.cov @ units))
        variances[variances[:, 0] <= NO_VARIANCE * variances[:, -1]] = np.nan
        whiten = np.linalg.inv(triangle * sizes) @ directions / np.sqrt(variances[:, None])
        gap, reach = (
            np.einsum("rk,rkj->rj", x / self.scale[:, None], whiten) for x in (gaps, reaches)
        )
        with np.errstate(invalid="ignore"):
            share = np.nan_to_num(-np.vecdot(gap, reach) / np.vecdot(reach, reach)).clip(0, 1)
        return np.square(gap + reach * share[:, None]).sum(axis=1)

    def _working(self, contrasts: Floats) -> tuple[Floats, Floats]:
        working = contrasts @ self.basis
        sizes = np.abs(working).max(axis=1)
        return working / sizes[:, None], sizes
