"""One influence row for each observation, kept in factors so that no n x p array is formed."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from robustreg._solvers.huber.descent import EDGE
from robustreg._solvers.linalg.design import Columns
from robustreg._solvers.linalg.sums import gram, quadratic_form, weigh, whitening
from robustreg._typing import Batched, Bools, Floats

LONE_LEVERAGE = 1 - 1e-9
THIN_LEVERAGE = 0.95


@dataclass
class Influence:
    """Row i's influence on the working coefficients is ``loading @ (z_i psi_i, extra_i)``.

    Attributes
    ----------
    design : the working design.
    counts : frequency weights, or None.
    unit : the unit of `psi`, `extra` and `allowance`, chosen so that their squares stay in range.
    psi : each row's score.
    curvature : each row's weight in `hessian`, before its sampling and frequency weights.
    mix : what a second step makes of a change in the first step's coefficients.
    extra, extra_effect : each row's score in a second step, and the coefficients' response to it.
    extra_excess : the part of the sum of `extra` squared that is not variance.
    allowance : the bias that clipping a long tail may have caused.
    thin : whether clipping left some coefficient with one row inside, or none.
    """

    design: Columns
    counts: Floats | None
    unit: Batched
    psi: Floats
    curvature: Floats
    hessian: Floats
    mix: Floats
    allowance: Floats
    extra: Floats | None = None
    extra_effect: Floats = field(default_factory=lambda: np.zeros(0))
    extra_excess: float = 0.0
    thin: bool = False

    @cached_property
    def bread(self) -> Floats:
        scale = self.hessian.diagonal(0, -2, -1) ** -0.5
        outer = scale[..., None] * scale[..., None, :]
        return outer * np.linalg.inv(outer * self.hessian)

    def loading(self, bread: Floats | None = None) -> Floats:
        first = self.mix @ (self.bread if bread is None else bread)
        if self.extra is None:
            return first
        return np.concatenate([first, self.extra_effect.T[..., None]], axis=-1)

    @cached_property
    def sampling(self) -> Floats | None:
        """The weight of one copy of each row."""
        weights = self.design.weights
        return weights if self.counts is None or weights is None else weights / self.counts

    @cached_property
    def df_factor(self) -> float:
        return self.design.total / (self.design.total - len(self.design.gram))

    @cached_property
    def variance(self) -> float:
        """The scores' pooled variance."""
        squares = weigh(self.psi, self.design.weights) @ self.psi
        return squares / self.design.total * self.df_factor

    @cached_property
    def leverage(self) -> Floats:
        return weigh(
            quadratic_form(self.design.matrix, self.hessian) * self.curvature, self.sampling
        )

    @cached_property
    def lone(self) -> Bools:
        """Rows that are fitted exactly whatever their response, so their residual tells nothing."""
        return self.leverage > LONE_LEVERAGE

    @cached_property
    def lone_effects(self) -> Floats:
        """A row of influence for each lone row, as if its error were of the pooled size."""
        if self.psi.ndim == 2:
            return np.zeros((0, len(self.design.gram)))
        rows = np.flatnonzero(self.lone)
        sampling = None if self.sampling is None else self.sampling[rows, None]
        scores = weigh(self.design.matrix[rows], sampling) * np.sqrt(self.variance)
        return scores @ (self.mix @ self.bread).T

    def scores(self) -> tuple[Floats, Floats | None]:
        """`psi` and `extra` for one copy of each row, with its sampling weight."""
        extra = None if self.extra is None else weigh(self.extra, self.sampling)
        return weigh(self.psi * ~self.lone, self.sampling), extra

    def rows(self) -> Floats:
        """The influence rows themselves."""
        psi, extra = self.scores()
        rows = self.design.matrix @ (self.mix @ self.bread).T
        rows *= psi[:, None]
        if extra is not None:
            rows += np.outer(extra, self.extra_effect)
        return rows


