"""Huber's equations with a rule for tau: Newton's method first, the search where that fails."""

import numpy as np

from robustreg._solvers.huber.newton import MAX_STEPS, Attempt, newton
from robustreg._solvers.huber.reweighting import ROUNDINGS, reweight
from robustreg._solvers.huber.rules import Fixed, Rule
from robustreg._solvers.huber.search import Solution, search
from robustreg._solvers.linalg.columns import Columns, Constant
from robustreg._solvers.linalg.conditioning import working_design
from robustreg._solvers.linalg.design import EPS, EVERY, Design
from robustreg._solvers.linalg.instrumented import Instrumented
from robustreg._solvers.linalg.sums import pick, weigh
from robustreg._solvers.order import median
from robustreg._typing import Each, Flags, Floats, Ints, Picked

# Residuals straight from the response will do while they are this many times its rounding error.
CLEAR_OF_ROUNDING = 1e10
# Responses this many spreads from the median are pulled in while they stay clipped.
GROSS = 1e6
# From this many coefficients, cheap steps come before Newton's.
WIDE = 64
# Endogenous coefficients are solved to this share of a standard error, in so many steps and restarts.
ENDOGENOUS_TOLERANCE, MAX_SECANTS, N_RESTARTS = 1e-7, 30, 12


def solve(
    design: Design, y: Floats, rule: Rule, start: Floats | None = None, tau: Each | None = None
) -> Solution:
    """One problem with positive weights, or a batch if `y` has columns.

    A batch is of many responses, or of many weightings of one. `start` and `tau` are first guesses.
    Callers silence floating-point errors.
    """
    if isinstance(design, Instrumented):
        return _solve_instrumented(design, y, rule, start)
    if rule.clips_many and not isinstance(design, Columns | Constant):  # Newton's would cycle
        return _solve_carefully(design, y, rule, start)
    first = _first_params(design, y, rule) if start is None else start
    attempt = newton(design, y, rule, first, tau)
    if y.ndim == 2:
        return _finish_batch(design, y, rule, start, attempt)
    if attempt.settled and _is_sound(design, attempt):
        return Solution(params=attempt.params, tau=attempt.tau, resid=attempt.resid, converged=True)
    del attempt
    if isinstance(design, Constant):
        ones = working_design(np.ones((len(y), 1)), design.weights)
        found = _solve_carefully(ones, y, rule, None)
        return found._replace(params=found.params[0])
    return _solve_carefully(design, y, rule, start)


def _solve_instrumented(
    design: Instrumented, y: Floats, rule: Rule, start: Floats | None
) -> Solution:
    """Broyden's method finds the endogenous b that a plain fit of ``y - gaps @ b`` gives back."""
    loading, first = design.loading, design.fit(y)
    # Standard errors for a unit of spread. In these coordinates all coefficients are alike.
    errors = np.linalg.cholesky(loading @ np.transpose(design.solve(design.gram, *loading)))
    classical, spread = loading @ first, np.abs(design.residuals(y, first)).mean()
    # Zero serves where a wild response spoils the first start. Weak instruments put a root far off.
    draws = np.random.default_rng(0).normal(size=(N_RESTARTS, len(loading))) @ errors.T
    restarts = classical + np.ldexp(spread * draws.T, range(N_RESTARTS)).T
    for b in (classical, 0 * classical, *restarts):
        inverse, step, gap, params = np.eye(len(b)), None, 0 * b, start
        for _ in range(MAX_SECANTS):
            fit = solve(design.plain, y - design.gaps @ b, rule, params)
            params, previous = fit.params, gap
            gap = np.linalg.solve(errors, loading @ params - b)
            sizes, noise = np.abs(fit.resid).clip(max=fit.tau), design.rounding(params)
            if np.abs(gap).max() <= ENDOGENOUS_TOLERANCE * sizes.mean() + noise * design.total**0.5:
                resid = fit.resid - design.gaps @ (errors @ gap)
                if exact := fit.exact or sizes.max() <= ROUNDINGS * noise:
                    resid[np.abs(resid) <= ROUNDINGS**2 * noise] = 0
                return fit._replace(resid=resid, exact=exact)
            if step is not None:
                guess, row = inverse @ (previous - gap), step / np.abs(step).max()
                inverse += np.outer(step - guess, row @ inverse) / (row @ guess)
            step = inverse @ gap
            if not np.isfinite(b := b + errors @ step).all():
                break
    return solve(design.plain, y - design.gaps @ classical, rule)._replace(converged=False)


