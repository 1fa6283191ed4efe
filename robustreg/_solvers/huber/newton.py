"""Newton's method on Huber's equations and the rule for tau together.

Each step solves the equations exactly as if no row changed side, then moves the rows that did
between a few running sums. It ends when none moved, which proves the solution. It is fast but
need not end, so it reports what it settled and leaves the rest to the safeguarded search.
"""

from typing import NamedTuple

import numpy as np

from robustreg._solvers.huber.rules import Rule
from robustreg._solvers.linalg.design import EVERY, Design
from robustreg._solvers.linalg.sums import inner, rows_with_any, weigh
from robustreg._solvers.losses import EDGE
from robustreg._typing import Each, Flags, Floats

MAX_STEPS = 20
# The running sums lose the square of the factor by which tau has shrunk from its largest.
MAX_SHRINKAGE = 30.0
# A batch stops, to be restarted smaller, once no more than this share is unsettled.
STRAGGLERS = 0.25


class Attempt(NamedTuple):
    params: Floats
    tau: Each
    resid: Floats
    spread: Each  # the root mean square of psi
    settled: Flags
    steps: int


def newton(
    design: Design, y: Floats, rule: Rule, params: Floats, tau: Each | None = None
) -> Attempt:
    """Iterate from `params`. Without a first `tau`, the rule calibrates one."""
    weights, equation = design.weights, rule.bind(design)
    resid = design.residuals(y, params)
    single = resid.ndim == 1
    if tau is None:
        tau = equation.start(resid)
    largest_tau = tau

    squares: Each
    clipped: Each
    settled: Flags
    if single and rule.clips_many and 2 * np.count_nonzero(np.abs(resid) > tau) > len(resid):
        # The sums start with every row clipped, so that only the few inside have to move.
        values, sides = resid, (resid > 0).view(np.int8) - (resid <= 0).view(np.int8)
        pull, clipped = design.moment(weigh(1.0 * sides, weights)), design.total
        hessian, score, squares = 0.0 * design.gram, 0.0 * pull, 0.0
    else:
        # They start with every row inside and holding its psi, so a wild value never enters them.
        values, sides = resid.clip(-tau, tau), np.zeros_like(resid, dtype=np.int8)
        weighted = weigh(values, weights)
        hessian, score, squares = design.gram, design.moment(weighted), inner(weighted, values)
        pull, clipped = 0.0 * score, 0.0
        del weighted

    for steps in range(MAX_STEPS + 1):
        edge = tau * EDGE
        old_sides, sides = sides, (resid > edge).view(np.int8) - (resid < -edge).view(np.int8)
        moved = sides != old_sides
        found = rows_with_any(moved)
        if single:
            settled = steps > 0 and not len(found) and equation.holds(tau, squares, clipped)
            finished = settled or not tau * MAX_SHRINKAGE > largest_tau
        else:
            settled = ~moved.any(axis=0) & equation.holds(tau, squares, clipped) & (steps > 0)
            finished = np.mean(settled) >= 1 - STRAGGLERS
        if finished or steps == MAX_STEPS:
            break

        if len(found):
            # Taking every row is cheaper than gathering most of them.
            rows = EVERY if not single and 2 * len(found) > len(resid) else found
            old, new, value = old_sides[rows], sides[rows], values[rows]
            weight = 1.0 if weights is None else weights[rows]
            entered, turned = (old * old - new * new) * weight, (new - old) * weight
            entering = entered * value
            outer, first, second = design.row_sums(rows, entered, entering, turned)
            hessian, score, pull = hessian + outer, score + first, pull + second
            squares, clipped = squares + inner(entering, value), clipped - np.add.reduce(entered)

        step, slope = design.solve(hessian, score, pull)
        squares, bend = squares - design.dot(step, score), design.dot(slope, pull)
        tau = equation.advance(tau, squares, clipped + bend, step, slope)
        largest_tau = max(largest_tau, tau) if single else np.maximum(largest_tau, tau)
        params = params + step + tau * slope
        score, squares = -tau * pull, squares + bend * tau * tau
        values = resid = design.residuals(y, params, out=resid)
        equation.observe(resid, tau)

    settled &= tau * MAX_SHRINKAGE > largest_tau
    if not single or settled:
        settled &= design.is_regular(hessian)
    spread = ((squares + clipped * tau * tau) / design.total) ** 0.5
    return Attempt(params=params, tau=tau, resid=resid, spread=spread, settled=settled, steps=steps)
