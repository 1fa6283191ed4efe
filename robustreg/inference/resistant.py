"""Influence rows of LAD, MM and trimmed fits."""

import numpy as np
from scipy import special

from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.sums import gram, quadratic_form, weigh
from robustreg._solvers.losses import TUKEY_95, Tukey
from robustreg._solvers.resistant.criteria import TUKEY_50
from robustreg._typing import Bools, Floats
from robustreg.inference.influence import Influence, SecondScore
from robustreg.inference.thin import mend_thin_levels

# A level with a row on the fit has a reach of at most 1.
THIN_REACH = 1.5


@np.errstate(over="ignore", under="ignore")
def lad_influence(design: Columns, counts: Floats | None, resid: Floats, scale: float) -> Influence:
    """Powell's sandwich, with Hall and Sheather's bandwidth.

    The kernel is normal, with the spread of Epanechnikov's at that bandwidth.
    """
    reach = min((1.5 * 1.96**2 / (2 * np.pi) / design.total) ** (1 / 3), 0.45)
    width = 2 * special.ndtri(0.5 + reach) * scale / np.sqrt(5)
    curvature = np.exp(-((resid / width) ** 2) / 2)
    influence = _influence(design, counts, width * np.sqrt(np.pi / 2), np.sign(resid), curvature)
    reach = weigh(
        quadratic_form(design.matrix, influence.hessian + 1e-9 * design.gram), influence.sampling
    )
    return mend_thin_levels(influence, resid, THIN_REACH if reach.max() > THIN_REACH else None)


@np.errstate(over="ignore")
def mm_influence(
    design: Columns, counts: Floats | None, resid: Floats, start_resid: Floats, scale: float
) -> Influence:
    """With the scale's own equation as a further score, after Croux, Dhaene and Hoorelbeke."""
    scaled, first = (np.clip(each / scale, -10, 10) for each in (resid, start_resid))
    loss = Tukey(TUKEY_95)
    curvature = loss.psi_deriv(scaled)
    if np.linalg.eigvalsh(gram(design.matrix, weigh(curvature, design.weights)))[0] < 0:
        curvature = np.maximum(curvature, 0)
    influence = _influence(design, counts, scale, loss.psi(scaled), curvature)
    room = Tukey(TUKEY_50).room(first)
    response = weigh(6 * room**2 * (1 - room), design.weights).sum()
    moment = design.moment(weigh(curvature * scaled, design.weights))
    second = SecondScore(
        scores=0.5 - room**3,
        effect=-influence.bread @ moment / response,
        mix=np.eye(design.rank),
        # The mean loss is a half less p / 2n, which the scores' squares would count as variance.
        excess=design.rank / 2,
    )
    return influence.with_(second=second)


def trimmed_influence(
    design: Columns, counts: Floats | None, resid: Floats, kept: Bools
) -> Influence:
    """Least squares on the kept rows. It serves diagnostics, and is too small for a covariance."""
    psi = np.where(kept, resid, 0)
    unit = np.abs(psi).max()
    return _influence(design, counts, unit, psi / unit, 1.0 * kept)


def _influence(
    design: Columns, counts: Floats | None, unit: float, psi: Floats, curvature: Floats
) -> Influence:
    hessian = gram(design.matrix, weigh(curvature, design.weights))
    # A level all of whose rows have no weight leaves a direction without curvature.
    diagonal = np.where(hessian.diagonal() > 0, hessian.diagonal(), design.gram.diagonal())
    hessian += np.diag(1e-14 * diagonal)
    return Influence(
        design=design,
        counts=counts,
        unit=unit,
        psi=psi,
        curvature=curvature,
        hessian=hessian,
        allowance=np.zeros(design.rank),
    )
