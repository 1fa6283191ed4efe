"""The safeguarded search for tau: bracket the rule's root, minimising exactly at each trial.

It serves what Newton's method leaves: cycles, exact fits, ties and solutions that are not unique.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from robustreg._solvers.huber.descent import centre_of_minima, minimise, split_directions
from robustreg._solvers.huber.rules import Fixed, Rule
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.sums import whitening
from robustreg._solvers.losses import EDGE
from robustreg._typing import Each, Flags, Floats

MAX_TRIALS = 250
MAX_LOG_STRIDE = 7.0

Rounding = Callable[[Floats], float]


class Solution(NamedTuple):
    """`exact` says that the rows inside are fitted to within rounding; their residuals are 0."""

    params: Floats
    tau: Each
    resid: Floats
    converged: Flags
    exact: Flags = False


def search(
    design: Columns, y: Floats, rule: Rule, params: Floats, tau: float, rounding: Rounding
) -> Solution:
    """Solve from these `params` and this `tau`.

    `rounding` gives, for any coefficients, the size of residual that is only rounding error.
    """
    path = _Path(design, y, rule, params, rounding)
    here = math.log(tau)
    gap = path.gap(here)
    for trial in range(MAX_TRIALS):
        if (limit := path.exact_limit(gap)) is not None:
            return limit
        if abs(gap) <= 1e-12:
            break
        stride = min(max(1.2 * abs(gap), 0.02 * 2.0**trial), MAX_LOG_STRIDE)
        there = min(here + math.copysign(stride, gap), 709.0)
        next_gap = path.gap(there)
        if next_gap * gap < 0:
            gap = path.gap(path.root(here, there, known={here: gap, there: next_gap}))
            break
        here, gap = there, next_gap
    return path.exact_limit(0.0) or path.solution(gap)


class _Path:
    """Huber's fit as tau varies, each one started from the last."""

    def __init__(
        self, design: Columns, y: Floats, rule: Rule, params: Floats, rounding: Rounding
    ) -> None:
        self.design, self.y, self.rule, self.rounding = design, y, rule, rounding
        self.whiten = whitening(design.gram)
        self.matrix = design.matrix @ self.whiten
        self.weights = np.ones(len(y)) if design.weights is None else design.weights
        self.params = params
        self.resid = design.residuals(y, params)
        self.sides: Floats | None = None

    def gap(self, log_tau: float) -> float:
        """Move to this tau, and return the log of the rule's tau over it."""
        self.tau = self.rule.tau if isinstance(self.rule, Fixed) else math.exp(log_tau)
        scaled = (self.resid / self.tau).clip(-1e100, 1e100)
        step, scaled, self.reached = minimise(self.matrix, self.weights, scaled, self.sides)
        step += centre_of_minima(self.matrix, self.weights, scaled)
        self.sides = np.sign(scaled) * (np.abs(scaled) >= EDGE)
        self.params = self.params + self.tau * (self.whiten @ step)
        self.resid = self.design.residuals(self.y, self.params)
        ratio = self.rule.calibrate(self.resid, self.design.counts) / self.tau
        return math.log(min(max(ratio, 1e-10), 1e10))

    def root(self, low: float, high: float, known: dict[float, float]) -> float:
        """The log tau between two with a gap of 0. Their gaps are `known`, and not found again."""

        def gap(at: float) -> float:
            return known[at] if at in known else self.gap(at)

        return brentq(gap, low, high, xtol=1e-13, disp=False)

    def exact_limit(self, gap: float) -> Solution | None:
        """The limit as tau falls to 0, if the rows inside are fitted exactly and tau must fall."""
        inside = self.sides == 0
        noise = self.rounding(self.params)
        is_noise = self._size(self.resid.clip(-self.tau, self.tau)) <= noise
        if not (is_noise or gap < -1e-12):
            return None
        inverse = self.whiten @ split_directions(self.matrix, self.weights * inside)[0]
        params, resid = self.params, self.resid
        for _ in range(3):
            params = params + inverse @ ((self.weights * inside * resid) @ self.matrix)
            resid = self.design.residuals(self.y, params)
        noise = self.rounding(params)
        resid[np.abs(resid) <= 8 * noise] = 0
        if is_noise:
            resid[inside] = 0
        elif (
            self._size(self.design.residuals(self.y, params) * inside) > noise
            or (resid * np.asarray(self.sides) < 0).any()
            or self.rule.calibrate(resid := resid * ~inside, self.design.counts) > 0
        ):
            return None
        tau = self.tau if isinstance(self.rule, Fixed) else 0.0
        return Solution(params=params, tau=tau, resid=resid, converged=True, exact=True)

    def solution(self, gap: float) -> Solution:
        slack = 1e-8 + 10 * self.rounding(self.params) / self.tau
        converged = self.reached and abs(gap) <= slack
        return Solution(params=self.params, tau=self.tau, resid=self.resid, converged=converged)

    def _size(self, values: Floats) -> float:
        unit = np.abs(values).max()
        return unit and unit * math.sqrt(self.weights @ (values / unit) ** 2 / self.design.total)
