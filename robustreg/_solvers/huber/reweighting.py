"""The safeguarded solver for designs that are not plain columns, which asks only for their steps.

Clipped rows are lent some curvature. With all of reweighting's, a step cannot raise the loss; with
none it is Newton's. They get less after each step that succeeds.
"""

from collections.abc import Callable

import numpy as np

from robustreg._solvers.huber.rules import Fixed, Rule
from robustreg._solvers.huber.search import Solution
from robustreg._solvers.linalg.design import EVERY, Design
from robustreg._solvers.linalg.sums import weigh
from robustreg._solvers.losses import Huber
from robustreg._typing import Floats

MAX_STEPS = 500
# It ends when no fitted value moves by more than this share of the typical score.
TOLERANCE = 1e-9
LEAST_LENT = 1e-5
# Scores within this many times the rounding error of a fitted value are those of an exact fit.
ROUNDINGS = 1e3


def reweight(
    design: Design, y: Floats, rule: Rule, params: Floats, rounding: Callable[[Floats], float]
) -> Solution:
    resid, lent = design.residuals(y, params), 1.0
    tau, gap, stride = rule.calibrate(resid, design.counts), 0.0, 1.0
    for _ in range(MAX_STEPS):
        # A tau that swings to and fro takes shorter strides.
        previous, gap = gap, rule.calibrate(resid, design.counts) - tau
        stride = stride / 2 if gap * previous < 0 else min(1.5 * stride, 1)
        tau, noise = tau + stride * gap, ROUNDINGS * rounding(params)
        psi = resid.clip(-tau, tau)
        unit = np.abs(psi).max()
        if unit <= noise:
            resid = np.where(np.abs(resid) <= ROUNDINGS * noise, 0, resid)
            tau = rule.tau if isinstance(rule, Fixed) else 0.0
            return Solution(params=params, tau=tau, resid=resid, converged=True, exact=True)
        sizes = np.abs(resid)
        curvature = weigh(np.where(sizes <= tau, 1, lent * tau / sizes), design.weights)
        score = weigh(psi, design.weights)
        hessian, moment, _ = design.row_sums(EVERY, curvature, score, score)
        (step,) = design.solve(hessian, moment)
        shift = design.fitted(step, len(y))
        largest_move = max(np.abs(shift).max(), abs(gap) * unit / tau)
        if largest_move <= TOLERANCE * np.abs(psi).mean() + noise:
            return Solution(params=params, tau=tau, resid=resid, converged=True)
        change = Huber(min(tau, 1e100 * unit) / unit).change(resid / unit, shift / unit)
        if lent < 1 and weigh(change, design.weights).sum() > 0:
            lent = min(30 * lent, 1)
            continue
        params, lent = params + step, max(lent / 3, LEAST_LENT)
        resid = design.residuals(y, params)
    return Solution(params=params, tau=tau, resid=resid, converged=False)
