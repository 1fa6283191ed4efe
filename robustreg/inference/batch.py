"""The uncertainty of a batch of responses with the same rows."""

from dataclasses import dataclass

import numpy as np

from robustreg._typing import Each, Floats, Ints
from robustreg.inference.freedom import Freedom, bounded
from robustreg.inference.uncertainty import Uncertainty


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
        return self._unscaled().standard_errors(contrasts) * self.scale[:, None]

    def each_df(self, contrasts: Floats) -> Floats:
        return bounded(self.freedom.each(contrasts) if self.freedom else np.inf, self.df)

    def joint_df(self, contrasts: Floats) -> Floats:
        return bounded(self.freedom.joint(contrasts) if self.freedom else np.inf, self.df)

    def wald(self, contrasts: Floats, gaps: Floats, reaches: Floats) -> Each:
        scale = self.scale[:, None]
        return self._unscaled().wald(contrasts, gaps / scale, reaches / scale).statistic

    def _unscaled(self) -> Uncertainty:
        zeros = np.zeros(len(self.basis))
        return Uncertainty(basis=self.basis, cov=self.cov, allowance=zeros, pooled=self.pooled)
