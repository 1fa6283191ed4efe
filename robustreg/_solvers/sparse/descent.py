"""One penalised fit on a working set of columns, by Newton steps within an orthant.

A step solves the optimality conditions as if no row changed side, so correlation between columns
does not slow it. A bold step holds at zero every coefficient that would cross it. Where that fails
to lower the objective, a plain step is taken as far as the objective falls.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from robustreg._solvers.losses import Loss
from robustreg._solvers.sparse.penalties import Penalty
from robustreg._solvers.sparse.systems import Direct, Wide
from robustreg._typing import Each, Floats, Ints

MAX_STEPS = 2000
# Damping rises fast when a step fails and falls slowly after. Past the most, no step can help.
LEAST_DAMPING, MOST_DAMPING, RISE, FALL = 1e-10, 1e12, 100, 10


class WorkingSet(NamedTuple):
    """The problem in the coefficients `ids`, each with a row of `columns`. `shares` sum to 1."""

    ids: Ints
    columns: Floats
    shares: Floats
    loss: Loss
    penalty: Penalty


def descend(
    direct: Direct, own: WorkingSet, resid: Floats, coef: Floats, tolerance: Floats
) -> tuple[Floats, Floats, bool]:
    """The coefficients, residuals, and whether each condition holds to its `tolerance`."""
    columns, shares, loss, penalty = own.columns, own.shares, own.loss, own.penalty
    is_bold, may_enter, damping = True, False, LEAST_DAMPING
    for _ in range(MAX_STEPS):
        score = columns.dot(shares * loss.psi(resid))
        size = np.abs(coef)
        sign = np.sign(np.where(size, coef, score))
        excess = sign * score - penalty.slope(size)  # positive where a coefficient should grow
        unmet = np.where(size, np.abs(excess), excess) > tolerance
        if not unmet.any():
            return coef, resid, True
        # Columns that enter while the others are far from settled mostly have to leave again.
        if not may_enter and np.logical_and(unmet, size).any():
            unmet = np.False_
        free = np.logical_or(size, unmet).nonzero()[0]
        curvature = shares * np.maximum(loss.psi_deriv(resid), 0)
        system: Direct | Wide
        if len(free) <= len(resid):
            system = direct.update(own.ids[free], columns.take(free, 0), curvature)
        else:
            system = Wide(columns, free, curvature)
        bound, gap = sign[free] * (penalty.level[free] > 0), (sign * excess)[free]
        while True:
            diagonal = penalty.ridge + damping
            if is_bold and system is direct:
                diagonal = diagonal - penalty.concavity(size)
            step, length = np.zeros(len(coef)), 1.0
            held = bound if is_bold else bound * (coef[free] == 0)
            step[free] = _orthant_step(system, diagonal[free], gap, coef[free], held)
            shift = step.dot(columns)
            if not is_bold:
                length = _line_minimum(own, resid, shift, coef, step)
                step, shift = np.where(-coef / step == length, -coef, length * step), length * shift
            change = shares.dot(loss.change(resid, shift))
            if change + penalty.change(size, np.abs(coef + step)) < 0:
                break
            is_bold, damping = False, damping * (1 if is_bold else RISE)
            if damping > MOST_DAMPING:
                return coef, resid, False
        coef, resid = coef + step, resid - shift
        may_enter = is_bold = length > 0.5
        damping = max(damping / FALL, LEAST_DAMPING)
    return coef, resid, False


def _line_minimum(
    own: WorkingSet, resid: Floats, shift: Floats, coef: Floats, step: Floats
) -> float:
    """How far along `step`, up to all of it, the objective keeps falling."""
    loss, penalty = own.loss, own.penalty
    weighted, zeros, after = own.shares * shift, -coef / step, np.sign(step)

    def slope(length: float, arriving: bool = False) -> float:
        crossed = zeros < length if arriving else zeros <= length
        pull = np.where(crossed, after, -after) * penalty.slope(np.abs(coef + length * step))
        return step.dot(pull) - weighted.dot(loss.psi(resid - length * shift))

    found = np.concatenate([zeros, (resid - loss.c) / shift, (resid + loss.c) / shift])
    kinks = [0.0, *np.sort(found[(found > 0) & (found < 1)]).tolist(), 1.0]
    end = bisect_left(kinks, 0.0, lo=1, key=slope)
    if end == len(kinks):
        return 1.0
    low, high = kinks[end - 1 : end + 1]
    falling, rising = slope(low), slope(high, arriving=True)
    return high if rising <= 0 else low + (high - low) * falling / (falling - rising)


def _orthant_step(
    system: Direct | Wide, diagonal: Floats, gap: Floats, coef: Floats, bound: Floats
) -> Each:
    """Newton's step, with coefficients that would cross zero held there. NaN if there is none."""
    try:
        step = system.solve(None, diagonal, gap)
        held = (coef + step) * bound < 0
        while held.any():
            step = -coef * held
            moving = (~held).nonzero()[0]
            if not len(moving):
                break
            left = gap - system.times(step)
            step[moving] = system.solve(moving, diagonal[moving], left[moving])
            crossing = (coef + step) * bound < 0
            if not crossing.any():
                break
            held |= crossing
    except np.linalg.LinAlgError:
        return np.nan
    return step
