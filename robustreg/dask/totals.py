"""The last pass of a Dask fit: sums over the ordinary rows, which the reduction only stands in for.

The others, which are far from the fit or have high leverage, are told by their values and not by
their positions, because a frame may give its rows in another order each time.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from robustreg._solvers.linalg.sums import weigh
from robustreg._solvers.losses import Huber, scaled_huber_loss
from robustreg._typing import Bools, Each, Floats
from robustreg.dask.clusters import by_levels, sums_by_cell
from robustreg.dask.passes import Plane
from robustreg.inference.covariances.independent import Heteroskedastic
from robustreg.inference.huber import skew_scores
from robustreg.inference.influence import Influence

# Ordinary rows are within this share of tau, which no residual is likely to equal.
ORDINARY = 0.7071


@dataclass(frozen=True, kw_only=True)
class Totals:
    """Each field adds up over sets of rows.

    `cov` is the sandwich of independent rows, or `by_cluster` has their sums. `sizes` is the
    moment of the absolute scores followed by their sum, and `null` is as from `null_sums`.
    """

    n_rows: float
    cov: Each
    by_cluster: pd.DataFrame | None
    skew: Floats
    sizes: Floats
    null: Floats

    def merged(self, other: "Totals") -> "Totals":
        sums = self.by_cluster
        if sums is not None:
            sums = by_levels(pd.concat([sums, other.by_cluster]), list(range(sums.index.nlevels)))
        added = ("n_rows", "cov", "skew", "sizes", "null")
        return Totals(by_cluster=sums, **{k: getattr(self, k) + getattr(other, k) for k in added})


@dataclass(frozen=True, kw_only=True)
class Summing:
    """`whole` is the influence of the reduced rows at the `final` fit; `pilot` decides who is ordinary."""

    whole: Influence
    pilot: Plane
    final: Plane
    tau: float
    cov_type: str
    null_centre: float

    def is_ordinary(self, rows: Floats) -> Bools:
        is_near = np.abs(self.pilot.residuals(rows)) < ORDINARY * self.tau
        return is_near & ~self.pilot.is_notable(rows)

    def of_ordinary(self, rows: Floats, labels: pd.DataFrame, number: int) -> Totals | None:
        if not (ordinary := self.is_ordinary(rows)).any():
            return None
        rows = rows if ordinary.all() else rows.T.compress(ordinary, 1).T
        psi = self.final.residuals(rows) / self.whole.unit
        curvature = np.ravel(self.whole.curvature)[-1]  # a stand-in's
        return self.of(self.final.working(rows), rows[:, -1], psi, curvature, labels[ordinary])

    def of(
        self, matrix: Floats, y: Floats, psi: Floats, curvature: Each, labels: pd.DataFrame
    ) -> Totals:
        """Some rows' part, with the Hessian and the pooled variance of the whole."""
        design = replace(self.whole.design, matrix=matrix, weights=None)
        whole = replace(self.whole, whole_variance=float(self.whole.variance))
        part = replace(whole, design=design, counts=None, psi=psi, curvature=curvature)
        sums = sums_by_cell(part, labels) if len(labels.columns) else None
        cov = Heteroskedastic(name=self.cov_type).matrix(part) if sums is None else 0.0
        sizes = np.abs(psi) * whole.unit
        return Totals(
            n_rows=len(y),
            cov=cov,
            by_cluster=sums,
            skew=self.skew(matrix, psi, None),
            sizes=np.append(design.moment(sizes), sizes.sum()),
            null=null_sums(y - self.null_centre, self.tau),
        )

    def skew(self, matrix: Floats, psi: Floats, counts: Floats | None) -> Floats:
        return weigh(skew_scores(psi, self.tau / self.whole.unit), counts) @ matrix


def null_sums(resid: Floats, tau: float) -> Floats:
    """A constant fit's Huber loss over tau, with that loss's slope and curvature."""
    huber, loss = Huber(tau), scaled_huber_loss(resid, tau, tau).sum()
    return np.array([loss, (huber.psi(resid) / tau).sum(), huber.psi_deriv(resid).sum()])
