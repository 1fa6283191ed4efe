"""Huber's equations with a rule for tau: Newton's method first, the search where that fails."""

import numpy as np

from robustreg._solvers.huber.newton import MAX_STEPS, Attempt, newton
from robustreg._solvers.huber.rules import Fixed, Rule
from robustreg._solvers.huber.search import Solution, search
from robustreg._solvers.linalg.design import EPS, Columns, Constant, Design
from robustreg._solvers.linalg.sums import weigh
from robustreg._solvers.order import median
from robustreg._typing import Batched, Floats, Ints

# Residuals straight from the response will do while they are this many times its rounding error.
CLEAR_OF_ROUNDING = 1e10
# Responses this many spreads from the median are pulled in while they stay clipped.
GROSS = 1e6
WIDE = 64


def solve(design: Design, y: Floats, rule: Rule, start: Batched = None) -> Solution:
    """One problem, with positive weights. Callers silence floating-point errors."""
    params = _first_params(design, y, rule) if start is None else start
    fit = newton(design, y, rule, params)
    if fit.settled and _is_sound(design, fit):
        return Solution(fit.params, float(fit.tau), fit.resid, True, False, fit.steps)
    del fit
    if isinstance(design, Constant):
        found = _solve_carefully(design.as_columns(len(y)), y, rule, None)
        return found._replace(params=found.params[0])
    return _solve_carefully(design, y, rule, start)


def solve_batch(
    design: Design, y: Batched, rule: Rule, start: Batched = None, tau: Batched = None
) -> Solution:
    """Many weightings from nearby starts, or many responses. `y` has one column, or one for each."""
    first = _first_params(design, y, rule) if start is None else start
    attempt = params, tau, resid, _, settled, steps = newton(design, y, rule, first, tau)
    tau = np.array(np.broadcast_to(tau, settled.shape))
    sound = _is_sound(design, attempt)
    done = settled & sound
    exact = np.zeros_like(done)
    fit = Solution(params, tau, resid, done, exact, steps)

    def responses(problems: Batched) -> Batched:
        return y.T[problems if y.shape[1] > 1 else problems * 0].T

    def record(problems: Batched, part: Solution, rows: Batched = slice(None)) -> None:
        params[..., problems], tau[problems], resid[rows, problems] = part[:3]
        done[problems], exact[problems] = part.converged, part.exact

    left = np.flatnonzero(~done)
    if len(left) <= len(done) / 2 and (again := left[sound[left]]).size > 1:
        left = left[~sound[left]]
        rest = design.select(again)
        record(again, solve_batch(rest, responses(again), rule, params[..., again], tau[again]))
    for problem in left:
        one, rows = design.select(problem).without_empty_rows()
        resid[:, problem] = 0
        own = None if start is None else start[..., problem]
        record(problem, solve(one, responses(problem)[rows], rule, own), rows)
    return fit


def _is_sound(design: Design, fit: Attempt) -> Batched:
    """Whether the residuals stand clear of rounding, and their squares are normal floats."""
    floor = CLEAR_OF_ROUNDING * design.rounding(fit.params) + 1e-140
    return (floor < fit.spread) & (fit.spread < 1e140)


def _first_params(design: Design, y: Floats, rule: Rule) -> Batched:
    """Least squares, moved closer where tau is small and so many rows could start on the wrong side."""
    weights = design.weights
    (params,) = design.solve(design.gram, design.moment(weigh(y, weights)))
    if not rule.clips_many:
        return params
    if design.constant is not None:
        centre = median(design.residuals(y, params), weights)
        params = params + np.multiply.outer(design.constant, centre)
    if np.size(params) >= WIDE and y.ndim == 1:
        # Moving a row between Newton's sums costs p**2; these steps cost p for each row.
        inverse = np.linalg.inv(design.gram)
        for _ in range(3):
            resid = design.residuals(y, params)
            tau = rule.calibrate(resid, weights)
            inside = np.average(np.abs(resid) <= tau, weights=weights)
            score = design.moment(weigh(resid.clip(-tau, tau), weights))
            params = params + inverse @ score / max(inside, 0.6)
    return params


