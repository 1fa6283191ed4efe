"""Influence rows of Huber's fits."""

import numpy as np

from robustreg._solvers.huber.default import MOST_EXCESS
from robustreg._solvers.linalg.absorbed import Absorbed, Plain
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.instrumented import Instrumented
from robustreg._solvers.linalg.sums import gram, pick, rows_with_any, weigh
from robustreg._solvers.losses import EDGE
from robustreg._typing import Each, Floats, Ints
from robustreg.inference.influence import Influence, SecondScore
from robustreg.inference.thin import mend_thin_effects, mend_thin_levels

# In a batch, a singular Hessian is replaced by this share of the whole. Its leverages show it.
STAND_IN_CURVATURE = 1e-6


def mean_influence(
    design: Columns,
    counts: Floats | None,
    resid: Floats,
    tau: Each,
    rows: Ints,
    pulled: Floats,
    limits: Floats,
) -> Influence:
    """The default's: that of the classical fit to the pulled-in responses, over the share inside.

    The last five arguments are those of a `MeanFit`.
    """
    psi = resid.copy(order="K")
    psi[rows] = pulled
    unit = np.maximum(psi.max(axis=0), -psi.min(axis=0))
    psi /= unit
    excess = (resid[rows] - pulled).clip(-MOST_EXCESS * limits, MOST_EXCESS * limits)
    n_clipped = weigh(1.0 * (excess != 0), pick(counts, rows)).sum(axis=0)
    inside = 1 - n_clipped / design.total

    usual = tau / unit
    if design.weights is not None and design.weights is not counts:
        usual = usual * weigh(1 / design.weights, counts)
    skew = skew_scores(psi, usual)
    skew[rows] = skew_scores(psi[rows], limits / unit) + inside * excess / unit
    return Influence(
        design=design,
        counts=counts,
        unit=unit,
        psi=psi,
        curvature=inside,
        hessian=np.multiply.outer(inside, design.gram),
        allowance=design.fit(skew) / inside,
    )


def huber_influence(
    equations: Plain | Instrumented,
    counts: Floats | None,
    resid: Floats,
    tau: Each,
    allow_for_skew: bool,
) -> Influence:
    """A batch of responses must have no weights, and its thin levels are left to the caller."""
    if isinstance(equations, Instrumented):
        influence = huber_influence(equations.plain, counts, resid, tau, allow_for_skew)
        inside = weigh(np.asarray(influence.curvature), equations.weights)
        lean = influence.matrix.T @ (inside[:, None] * equations.gaps) @ equations.slope_loading
        tilt = np.linalg.inv(np.eye(len(lean)) + influence.bread @ lean)
        return influence.with_(tilt=tilt, allowance=tilt @ influence.allowance)
    design = equations.columns
    psi = np.minimum(np.maximum(resid, -tau), tau)
    unit = np.maximum(psi.max(axis=0), -psi.min(axis=0))
    psi /= unit
    is_clipped = np.abs(resid) >= tau * EDGE
    rows = rows_with_any(is_clipped)
    lost = weigh(1.0 * is_clipped[rows], pick(design.weights, rows))
    hessian = design.gram - gram(design.rows(rows), lost)
    if resid.ndim == 2:
        hessian[np.logical_not(design.is_regular(hessian))] = STAND_IN_CURVATURE * design.gram
    influence = Influence(
        design=design,
        counts=counts,
        unit=unit,
        psi=psi,
        curvature=1.0 - is_clipped,
        hessian=hessian,
        allowance=np.zeros((len(design.gram), *resid.shape[1:])),
    )
    if isinstance(equations, Absorbed):
        influence = mend_thin_effects(influence, resid, equations)
    elif resid.ndim == 1 and len(rows):
        influence = mend_thin_levels(influence, resid)
    if not allow_for_skew:
        return influence
    skew = (weigh(skew_scores(psi, tau / unit), design.weights).T @ influence.matrix).T
    return influence.with_(allowance=_apply(influence.bread, skew))


def with_second_step(influence: Influence, resid: Floats, tau: Each) -> Influence:
    """Account for a shift along the constant by Huber's location of `resid`, the final residuals."""
    design, constant = influence.design, influence.design.constant
    assert constant is not None
    inside = weigh(1.0 * (np.abs(resid) <= tau), design.weights)
    scores = np.minimum(np.maximum(resid, -tau), tau) / influence.unit
    effect = np.multiply.outer(constant, 1 / inside.sum(axis=0))
    mix = np.eye(len(constant)) - effect.T[..., None] * design.moment(inside).T[..., None, :]
    skew = weigh(skew_scores(scores, tau / influence.unit), design.weights).sum(axis=0)
    return influence.with_(
        second=SecondScore(scores=scores, effect=effect, mix=mix),
        allowance=_apply(mix, influence.allowance) + effect * skew,
    )


def skew_scores(psi: Floats, tau: Each) -> Floats:
    """Their sum stands for what clipping took off the tail that the sample did not show."""
    scores = psi / tau
    scores *= scores
    np.minimum(scores, 1, out=scores)
    scores *= psi
    return scores


def _apply(matrix: Floats, vector: Floats) -> Floats:
    return np.vecdot(matrix, vector.T[..., None, :]).T
