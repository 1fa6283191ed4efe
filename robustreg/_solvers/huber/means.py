"""Adaptive means of the columns of a matrix, with their standard errors."""

from typing import Literal, NamedTuple

import numpy as np

from robustreg._solvers.huber.censored import censored_root, count_untied, mean_level
from robustreg._solvers.huber.default import MOST_EXCESS
from robustreg._solvers.huber.pairwise import pairwise_tau
from robustreg._solvers.huber.rules import Censored, Fixed
from robustreg._solvers.huber.search import Solution
from robustreg._solvers.huber.solve import solve
from robustreg._solvers.linalg.columns import Constant
from robustreg._solvers.linalg.sums import blocks, inner, weigh
from robustreg._solvers.order import median
from robustreg._typing import Bools, Each, Floats, Ints

MeanMethod = Literal["huber", "truncated", "pairwise"]

# Sorted, short columns clip the same few rows, which are all that the solver then revisits.
MOST_ROWS_SORTED = 2000


class Means(NamedTuple):
    """An entry for each column. One with too few values, or a tau of 0, has a `bse` of NaN."""

    mean: Floats
    bse: Floats
    tau: Floats
    nobs: Ints
    n_clipped: Ints
    allowance: Floats
    converged: Bools


@np.errstate(all="ignore")
def column_means(
    values: Floats, method: MeanMethod, z: float | None, omit: bool, with_excess: bool
) -> Means:
    """A column with NaN is fitted on its other values if `omit`, and otherwise gives NaN.

    `with_excess` says whether the allowance includes what clipping took off.
    """
    n_rows, size = values.shape
    present, nobs = None, np.full(size, n_rows)
    if np.isnan(np.add.reduce(values)).any():
        present = ~np.isnan(values)
        nobs = present.sum(axis=0)
    usable = (nobs > max(z or 0, 1)) & (omit | (nobs == n_rows))
    blanks = {name: np.full(size, np.nan) for name in ("mean", "bse", "tau", "allowance")}
    means = Means(**blanks, nobs=nobs, n_clipped=0 * nobs, converged=usable.copy())
    if not usable.any():
        return means
    if not usable.all():
        values, nobs = values.T[usable].T, nobs[usable]
    weights = None
    if (nobs < n_rows).any():
        weights, values = 1.0 - np.isnan(values), np.nan_to_num(values)
    if method == "huber":
        level = mean_level(count_untied(values, weights)) if z is None else z
        fit = huber_locations(values, level, weights)
        mean, tau, resid, converged = fit.params, np.asarray(fit.tau), fit.resid, fit.converged
    else:
        samples = values.T if weights is None else map(np.extract, weights.T, values.T)
        fits = [_one_mean(x, method, z) for x in samples]
        mean, tau, converged = map(np.array, zip(*fits, strict=True))
        resid = values - mean * (method == "pairwise")

    resid = weigh(resid, weights)
    n_clipped, total, squares, cubes, excess = np.zeros((5, len(tau)))
    for rows in blocks(n_rows, 2 * len(tau), least=2048):
        psi = resid[rows] / tau
        far = np.abs(psi) > 1
        if far.any():
            at, columns = far.nonzero()
            beyond, side = psi[at, columns], np.sign(psi[at, columns])
            n_clipped += np.bincount(columns, minlength=len(tau))
            taken = (beyond - side).clip(-MOST_EXCESS, MOST_EXCESS)
            excess += np.bincount(columns, taken, len(tau))
            psi[at, columns] = side
        total += np.add.reduce(psi)
        squares += inner(psi, psi)
        cubes += inner(psi * psi, psi)
    slope = nobs if method == "truncated" else np.maximum(nobs - n_clipped, 1)
    spread = np.sqrt((squares - total**2 / nobs) * nobs / (nobs - 1))
    bse = np.where(tau > 0, tau, np.nan) * spread / slope
    allowance = tau * (cubes / slope + with_excess * excess / nobs)
    means.mean[usable], means.bse[usable], means.allowance[usable] = mean, bse, allowance
    means.tau[usable], means.n_clipped[usable], means.converged[usable] = tau, n_clipped, converged
    return means


def huber_locations(
    values: Floats, z: Each, weights: Floats | None = None, tau: Floats | None = None
) -> Solution:
    """Each column's adaptive mean. Without `weights`, the residuals may be in another order."""
    if values.shape[1] == 1 and weights is None:  # quicker than a batch of one
        fit = solve(Constant(None, len(values)), values[:, 0], Censored(0, np.ravel(z)[0]))
        return Solution(*(np.asarray(each)[..., None] for each in fit))
    if weights is None and len(values) < MOST_ROWS_SORTED:
        values = np.sort(values.T).T
    design = Constant(weights, len(values) if weights is None else weights.sum(axis=0))
    return solve(design, values, Censored(0, z), tau=tau)


def _one_mean(x: Floats, method: MeanMethod, z: float | None) -> tuple[float, float, bool]:
    level = np.log(len(x)) if z is None else z
    if method == "truncated":
        tau = censored_root(x, level)
        return np.mean(x.clip(-tau, tau)), tau, True
    if (tau := pairwise_tau(x, level)) == 0:
        return float(median(x)), tau, True
    fit = solve(Constant(None, len(x)), x, Fixed(tau))
    return float(fit.params), tau, bool(fit.converged)