def _solve_carefully(design: Columns, y: Floats, rule: Rule, start: Floats | None) -> Solution:
    """Take any offset out of `y` and pull in its gross values, then solve.

    A clipped row enters the equations only by its sign, so pulling it in changes nothing.
    """
    base = np.zeros(design.matrix.shape[1])
    if design.constant is not None:
        centre = median(y, design.weights)
        base, y = centre * design.constant, y - centre
    nonzero = np.abs(y[y != 0])
    spread = np.partition(nonzero, len(nonzero) // 4)[len(nonzero) // 4] if len(nonzero) else 0.0
    if isinstance(rule, Fixed):
        spread = min(spread, rule.tau)
    bound = GROSS * spread
    y, own_params = fit_lone_rows(design, y, np.flatnonzero(np.abs(y) > bound))

    for limit in (bound, GROSS * bound, np.inf):
        tame = y.clip(-limit, limit)
        first = _first_params(design, tame, rule) if start is None else start - base
        found = _solve_tame(design, tame, rule, first, base, spread)
        excess = y - tame
        if not excess.any():
            break
        resid = found.resid + excess
        is_clipped = (found.resid * np.sign(excess))[excess != 0] > found.tau
        if is_clipped.all() and rule.calibrate(resid, design.weights) <= found.tau * (1 + 1e-6):
            found = found._replace(resid=resid)
            break
    return found._replace(params=base + found.params + own_params)


def _solve_tame(
    design: Columns, y: Floats, rule: Rule, first: Floats, base: Floats, spread: float
) -> Solution:
    """`base` is the offset taken out of the coefficients, and `spread` a typical size of `y`."""
    sizes = np.sqrt(design.gram.diagonal() / design.total)

    def rounding(params: Floats) -> float:
        return 2 * (design.rounding(base + params) + EPS * spread)

    params = first
    for _ in range(3):
        # Residuals as the response keep each restart clear of the last one's rounding.
        fit = newton(design, design.residuals(y, params), rule, 0 * params)
        params = params + fit.params
        if not max(rounding(params), 1e-140) < fit.spread < 1e140 or fit.steps == MAX_STEPS:
            break
        if fit.settled and fit.spread > CLEAR_OF_ROUNDING * EPS * sizes.dot(np.abs(fit.params)):
            return Solution(params, float(fit.tau), fit.resid, True, False, fit.steps)

    tau = max(rule.calibrate(design.residuals(y, first), design.weights), 1e-9 * spread) or 1.0
    found = search(design, y, rule, first, tau, rounding)
    if found.exact:
        found.params[np.abs(found.params) * sizes <= 4 * EPS * spread] = 0
        if 0 < found.tau < rounding(found.params):  # a fixed tau that is lost in rounding
            return found._replace(converged=False)
    return found


def fit_lone_rows(design: Columns, y: Floats, rows: Ints) -> tuple[Floats, Floats]:
    """Fit those of `rows` that have a coefficient to themselves. Returns what is left, and the fit.

    Solved with the rest, a gross row's rounding error would spill into every other coefficient.
    """
    weights = None if design.weights is None else design.weights[rows]
    effects = np.linalg.solve(design.gram, weigh(design.matrix[rows].T, weights))
    alone = np.abs(np.vecdot(effects.T, design.matrix[rows]) - 1) < 1e-10
    if not alone.any():
        return y, np.zeros(len(effects))
    rows, effects = rows[alone], effects[:, alone]
    shares = np.abs(effects) * np.sqrt(design.gram.diagonal())[:, None]
    effects[shares < 1e-8 * shares.max(axis=0)] = 0
    params = effects @ (y[rows] / np.vecdot(effects.T, design.matrix[rows]))
    fitted = design.matrix @ params
    rounding = 1e-13 * (np.abs(design.matrix) @ np.abs(params))
    rest = y - fitted * (np.abs(fitted) > rounding)
    rest[rows] *= np.abs(rest[rows]) > rounding[rows]
    return rest, params
