"""Least absolute deviations, exactly.

Huber fits at a shrinking tau settle the sign of nearly every residual. A linear program on the few
rows still in doubt, with the others' signs as a constraint, then finds the exact minimum.
"""

import numpy as np
from scipy.optimize import linprog

from robustreg._solvers.huber.rules import Fixed, Mad
from robustreg._solvers.huber.solve import solve
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.sums import weigh, whitening
from robustreg._typing import Floats

# The program is quick on this many rows. Each Huber fit cuts the rows in doubt by the shrinkage.
ROWS_PER_COEFFICIENT, SPARE_ROWS, SHRINKAGE = 15, 30, 6
# Rows a little beyond tau often change sign too, and each that is missed costs another program.
MARGIN = 1.25


@np.errstate(all="ignore")
def least_absolute(
    design: Columns, y: Floats, start: Floats | None = None
) -> tuple[Floats, Floats, bool]:
    """The working coefficients, the residuals, and whether the minimum was proved."""
    fit = solve(design, y, Mad(1.0), start)
    params, resid, tau = fit.params, fit.resid, fit.tau
    wanted = ROWS_PER_COEFFICIENT * len(params) + SPARE_ROWS
    count = len(y) // 2
    while count > wanted and not fit.exact:
        count = max(count // SHRINKAGE, wanted)
        if (smaller := np.partition(np.abs(resid), count)[count]) > 1e-6 * tau:
            fit = solve(design, resid, Fixed(smaller), 0 * params)
            params, resid, tau = params + fit.params, fit.resid, smaller
    if fit.exact:
        return params, resid, bool(fit.converged)

    weights = np.ones(len(y)) if design.weights is None else design.weights
    whiten = whitening(design.gram / design.total)
    signs = np.sign(resid)
    # Huber's psi satisfies the constraint, so the program is feasible while it has the rows inside.
    doubtful = np.abs(resid) <= MARGIN * tau
    while True:
        rows = np.flatnonzero(doubtful)
        settled = design.moment(weigh(signs * ~doubtful, design.weights)) @ whiten
        dual = linprog(
            -resid[rows] / tau,
            A_eq=(design.rows(rows) @ whiten).T,
            b_eq=-settled,
            bounds=np.outer(weights[rows], [-1, 1]),
            method="highs-ds",
            options={"presolve": False, "dual_feasibility_tolerance": 1e-10},
        )
        if not dual.success:
            return params, resid, False
        step = -tau * whiten @ dual.eqlin.marginals
        moved = design.residuals(resid, step)
        moved[np.abs(moved) < 1e-10 * tau] = 0
        if not (wrong := (moved * signs < 0) & ~doubtful).any():
            return params + step, moved, True
        doubtful |= wrong
