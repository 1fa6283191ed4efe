"""LAD, LTS and MM from a design and a response to a record in the user's units."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.sums import weigh
from robustreg._solvers.losses import TUKEY_95
from robustreg._solvers.order import NORMAL_QUARTILE, median
from robustreg._solvers.resistant.criteria import Biweight, BiweightScale, Trimmed, order_statistic
from robustreg._solvers.resistant.lad import least_absolute
from robustreg._solvers.resistant.multistart import candidates, minimise, refine
from robustreg._solvers.resistant.sample import Sample, Units, resistant_sample
from robustreg._typing import Floats

Start = Literal["s", "lts", "lms"]

# The reweighted LTS fit keeps rows within this many scales, which holds 97.5% of normal errors.
REWEIGHTING_CUTOFF = 2.2414027276049473


class ResistantFit(NamedTuple):
    """Coefficients are the design's working ones until `for_user`.

    `start` is the fit that this one refines, and `objective` what the search minimised.
    """

    params: Floats
    resid: Floats
    scale: float
    objective: float
    start_params: Floats
    start_resid: Floats
    start_scale: float
    converged: bool
    exact: bool

    def for_user(self, design: Columns) -> "ResistantFit":
        params, start = design.user_params(self.params), design.user_params(self.start_params)
        return self._replace(params=params, start_params=start)


@dataclass(frozen=True)
class Lad:
    def fit(self, design: Columns, y: Floats, is_replicate: bool = False) -> ResistantFit:
        start = np.zeros(len(design.gram)) if is_replicate else None
        params, resid, converged = least_absolute(design, y, start)
        sizes, weights = np.abs(resid), design.weights
        exact = weigh(sizes == 0, weights).sum() > (design.total + len(params)) / 2 - 1e-9
        exact = bool((exact and np.count_nonzero(sizes == 0) > len(params)) or not sizes.any())
        # The residuals that are zero by construction say nothing of the spread.
        scale = (
            0.0
            if exact
            else median(sizes[sizes > 0], None if weights is None else weights[sizes > 0])
        )
        scale, objective = float(scale / NORMAL_QUARTILE), float(weigh(sizes, weights).sum())
        return ResistantFit(params, resid, scale, objective, params, resid, scale, converged, exact)


@dataclass(frozen=True)
class Lts:
    """`share` of the rows are kept."""

    share: float
    reweight: bool
    n_starts: int
    seed: int

    @np.errstate(all="ignore")
    def fit(self, design: Columns, y: Floats, is_replicate: bool = False) -> ResistantFit:
        sample, units = resistant_sample(design, y)
        rng = np.random.default_rng(self.seed)
        starts = candidates(sample, self.share, _count_starts(self.n_starts, is_replicate), rng)
        raw, value, converged = minimise(sample, Trimmed(self.share), starts, rng)
        objective = (value * units.unit) ** 2 * self.share * design.total
        if value <= units.rounding(raw):
            return _exact_fit(sample, units, y, raw, converged)
        scale = raw_scale = (
            value
            / _trimmed_spread(self.share)
            * _small_sample_factor(design.total, len(raw), self.share)
        )
        params = raw
        if self.reweight:
            resid = sample.residuals(raw[:, None])
            kept = weigh(1.0 * (np.abs(resid[:, 0]) <= REWEIGHTING_CUTOFF * scale), sample.weights)
            params = raw + sample.step(kept[:, None], resid)[:, 0]
            squares = kept @ sample.residuals(params[:, None])[:, 0] ** 2
            scale = np.sqrt(squares / max(kept.sum() - len(raw), 1)) / _trimmed_spread(0.975)
        return _record(sample, units, y, (params, scale), (raw, raw_scale), objective, converged)


@dataclass(frozen=True)
class Mm:
    start: Start
    n_starts: int
    seed: int

    @np.errstate(all="ignore")
    def fit(self, design: Columns, y: Floats, is_replicate: bool = False) -> ResistantFit:
        sample, units = resistant_sample(design, y)
        rng, n_columns = np.random.default_rng(self.seed), len(design.gram)
        share = (round(design.total) + n_columns + 1) // 2 / design.total
        m_scale = BiweightScale(0.5 * (1 - n_columns / design.total))
        starts = candidates(sample, share, _count_starts(self.n_starts, is_replicate), rng)
        if self.start == "lms":
            first, value, settled = _least_median(sample, share, starts, rng)
        else:
            criterion = m_scale if self.start == "s" else Trimmed(share)
            first, value, settled = minimise(sample, criterion, starts, rng)
        scale = float(m_scale(sample.residuals(first[:, None]), sample.weights)[1][0])
        if scale <= 4 * units.rounding(first):
            return _exact_fit(sample, units, y, first, settled)
        params, _, converged = refine(sample, Biweight(TUKEY_95 * scale), first[:, None])
        objective = value * units.unit
        return _record(
            sample,
            units,
            y,
            (params[:, 0], scale),
            (first, scale),
            objective,
            settled and converged,
        )


Resistant = Lad | Lts | Mm


def _count_starts(n_starts: int, is_replicate: bool) -> int:
    """A replicate also starts from the whole sample's fit, so it needs fewer at random."""
    return max(n_starts // 5, 1) if is_replicate else n_starts


def _least_median(
    sample: Sample, share: float, params: Floats, rng: np.random.Generator
) -> tuple[Floats, float, bool]:
    """Narrow the band that holds `share` of the rows, by Lawson's reweighting towards a minimax fit."""
    few = sample.some(5000, rng)
    best, least = params[:, 0], np.inf
    for _ in range(6):
        resid = few.residuals(params)
        weights = 1.0 * (np.abs(resid) <= order_statistic(np.abs(resid), few.weights, share))
        for _ in range(25):
            widths = order_statistic(np.abs(resid), few.weights, share)
            if widths.min() < least:
                best, least = params[:, widths.argmin()], widths.min()
            params = params + few.step(weights, resid)
            resid = few.residuals(params)
            weights = weights * (np.abs(resid) + 1e-300)
            weights /= weights.max(axis=0)
    width = order_statistic(np.abs(sample.residuals(best[:, None])), sample.weights, share)
    return best, float(width[0]), True


def _trimmed_spread(share: float) -> float:
    """The root mean square of the central `share` of a standard normal."""
    if share >= 1:
        return 1.0
    edge = special.ndtri((1 + share) / 2)
    return float(np.sqrt(1 - 2 * edge * np.exp(-(edge**2) / 2) / np.sqrt(2 * np.pi) / share))


def _small_sample_factor(nobs: float, n_columns: int, share: float) -> float:
    """Undoes the search's overfitting of the scale. The curve was fitted to simulated normal samples."""
    trimming = min((1 - share) / max(1 - (nobs + n_columns + 1) / 2 / nobs, 1e-9), 1)
    return float(np.exp((0.45 + 2.75 * trimming**1.6) * ((n_columns - 0.4) / nobs) ** 0.9))


def _record(
    sample: Sample,
    units: Units,
    y: Floats,
    final: tuple[Floats, float],
    start: tuple[Floats, float],
    objective: float,
    converged: bool,
) -> ResistantFit:
    params, first = (units.working(each) for each, _ in (final, start))
    resid, first_resid = (_residuals(sample, units, y, each) for each, _ in (final, start))
    scale, first_scale = float(final[1] * units.unit), float(start[1] * units.unit)
    return ResistantFit(
        params, resid, scale, float(objective), first, first_resid, first_scale, converged, False
    )


def _exact_fit(
    sample: Sample, units: Units, y: Floats, params: Floats, converged: bool
) -> ResistantFit:
    resid = _residuals(sample, units, y, params)
    resid[np.abs(resid) <= 16 * units.rounding(params) * units.unit] = 0
    working = units.working(params)
    return ResistantFit(working, resid, 0.0, 0.0, working, resid, 0.0, converged, True)


def _residuals(sample: Sample, units: Units, y: Floats, params: Floats) -> Floats:
    """The sample's are the more precise, but for rows so wild that it pulled them in."""
    resid = sample.residuals(params[:, None])[:, 0]
    wild = np.flatnonzero(np.abs(resid) > 1e30)
    resid *= units.unit
    resid[wild] = y[wild] - units.design.rows(wild) @ units.working(params)
    return resid