def huber_influence(
    design: Columns, counts: Floats | None, resid: Batched, tau: Batched, allow_for_skew: bool
) -> Influence:
    """A batch of responses must have no weights, and its thin levels are left to the caller."""
    psi = np.minimum(np.maximum(resid, -tau), tau)
    unit = np.maximum(psi.max(axis=0), -psi.min(axis=0))
    psi /= unit
    is_clipped = np.abs(resid) >= tau * EDGE
    rows = (is_clipped if resid.ndim == 1 else is_clipped.any(axis=1)).nonzero()[0]
    lost = weigh(1.0 * is_clipped[rows], None if design.weights is None else design.weights[rows])
    hessian = design.gram - gram(design.rows(rows), lost)
    size, curvature = len(design.gram), 1.0 - is_clipped
    allowance = np.zeros((size, *resid.shape[1:]))
    influence = Influence(design, counts, unit, psi, curvature, hessian, np.eye(size), allowance)
    if resid.ndim == 2:
        hessian[~design.is_regular(hessian)] = 1e-6 * design.gram  # its leverages will show it
    elif len(rows):
        influence = mend_thin_levels(influence, resid)
    if allow_for_skew:
        skew = weigh(skew_scores(psi, tau / unit), design.weights)
        influence.allowance = _apply(influence.bread, design.moment(skew))
    return influence


def mend_thin_levels(
    influence: Influence, resid: Floats, least_reach: float | None = None
) -> Influence:
    """Where clipping leaves a coefficient one row inside or none, give it least squares' error.

    The rows inside then say nothing of how widely that level's rows lie. Its rows get the
    curvature that makes their clipped residuals count for as much as their whole ones. A row's
    reach is about one over its level's curvature; `least_reach` says that some row's exceeds it.
    """
    design, sampling = influence.design, influence.sampling
    inside = influence.curvature
    if least_reach is None and design.is_regular(influence.hessian):
        rows = np.flatnonzero(influence.leverage > THIN_LEVERAGE)
        own = None if sampling is None else sampling[rows]
        unclipped = weigh(quadratic_form(design.matrix[rows], design.gram), own)
        if not (1 - unclipped > 4 * (1 - influence.leverage[rows]) + 1e-8).any():
            return influence
    floor = 1e-9 * design.gram
    leverage = weigh(quadratic_form(design.matrix, influence.hessian + floor) * inside, sampling)
    unclipped = weigh(quadratic_form(design.matrix, design.gram), sampling)
    inside = inside * ~((leverage > THIN_LEVERAGE) & (1 - unclipped > 4 * (1 - leverage) + 1e-8))
    others = gram(design.matrix, weigh(inside, design.weights)) + floor
    whitened = design.matrix @ whitening(others)
    reach = np.vecdot(whitened, whitened)
    thin = np.flatnonzero(weigh(reach, sampling) > (least_reach or 9))
    # Rows of one level point the same way, so squared cosines gather each row's fellows.
    directions = whitened[thin] / np.sqrt(reach[thin, None])
    weights = None if design.weights is None else design.weights[thin]
    clipped, whole = (
        np.vecdot(directions @ gram(directions, weigh(values[thin] ** 2, weights)), directions)
        for values in (
            influence.psi,
            resid.clip(-1e6 * influence.unit, 1e6 * influence.unit) / influence.unit,
        )
    )
    curvature = influence.curvature.copy()
    curvature[thin] = np.sqrt((np.abs(clipped) + 1e-12) / (np.abs(whole) + 1e-12)).clip(1e-7, 1)
    hessian = gram(design.matrix, weigh(curvature, design.weights))
    return replace(influence, curvature=curvature, hessian=hessian, thin=True)


def add_second_step(influence: Influence, resid: Batched, tau: Batched) -> None:
    """Account for a shift along the constant by Huber's location of `resid`, the final residuals."""
    design, constant = influence.design, influence.design.constant
    assert constant is not None
    inside = weigh(1.0 * (np.abs(resid) <= tau), design.weights)
    influence.extra = np.minimum(np.maximum(resid, -tau), tau) / influence.unit
    influence.extra_effect = effect = np.multiply.outer(constant, 1 / inside.sum(axis=0))
    influence.mix = influence.mix - effect.T[..., None] * design.moment(inside).T[..., None, :]
    skew = weigh(skew_scores(influence.extra, tau / influence.unit), design.weights).sum(axis=0)
    influence.allowance = _apply(influence.mix, influence.allowance) + effect * skew


def skew_scores(psi: Batched, tau: Batched) -> Batched:
    scores = psi / tau
    scores *= scores
    scores *= psi
    return scores


def _apply(matrix: Floats, vector: Batched) -> Batched:
    return np.vecdot(matrix, vector.T[..., None, :]).T
