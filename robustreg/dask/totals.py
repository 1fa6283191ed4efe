"""The last pass of a Dask fit: the sums over the rows that the reduced problem only stands in for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from robustreg._solvers.huber.fit import HuberFit
from robustreg._typing import Floats
from robustreg.exceptions import DataError
from robustreg.inference import covariance
from robustreg.inference.influence import Influence, skew_scores

MOST_CLUSTER_CELLS = 10**8


@dataclass(frozen=True)
class Totals:
    """Each field but `reach`, the largest residual of each step, adds up over sets of rows."""

    cov: Any
    cluster_sums: Any
    skew: Floats
    second_skew: float
    reach: Floats

    def merged(self, other: "Totals") -> "Totals":
        sums = self.cluster_sums
        if sums is not None:
            sums = pd.concat([sums, other.cluster_sums])
            sums = sums.groupby(level=list(range(sums.index.nlevels)), sort=False).sum()
            if sums.size > MOST_CLUSTER_CELLS:
                raise DataError(
                    f"groups makes over {len(sums):,} clusters (pairs of them, for two ways); the "
                    f"limit is {MOST_CLUSTER_CELLS:,} for clusters times coefficients"
                )
        skews = self.skew + other.skew, self.second_skew + other.second_skew
        return Totals(self.cov + other.cov, sums, *skews, np.maximum(self.reach, other.reach))


def on_rows(
    whole: Influence, matrix: Floats, psi: Floats, curvature: Floats, extra: Any
) -> Influence:
    """Some rows' part of an influence, whose Hessian and pooled variance stay those of the whole."""
    design = replace(whole.design, matrix=matrix, weights=None)
    part = replace(whole, design=design, counts=None, psi=psi, curvature=curvature, extra=extra)
    part.variance = whole.variance
    return part


def bulk_influence(whole: Influence, fit: HuberFit, rows: Floats, centre: Floats) -> Influence:
    """The part of rows that are inside both taus, given as ``[z, y]``."""
    # About the centre, so that large offsets cancel once and not in every row.
    centred = rows - centre
    first = fit.params - (fit.correction or 0) * _user_constant(whole)
    resid = centred @ np.append(-first, 1) + centre @ np.append(-first, 1)
    matrix, to_user = rows[:, :-1], whole.design.to_user
    if to_user is not None:
        matrix = centred[:, :-1] @ to_user + centre[:-1] @ to_user
    extra = None if fit.correction is None else (resid - fit.correction) / whole.unit
    return on_rows(whole, matrix, resid / whole.unit, np.ones(len(resid)), extra)


def totals_of(part: Influence, fit: HuberFit, cov_type: str, groups: pd.DataFrame | None) -> Totals:
    cov, sums = covariance.lone_covariance(part), None
    if groups is None:
        cov = covariance.heteroskedastic(part, int(cov_type[-1]))
    else:
        if groups.isna().any(axis=None):
            raise DataError(
                "groups is missing in some rows. Give them a cluster, or drop them first."
            )
        codes, labels = groups.set_index(list(groups.columns)).index.factorize()
        sums = pd.DataFrame(covariance.cluster_sums(part, codes), labels)
    skew = part.design.moment(skew_scores(part.psi, fit.tau / part.unit))
    second_skew, reach = 0.0, [np.abs(part.psi).max(), 0.0]
    if part.extra is not None:
        second_skew = skew_scores(part.extra, fit.tau_intercept / part.unit).sum()
        reach[1] = np.abs(part.extra).max()
    return Totals(cov, sums, skew, second_skew, part.unit * np.array(reach))


def _user_constant(influence: Influence) -> Any:
    design = influence.design
    return 0.0 if design.constant is None else design.user_params(design.constant)
