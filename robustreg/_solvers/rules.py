"""The equations that pin down tau, in the form that the solvers need.

While no row changes side, Huber's coefficients are linear in tau: they lie on a *piece*,
``params + step + tau * slope``. Each rule can solve its own equation on a piece.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from robustreg._solvers.censored import censored_level, censored_root, unscaled_root
from robustreg._solvers.order import NORMAL_QUARTILE, mad, middle_values
from robustreg._solvers.sums import inner
from robustreg._typing import Batched, Floats, Ints

TOLERANCE = 1e-9
# Far from the solution a piece can point anywhere, so tau moves by at most this factor.
MAX_STRIDE = 3.0


class Rule:
    """What Newton's method and the safeguarded search ask of an equation for tau."""

    # Whether tau may be small beside the mean's distance from the median.
    starts_at_median = True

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
    tau: float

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

    starts_at_median = False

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
        return unscaled_root(resid, float(self.level), self.weights)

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


@dataclass
class _BoundMad:
    """The MAD is linear in the coefficients while the same rows hold the middle ranks."""

    factor: float
    design: Any
    value: Batched = None
    gradient: Batched = None

    @cached_property
    def repeats(self) -> Ints | None:
        """Flat positions that turn a batch of resampling counts into rows, to spare a sort."""
        counts, total = self.design.weights, self.design.total
        if counts is None or counts.ndim == 1 or (total != len(counts)).any():
            return None
        whole = counts.T.astype(np.intp)
        if (whole != counts.T).any():
            return None
        return np.arange(whole.size).repeat(whole.ravel()).reshape(whole.shape).T

    def start(self, resid: Floats) -> float:
        return self.value

    def observe(self, resid: Batched) -> None:
        weights, repeats = self.design.weights, self.repeats
        if repeats is not None:
            resid, weights = resid.T.take(repeats.T).T, None
        problems = () if resid.ndim == 1 else (np.arange(resid.shape[1]),)

        def design_row(values: Batched, wanted: Batched) -> tuple[Batched, Batched]:
            at = ((values == wanted).argmax(axis=0), *problems)
            row = at[0] if repeats is None else repeats[at] % len(resid)
            return self.design.matrix[row].T, resid[at]

        middle = middle_values(resid, weights)
        centre = (middle[0] + middle[1]) / 2
        centre_row = (design_row(resid, middle[0])[0] + design_row(resid, middle[1])[0]) / 2
        distance = resid - centre
        np.abs(distance, out=distance)
        self.value = self.gradient = 0.0
        for wanted in middle_values(distance, weights):
            row, value = design_row(distance, wanted)
            self.value += self.factor / 2 * wanted
            self.gradient += self.factor / 2 * np.sign(value - centre) * (centre_row - row)

    def holds(self, tau: Batched, squares: Batched, clipped: Batched) -> Batched:
        return abs(self.value - tau) <= TOLERANCE * tau

    def advance(self, tau: Batched, squares: Batched, used: Batched, *piece: Batched) -> Batched:
        step, slope = piece
        gap = self.value + inner(self.gradient, step + tau * slope) - tau
        root = tau + gap / np.maximum(1 - inner(self.gradient, slope), 0.25)
        return np.minimum(np.maximum(root, tau / MAX_STRIDE), tau * MAX_STRIDE)
