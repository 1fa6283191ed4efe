"""Huber's tau by cross-validation of the squared prediction error."""

from dataclasses import dataclass

import numpy as np

from robustreg._solvers.folds import split_rows
from robustreg._solvers.huber.censored import censored_level
from robustreg._solvers.huber.rules import Censored, Fixed, Refitting, Rule
from robustreg._solvers.huber.solve import solve
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.design import Design
from robustreg._solvers.linalg.sums import weigh
from robustreg._typing import Floats, Picked

# Multiples of the censored equation's tau, from all but least squares to about the classical tau.
LARGEST_MULTIPLE = 4.0
GRID_SIZE = 13


@dataclass
class CrossValidated(Refitting):
    """`shares` has a column for each fold: the part of each row's weight that it holds out."""

    shares: Floats

    def on_rows(self, rows: Picked) -> "CrossValidated":
        return CrossValidated(self.shares[rows])

    def choose(self, design: Design, y: Floats) -> Rule:
        assert isinstance(design, Columns)
        n_slopes = design.n_slopes
        pilot = solve(design, y, Censored(n_slopes))
        if pilot.exact:
            return Censored(n_slopes)
        spread = pilot.tau * np.sqrt(censored_level(design.total, n_slopes) / design.total)
        grid = np.geomspace(LARGEST_MULTIPLE * pilot.tau, spread / 2, GRID_SIZE)
        held_out = weigh(self.shares.T, design.weights).T
        training = design.batch(weigh(1 - self.shares.T, design.weights).T)
        resid = pilot.resid[:, None]
        unit = np.abs(resid).max()
        params: Floats = np.zeros((design.matrix.shape[1], self.shares.shape[1]))
        errors = []
        for tau in grid:
            params = solve(training, resid, Fixed(tau), params, tau).params
            # The excess over the pilot's squared error, in which one wild row cannot drown the rest.
            change = design.matrix @ params
            errors.append(np.sum(held_out * (change / spread) * ((change - 2 * resid) / unit)))
        # Taus that clip nothing tie but for rounding; the largest of them is taken.
        slack = 1e-9 * (np.abs(errors).max() + spread / unit)
        return Fixed(float(grid[np.argmax(errors <= np.min(errors) + slack)]), grid)


@np.errstate(all="ignore")
def assign_folds(
    design: Columns, y: Floats, counts: Floats | None, n_folds: int, rng: np.random.Generator
) -> Floats:
    """The `shares` of random folds. `counts` are frequency weights."""
    held = split_rows(np.abs(solve(design, y, Censored()).resid), counts, n_folds, rng)
    return (held / held.sum(axis=0)).T
