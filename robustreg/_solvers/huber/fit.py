"""The whole estimator: slopes by a rule for tau, then the second step for the intercept."""

from typing import NamedTuple

import numpy as np

from robustreg._solvers.huber.rules import Censored, Fixed, Mad, Refitting, Rule
from robustreg._solvers.huber.search import Solution
from robustreg._solvers.huber.solve import solve, solve_batch
from robustreg._solvers.linalg.design import Columns, Constant
from robustreg._typing import Batched, Bools, Floats

INTERCEPT_RULE = Censored()


class HuberFit(NamedTuple):
    """A fit in the user's units.

    `resid` are the first step's residuals; the final ones are `correction` less. Without a second
    step `tau_intercept` and `correction` are None. `mad_was_zero` says that the censored equation
    stood in for the MAD.
    """

    params: Floats
    resid: Floats
    tau: float
    tau_grid: Floats | None
    tau_intercept: float | None
    correction: float | None
    converged: bool
    exact: bool
    mad_was_zero: bool
    iterations: int


@np.errstate(all="ignore")
def fit_huber(design: Columns, y: Floats, rule: Rule | Refitting, second_step: bool) -> HuberFit:
    if isinstance(rule, Refitting):
        rule = rule.choose(design, y)
    first, mad_was_zero = first_step(design, y, rule)
    params, last, tau_intercept, correction = first.params, first, None, None
    if second_step and design.constant is not None:
        last = solve(Constant(design.weights, design.total), first.resid, INTERCEPT_RULE)
        tau_intercept, correction = last.tau, float(last.params)
        if abs(correction) < 1e-13 * tau_intercept:  # rounding, as when nothing is clipped
            correction = 0.0
        params = params + correction * design.constant
    return HuberFit(
        design.user_params(params),
        first.resid,
        first.tau,
        rule.grid if isinstance(rule, Fixed) else None,
        tau_intercept,
        correction,
        bool(first.converged and last.converged),
        first.exact or last.exact,
        mad_was_zero,
        first.iterations,
    )


def first_step(
    design: Columns, y: Floats, rule: Rule, start: Floats | None = None
) -> tuple[Solution, bool]:
    first = solve(design, y, rule, start)
    if isinstance(rule, Mad) and first.exact and first.resid.any():
        return solve(design, y, Censored(design.n_slopes), start), True
    return first, False


@np.errstate(all="ignore")
def fit_huber_batch(design: Columns, y: Floats, rule: Rule, second_step: bool) -> HuberFit:
    """A fit for each column of `y`. Every field but `iterations` gains a last axis."""
    first, mad_was_zero = _first_steps(design, y, rule, None, None)
    params, last, tau_intercept, correction = first.params, first, None, None
    if second_step and design.constant is not None:
        last = solve_batch(Constant(None, design.total), first.resid, INTERCEPT_RULE)
        tau_intercept, correction = last.tau, last.params
        params = params + np.outer(design.constant, correction)
    flags = first.converged & last.converged, first.exact | last.exact, mad_was_zero
    taus = first.tau, None, tau_intercept
    return HuberFit(
        design.user_params(params), first.resid, *taus, correction, *flags, first.iterations
    )


@np.errstate(all="ignore")
def refit_huber(batch: Columns, fit: HuberFit, rule: Rule | Refitting) -> tuple[Floats, Bools]:
    """Repeat `fit` under a batch of weights: the change in coefficients, and which converged.

    The response is the fit's own residuals, so every problem starts at zero and clear of rounding.
    """
    if isinstance(rule, Refitting):
        params, converged = _refit_one_by_one(batch, fit.resid, rule)
        resid = batch.residuals(fit.resid[:, None], params)
    else:
        rule = Censored(batch.n_slopes) if fit.mad_was_zero else rule
        start = np.zeros((len(fit.params), len(batch.total)))
        params, _, resid, converged, *_ = _first_steps(
            batch, fit.resid[:, None], rule, start, fit.tau
        )[0]
    if fit.correction is None or batch.constant is None:
        return params, converged
    shift = np.full(len(converged), fit.correction)
    location = Constant(batch.weights, batch.total)
    second = solve_batch(location, resid, INTERCEPT_RULE, shift, fit.tau_intercept)
    return params + np.outer(batch.constant, second.params - shift), converged & second.converged


def _first_steps(
    batch: Columns, y: Floats, rule: Rule, start: Batched, tau: Batched
) -> tuple[Solution, Batched]:
    """`first_step` for a batch."""
    first = solve_batch(batch, y, rule, start, tau)
    redo = first.exact & isinstance(rule, Mad)
    if redo.any():
        redo &= first.resid.any(axis=0)
    if redo.any():
        own = y if y.shape[1] == 1 else y[:, redo]
        start = None if start is None else start[:, redo]
        again = solve_batch(batch.select(redo), own, Censored(batch.n_slopes), start, tau)
        for whole, part in zip(first[:5], again[:5], strict=True):
            whole[..., redo] = part
    return first, redo


def _refit_one_by_one(batch: Columns, y: Floats, rule: Refitting) -> tuple[Floats, Batched]:
    fits = []
    for problem in range(len(batch.total)):
        design, rows = batch.select(problem).without_empty_rows()
        start = np.zeros(design.matrix.shape[1])
        fits.append(
            first_step(design, y[rows], rule.on_rows(rows).choose(design, y[rows]), start)[0]
        )
    return np.column_stack([fit.params for fit in fits]), np.array([fit.converged for fit in fits])
