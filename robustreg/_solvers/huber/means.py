"""Adaptive means of the columns of a matrix, with their standard errors."""

from typing import Literal, NamedTuple

import numpy as np

from robustreg._solvers.huber.censored import censored_root
from robustreg._solvers.huber.pairwise import pairwise_tau
from robustreg._solvers.huber.rules import Censored, Fixed
from robustreg._solvers.huber.solve import solve, solve_batch
from robustreg._solvers.linalg.design import Constant
from robustreg._solvers.linalg.sums import blocks, inner, weigh
from robustreg._solvers.order import median
from robustreg._typing import Batched, Floats

MeanMethod = Literal["huber", "truncated", "pairwise"]


class Means(NamedTuple):
    """An entry for each column. One with too few values, or a tau of 0, has a `bse` of NaN."""

    mean: Batched
    bse: Batched
    tau: Batched
    nobs: Batched
    n_clipped: Batched
    allowance: Batched
    converged: Batched


@np.errstate(all="ignore")
def column_means(values: Floats, method: MeanMethod, z: float | None, omit: bool) -> Means:
    """A column with NaN is fitted on its other values if `omit`, and otherwise gives NaN."""
    n_rows, size = values.shape
    present, nobs = None, np.full(size, n_rows)
    if np.isnan(np.add.reduce(values)).any():
        present = ~np.isnan(values)
        nobs = present.sum(axis=0)
    usable = (nobs > max(z or 0, 1)) & (omit | (nobs == n_rows))
    blank = np.full((4, size), np.nan)
    means = Means(blank[0], blank[1], blank[2], nobs, 0 * nobs, blank[3], usable.copy())
    if not usable.any():
        return means
    if not usable.all():
        values, nobs = values.T[usable].T, nobs[usable]
    weights = None
    if (nobs < n_rows).any():
        weights, values = 1.0 - np.isnan(values), np.nan_to_num(values)
    if method == "huber":
        mean, tau, resid, converged = huber_locations(values, z, weights)
    else:
        samples = values.T if weights is None else map(np.extract, weights.T, values.T)
        mean, tau, converged = map(
            np.array, zip(*(_one_mean(x, method, z) for x in samples), strict=True)
        )
        resid = values - mean * (method == "pairwise")

    resid, (n_clipped, total, squares, cubes) = weigh(resid, weights), np.zeros((4, len(tau)))
    for rows in blocks(n_rows, 2 * len(tau), least=2048):
        psi = resid[rows] / tau
        n_clipped += np.count_nonzero(psi > 1, axis=None if len(tau) == 1 else 0)
        n_clipped += np.count_nonzero(psi < -1, axis=None if len(tau) == 1 else 0)
        psi.clip(-1, 1, out=psi)
        total += np.add.reduce(psi)
        squares += inner(psi, psi)
        cubes += inner(psi * psi, psi)
    slope = nobs if method == "truncated" else np.maximum(nobs - n_clipped, 1)
    bse = (
        np.where(tau > 0, tau, np.nan)
        * np.sqrt((squares - total**2 / nobs) * nobs / (nobs - 1))
        / slope
    )
    allowance = tau * cubes / slope
    for whole, part in zip(
        means, (mean, bse, tau, nobs, n_clipped, allowance, converged), strict=True
    ):
        whole[usable] = part
    return means


def huber_locations(
    values: Floats, z: float | None, weights: Floats | None = None
) -> tuple[Batched, ...]:
    """Each column's location, tau, deviations and convergence. `weights` are 0 or 1.

    The deviations may be in another order than the values.
    """
    if values.shape[1] == 1 and weights is None:
        fit = solve(Constant(None, len(values)), values[:, 0], Censored(0, z))
        return (
            np.array([fit.params]),
            np.array([fit.tau]),
            fit.resid[:, None],
            np.array([fit.converged]),
        )
    if weights is None and len(values) < 2000:
        # Sorted, the columns clip the same few rows, which are all that the solver then revisits.
        values = np.sort(values.T).T
    design = Constant(weights, len(values) if weights is None else weights.sum(axis=0))
    return solve_batch(design, values, Censored(0, z))[:4]


def _one_mean(x: Floats, method: MeanMethod, z: float | None) -> tuple[float, float, bool]:
    level = np.log(len(x)) if z is None else z
    if method == "truncated":
        tau = censored_root(x, level)
        return np.mean(x.clip(-tau, tau)), tau, True
    if (tau := pairwise_tau(x, level)) == 0:
        return median(x), tau, True
    fit = solve(Constant(None, len(x)), x, Fixed(tau))
    return fit.params, tau, fit.converged