def _finish_batch(
    design: Design, y: Floats, rule: Rule, start: Floats | None, attempt: Attempt
) -> Solution:
    """Solve what the attempt left: as a smaller batch while that makes headway, then one by one."""
    sound = np.asarray(_is_sound(design, attempt))
    params, resid, done = attempt.params, attempt.resid, attempt.settled & sound
    tau, exact = np.array(np.broadcast_to(attempt.tau, done.shape)), np.zeros_like(done)

    def responses(problems: Ints | int) -> Floats:
        return y.T[problems if y.shape[1] > 1 else problems * 0].T

    def record(problems: Ints | int, part: Solution, rows: Picked = EVERY) -> None:
        params[..., problems], resid[rows, problems] = part.params, part.resid
        tau[problems], done[problems], exact[problems] = part.tau, part.converged, part.exact

    left = np.flatnonzero(~done)
    if len(left) <= len(done) / 2 and (again := left[sound[left]]).size > 1:
        left = left[~sound[left]]
        rest = design.select(again)
        part = solve(rest, responses(again), rule.select(again), params[..., again], tau[again])
        record(again, part)
    for problem in left.tolist():
        one, rows = design.select(problem).without_empty_rows()
        resid[:, problem] = 0
        own = None if start is None else start[..., problem]
        record(problem, solve(one, responses(problem)[rows], rule.select(problem), own), rows)
    return Solution(params=params, tau=tau, resid=resid, converged=done, exact=exact)


def _is_sound(design: Design, fit: Attempt) -> Flags:
    """Whether the residuals stand clear of rounding, and their squares are normal floats."""
    floor = CLEAR_OF_ROUNDING * design.rounding(fit.params) + 1e-140
    return (floor < fit.spread) & (fit.spread < 1e140)


def _first_params(design: Design, y: Floats, rule: Rule) -> Floats:
    """Least squares, moved closer where tau is small and so many rows could start on the wrong side."""
    weights, params = design.weights, design.fit(y)
    if not rule.clips_many:
        return params
    if design.constant is not None:
        centre = median(design.residuals(y, params), weights)
        params = params + np.multiply.outer(design.constant, centre)
    if np.size(params) >= WIDE and y.ndim == 1 and isinstance(design, Columns):
        # Moving a row between Newton's sums costs p**2; these steps cost p for each row.
        inverse = np.linalg.inv(design.gram)
        for _ in range(3):
            resid = design.residuals(y, params)
            tau = rule.calibrate(resid, weights)
            inside = np.average(np.abs(resid) <= tau, weights=weights)
            score = design.moment(weigh(resid.clip(-tau, tau), weights))
            params = params + inverse @ score / max(inside, 0.6)
    return params


def _solve_carefully(design: Design, y: Floats, rule: Rule, start: Floats | None) -> Solution:
    """Take any offset out of `y` and pull in its gross values, then solve.

    A clipped row enters the equations only by its sign, so pulling it in changes nothing.
    """
    base = 0 * design.moment(np.zeros(len(y)))
    if design.constant is not None:
        centre = median(y, design.weights)
        base, y = centre * design.constant, y - centre
    nonzero = np.abs(y[y != 0])
    spread = np.partition(nonzero, len(nonzero) // 4)[len(nonzero) // 4] if len(nonzero) else 0.0
    if isinstance(rule, Fixed):
        spread = min(spread, rule.tau)
    bound = GROSS * spread
    own_params = 0 * base
    if isinstance(design, Columns):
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
        if is_clipped.all() and rule.calibrate(resid, design.counts) <= found.tau * (1 + 1e-6):
            found = found._replace(resid=resid)
            break
    return found._replace(params=base + found.params + own_params)


def _solve_tame(
    design: Design, y: Floats, rule: Rule, first: Floats, base: Floats, spread: float
) -> Solution:
    """`base` is the offset taken out of the coefficients, and `spread` a typical size of `y`."""

    def rounding(params: Floats) -> float:
        return 2 * float(design.rounding(base + params) + EPS * spread)

    if not isinstance(design, Columns):
        return reweight(design, y, rule, first, rounding)
    params, sizes = first, np.sqrt(design.gram.diagonal() / design.total)
    for _ in range(3):
        # Residuals as the response keep each restart clear of the last one's rounding.
        fit = newton(design, design.residuals(y, params), rule, 0 * params)
        params = params + fit.params
        if not max(rounding(params), 1e-140) < fit.spread < 1e140 or fit.steps == MAX_STEPS:
            break
        if fit.settled and fit.spread > CLEAR_OF_ROUNDING * EPS * sizes.dot(np.abs(fit.params)):
            return Solution(params=params, tau=fit.tau, resid=fit.resid, converged=True)

    tau = max(rule.calibrate(design.residuals(y, first), design.counts), 1e-9 * spread) or 1.0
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
    effects = np.linalg.solve(design.gram, weigh(design.matrix[rows].T, pick(design.weights, rows)))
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
