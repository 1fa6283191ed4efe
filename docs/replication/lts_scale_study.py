"""LTS's small-sample factors: python docs/replication/lts_scale_study.py [samples]

The search overfits, so the trimmed and the reweighted scale are too small in a small sample. This
fits, to clean normal samples, the curves that make each average the errors' standard deviation, and
prints the constants that robustreg/_solvers/resistant/small_samples.py holds.
"""

import itertools
import sys

import numpy as np
from scipy import optimize

import robustreg as rr
from robustreg._solvers.resistant.small_samples import (
    RAW_SHORTFALL,
    REWEIGHTED_SHORTFALL,
    REWEIGHTING_CUTOFF,
    REWEIGHTING_SHARE,
    Shortfall,
    trimmed_spread,
)

SHAPES = [
    (n, p)
    for n, p in itertools.product([16, 25, 36, 60, 125, 300], [1, 2, 3, 4, 7, 12, 20])
    if n >= 3 * p
]
TRIMS = [0, 0.1, 0.25, 0.5]


def simulate(n, p, trim, samples):
    """The share of rows in the trimmed sum, and each sample's design and raw residuals."""
    rng, draws = np.random.default_rng([n, p]), []
    for _ in range(samples * max(100 // n, 1)):
        design = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
        fit = rr.LTS(rng.normal(size=n), design).fit(trim, reweight=False)
        draws.append((design, fit.resid))
    return fit.h / n, draws


def raw_scale(resid, share):
    smallest = np.sort(resid**2)[: round(share * len(resid))]
    return np.sqrt(smallest.mean()) / trimmed_spread(share)


def reweighted_scale(design, resid, share, raw_curve):
    scale = raw_scale(resid, share) * raw_curve.factor(*design.shape, share)
    kept = np.abs(resid) <= REWEIGHTING_CUTOFF * scale
    squares = np.linalg.lstsq(design[kept], resid[kept])[1][0]
    return np.sqrt(squares / (kept.sum() - design.shape[1])) / trimmed_spread(REWEIGHTING_SHARE)


def fit_curve(name, means, start):
    """`means` maps the numbers of rows and columns, and the share kept, to the mean scale."""

    def errors(constants):
        curve = Shortfall(*constants)
        return [np.log(mean * curve.factor(*cell)) for cell, mean in means.items()]

    curve = Shortfall(*optimize.least_squares(errors, start).x.round(2).tolist())
    left = np.abs(errors(curve))
    print(f"{name} = {curve}\n  leaves a bias of {left.mean():.1%}, and at most {left.max():.1%}")
    return curve


if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    cells = {}
    for (n, p), trim in itertools.product(SHAPES, TRIMS):
        share, draws = simulate(n, p, trim, samples)
        cells[n, p, share] = draws
    means = {
        cell: np.mean([raw_scale(resid, cell[2]) for _, resid in draws])
        for cell, draws in cells.items()
    }
    raw_curve = fit_curve("RAW_SHORTFALL", means, RAW_SHORTFALL)
    means = {
        cell: np.mean([reweighted_scale(*draw, cell[2], raw_curve) for draw in draws])
        for cell, draws in cells.items()
    }
    fit_curve("REWEIGHTED_SHORTFALL", means, REWEIGHTED_SHORTFALL)
