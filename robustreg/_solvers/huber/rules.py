"""The equations that pin down tau, in the form that the solvers need.

While no row changes side, Huber's coefficients are linear in tau: they lie on a *piece*,
``params + step + tau * slope``. Each rule can solve its own equation on a piece.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robustreg._solvers.huber.censored import censored_level, censored_root, unscaled_root
from robustreg._solvers.linalg.sums import inner
from robustreg._solvers.order import NORMAL_QUARTILE, mad, mad_values
from robustreg._typing import Batched, Floats, Ints

TOLERANCE = 1e-9
# Far from the solution a piece can point anywhere, so tau moves by at most this factor.
MAX_STRIDE = 3.0


class Rule:
    """What Newton's method and the safeguarded search ask of an equation for tau."""

    # Whether tau may be so small that least squares is a poor start.
    clips_many = True

    def bind(self, design: Any) -> Any:
        """The rule for this design's weights. It has the four methods of `Fixed`."""
        return self

    def calibrate(self, resid: Floats, weights: Floats | None) -> float:
        """The tau for these residuals."""
        raise NotImplementedError


class Refitting:
    """A choice of tau that takes refits, not only residuals."""

    def choose(self, design: Any, y: Floats) -> Rule:
        raise NotImplementedError

    def on_rows(self, rows: Ints) -> "Refitting":
        """The same choice, for a problem that has only these rows."""
        return self


@dataclass
class Fixed(Rule):
    """`grid` holds the taus that this one was chosen from, if it was."""

    tau: float
    grid: Floats | None = None

    def calibrate(self, resid: Floats, weights: Floats | None) -> float:
        return self.tau

    def start(self, resid: Floats) -> float:
        """The first tau of a single problem."""
        return self.tau

    def observe(self, resid: Batched) -> None:
        """Take note of the current residuals."""

    def holds(self, tau: Batched, squares: Batched, clipped: Batched) -> Batched:
        """Whether the equation holds, given the inside rows' squares and the clipped weight."""
        return True

    def advance(self, tau: Batched, squares: Batched, used: Batched, *piece: Batched) -> Batched:
        """The root on a piece where ``sum(psi**2) = squares + used * tau**2``."""
        return tau


@dataclass
class Censored(Rule):
    n_slopes: int = 0
    z: float | None = None

    clips_many = False

    def bind(self, design: Any) -> "_BoundCensored":
        return _BoundCensored(censored_level(design.total, self.n_slopes, self.z), design.weights)

    def calibrate(self, resid: Floats, weights: Floats | None) -> float:
        nobs = len(resid) if weights is None else weights.sum()
        return censored_root(resid, float(censored_level(nobs, self.n_slopes, self.z)), weights)


@dataclass(slots=True)
class _BoundCensored:
    level: Batched
    weights: Batched | None

    def start(self, resid: Floats) -> float:
        if resid.ndim == 2 and self.weights is not None:  # of 0 or 1, to mark missing values
            return unscaled_root(resid * self.weights, self.level, None)
        return unscaled_root(resid, self.level, self.weights)

    def observe(self, resid: Batched) -> None:
        pass

    def holds(self, tau: Batched, squares: Batched, clipped: Batched) -> Batched:
        return abs(squares / tau / tau + clipped - self.level) <= TOLERANCE * self.level

    def advance(self, tau: Batched, squares: Batched, used: Batched, *piece: Batched) -> Batched:
        least_room = squares / (MAX_STRIDE * tau) ** 2
        return (squares / np.maximum(self.level - used, least_room)) ** 0.5


@dataclass
class Mad(Rule):
    c: float

    def bind(self, design: Any) -> "_BoundMad":
        return _BoundMad(self.c / NORMAL_QUARTILE, design)

    def calibrate(self, resid: Floats, weights: Floats | None) -> float:
        return self.c * float(mad(resid, weights))


class _BoundMad:
    """The MAD is linear in the coefficients while the same rows hold the middle ranks."""

    def __init__(self, factor: float, design: Any) -> None:
        self.factor, self.design = factor, design
        self.value: Batched = None
        self.gradient: Batched = None
        # A fresh array at every step would cost more in page faults than the sort does.
        self.scratch: Batched = None
        self.drawn = design.drawn
        if self.drawn is not None:  # as positions in the flattened batch
            self.drawn = self.drawn.T + len(design.matrix) * np.arange(len(design.total))[:, None]

    def start(self, resid: Floats) -> float:
        self.observe(resid)
        return self.value

    def observe(self, resid: Batched) -> None:
        if self.drawn is None:
            self.scratch = np.positive(resid, out=self.scratch)
            values = mad_values(self.scratch, self.design.weights)
        else:
            self.scratch = resid.T.take(self.drawn, out=self.scratch, mode="clip")
            values = mad_values(self.scratch.T, None)
        rows = self.design.matrix[np.array([(resid == each).argmax(axis=0) for each in values])]
        gaps = np.array(values[2:]) - (values[0] + values[1]) / 2
        slopes = ((rows[0] + rows[1]) / 2 - rows[2:]).T
        self.value = self.factor / 2 * (abs(gaps[0]) + abs(gaps[1]))
        self.gradient = self.factor / 2 * np.vecdot(slopes, np.sign(gaps).T)

    def holds(self, tau: Batched, squares: Batched, clipped: Batched) -> Batched:
        return self.value is not None and abs(self.value - tau) <= TOLERANCE * tau

    def advance(self, tau: Batched, squares: Batched, used: Batched, *piece: Batched) -> Batched:
        if self.value is None:  # a first step from a given tau keeps it
            return tau
        step, slope = piece
        gap = self.value + inner(self.gradient, step + tau * slope) - tau
        root = tau + gap / np.maximum(1 - inner(self.gradient, slope), 0.25)
        return np.minimum(np.maximum(root, tau / MAX_STRIDE), tau * MAX_STRIDE)
