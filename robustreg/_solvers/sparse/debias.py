"""Debiased estimates of single coefficients of a penalised fit."""

from collections.abc import Callable, Sequence

import numpy as np

from robustreg._solvers.losses import Huber, Loss
from robustreg._solvers.sparse.penalties import Penalty
from robustreg._solvers.sparse.problem import Fit, Problem, standardise
from robustreg._solvers.sparse.tuning import lepski_multiple, scale_alpha
from robustreg._typing import Bools, Floats

# A penalty that keeps a column out of its own regression.
EXCLUDED = 1e30
# The others reproduce a column if they leave less than this share of its spread.
LEAST_SPREAD = 1e-2


@np.errstate(all="ignore")
def debias(
    matrix: Floats,
    counts: Floats,
    sampling: Floats,
    resid: Floats,
    skew: Floats,
    loss: Loss,
    n_selected: int,
    is_control: Bools,
    wanted: Sequence[int],
    tick: Callable[[], object],
) -> Floats:
    """For each wanted column, the shift of its coefficient, the standard error and the allowance.

    `skew` has each row's part in the last. All are NaN for a column that is constant or that the
    others reproduce.
    """
    weights, nobs = counts * sampling, counts.sum()
    design = standardise(matrix, weights)
    psi = loss.psi(resid)
    unit = np.abs(psi).max()
    psi = psi / unit
    spread = np.sqrt(weights @ psi**2 / nobs)
    slope = (weights @ loss.psi_deriv(resid) - n_selected - (design.intercept is not None)) / nobs
    levels = np.where(np.resize(is_control, len(design.varies)) & design.varies, 0.0, 1.0)
    if design.intercept is not None:
        levels[design.intercept] = 0
    shifts, errors, allowances = found = np.full((3, len(wanted)), np.nan)
    for at, j in enumerate(wanted):
        tick()
        if not design.varies[j] or slope <= 0 or (design.dummies is not None and design.dummies[j]):
            continue
        column, own_levels = design.columns[j], levels.copy()
        own_levels[j] = EXCLUDED
        penalty = Penalty(own_levels, 0 * own_levels)
        problem = Problem(design.columns, column, design.intercept, Huber(np.inf), penalty)
        fit = Fit(problem, weights)
        scale_alpha(fit, lepski_multiple(nobs, int(design.varies.sum())))
        if fit.spread() > LEAST_SPREAD:
            response = slope * (weights * fit.resid) @ column * design.scales[j] / unit
            shifts[at], allowances[at] = [psi, skew / unit] @ (weights * fit.resid) / response
            # The larger of the pooled and the sandwich variance, in case the errors' spread varies.
            squares = counts * (sampling * fit.resid) ** 2
            errors[at] = np.sqrt(max(spread**2 * squares.sum(), squares @ psi**2)) / response
    return found
