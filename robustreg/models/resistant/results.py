"""The results of LAD, LTS and MM, and what their summaries say."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robustreg._arguments import warn
from robustreg._data.observations import Observations
from robustreg._solvers.linalg.design import Columns
from robustreg._solvers.linalg.sums import weigh
from robustreg._solvers.losses import TUKEY_95, Tukey
from robustreg._solvers.resistant.fit import REWEIGHTING_CUTOFF, ResistantFit
from robustreg._typing import Bools, Floats
from robustreg.base.model import RobustModel
from robustreg.base.results import FLAG_IN_SCALES, RobustResults, RowView
from robustreg.exceptions import InferenceWarning
from robustreg.inference.influence import Influence
from robustreg.inference.intervals import Interval, Uncertainty
from robustreg.inference.request import Answer, CovType, Request, read_request
from robustreg.inference.resistant import lad_influence, mm_influence, trimmed_influence
from robustreg.report.summary import TIED_NOTE, Description, Entries, number

NOT_SETTLED = "The search ran out of steps before it settled, so do not rely on these estimates."
EXACT_FIT = (
    "More than half the rows lie exactly on the fit, so the scale is 0 and standard errors are "
    "NaN. If the response has many ties, such as zeros, this estimator does not suit it."
)
MANY_FLAGGED = 0.1
LTS_REPLICATES = 200


class StartFit(NamedTuple):
    """The high-breakdown fit that another refines, and the value that its search reached."""

    params: Any
    scale: float
    objective: float


class ResistantResults(RobustResults):
    """The base of the results of LAD, LTS and MM.

    It has the attributes of :class:`~robustreg.base.results.RobustResults`, and these.

    Attributes
    ----------
    scale : float
        A robust standard deviation of the errors. It is 0 for an exact fit.
    objective : float
        What the search minimised: the sum of absolute residuals for LAD, the trimmed sum of squares
        for LTS, and the start's criterion for MM.
    flagged, flagged_rows, n_flagged
        The rows more than 2.5 scales from the fit (for LTS, those that it leaves out): as a mask,
        as labels or positions, and as a count.
    weights
        The robustness weights.
    converged : bool
    """

    _statistics = (*RobustResults._statistics, "n_flagged")
    _row_values = (*RobustResults._row_values, "flagged", "weights")
    _title, _target = "", ""

    def __init__(
        self,
        model: RobustModel,
        fit: ResistantFit,
        estimator: Any,
        request: Request,
        interval: Interval,
        use_t: bool,
    ) -> None:
        super().__init__(model, fit.params, request, interval, use_t)
        self._fit, self._estimator = fit, estimator
        self.resid, self.scale = fit.resid, fit.scale
        self.objective, self.converged = fit.objective, fit.converged

    @classmethod
    def _read_request(
        cls,
        cov_type: CovType,
        cov_kwds: Mapping[str, Any] | None,
        interval: Interval,
        data: Observations,
    ) -> Request:
        if interval == "skew":
            raise ValueError('interval must be "wald" or "percentile": only a mean needs "skew"')
        return read_request(cov_type, cov_kwds, interval, data)

    @cached_property
    def flagged(self) -> Bools:
        return np.abs(self.resid) > FLAG_IN_SCALES * self.scale

    @cached_property
    def n_flagged(self) -> int:
        return int(weigh(self.flagged, self.model.freq_weights).sum())

    @cached_property
    def weights(self) -> Floats:
        return 1.0 * ~self.flagged

    def _row_view(self) -> RowView:
        return RowView.in_scales(self.resid, self.scale, self.flagged, "flagged", self.weights)

    def _refit(self, batch: Columns) -> tuple[Floats, Bools]:
        fits = []
        for problem in range(len(batch.total)):
            design, rows = batch.select(problem).without_empty_rows()
            fits.append(self._estimator.fit(design, self.resid[rows], is_replicate=True))
        return np.column_stack([fit.params for fit in fits]), np.array(
            [fit.converged for fit in fits]
        )

    def _forget_rows(self) -> None:
        super()._forget_rows()
        nothing: Any = None
        self._fit = self._fit._replace(resid=nothing, start_resid=nothing)

    def _entries(self) -> tuple[Entries, Entries]:
        raise NotImplementedError

    def _describe(self) -> Description:
        settings, findings = self._entries()
        findings = [
            ("Scale:", number(self.scale)),
            *findings,
            ("Rows flagged:", str(self.n_flagged)),
        ]
        notes = [NOT_SETTLED] * (not self.converged) + [EXACT_FIT] * self._fit.exact
        if self.n_flagged > MANY_FLAGGED * self.nobs and not self._fit.exact:
            notes.append(
                f"{self.n_flagged / self.nobs:.0%} of the rows are flagged; see flagged_rows. If "
                "they are a real tail and not errors, this fit is not the mean: use adaptive_huber."
            )
        return Description(self._title, [("Estimates:", self._target), *settings], findings, notes)

    def _start(self) -> StartFit:
        params = self.model.data.attach_columns(self._fit.start_params)
        return StartFit(params, self._fit.start_scale, self.objective)


class LADResults(ResistantResults):
    """The results of :class:`~robustreg.LAD`. See :class:`ResistantResults`."""

    _title, _target = "Least Absolute Deviations Results", "conditional median"

    @cached_property
    def weights(self) -> Floats:
        sizes = np.abs(self.resid)
        return np.divide(self.scale, sizes, out=np.ones(len(sizes)), where=sizes > self.scale)

    @cached_property
    def _influence(self) -> Influence | None:
        if self._fit.exact:
            return None
        return lad_influence(self.model._design, self.model.freq_weights, self.resid, self.scale)

    @cached_property
    def _answer(self) -> Answer:
        tied = weigh(self.resid == 0, self.model.freq_weights).sum() - len(self.params)
        if self._fit.exact or self.cov_type == "bootstrap" or tied <= np.sqrt(self.nobs):
            return super()._answer
        warn(TIED_NOTE, InferenceWarning)
        return Answer(Uncertainty.unknown(len(self.params)), {"tied": 1})

    def _entries(self) -> tuple[Entries, Entries]:
        return [], [("Sum of |residuals|:", number(self.objective))]


class LTSResults(ResistantResults):
    """The results of :class:`~robustreg.LTS`. It has the attributes of :class:`ResistantResults`, and these.

    Attributes
    ----------
    raw : StartFit
        The trimmed fit before reweighting: its `params`, `scale` and `objective`.
    h : int
        The number of rows in the trimmed sum.
    """

    _title, _target = "Least Trimmed Squares Results", "fit of the majority"

    @classmethod
    def _read_request(
        cls,
        cov_type: CovType,
        cov_kwds: Mapping[str, Any] | None,
        interval: Interval,
        data: Observations,
    ) -> Request:
        if cov_type != "bootstrap":
            raise ValueError(
                f'cov_type must be "bootstrap" for LTS, not {cov_type!r}: formulas that take the '
                "kept rows as given are far too small. For clusters, pass groups in cov_kwds."
            )
        if isinstance(cov_kwds, Mapping | None):
            cov_kwds = {"n_boot": LTS_REPLICATES, **(cov_kwds or {})}
        return super()._read_request(cov_type, cov_kwds, interval, data)

    @property
    def raw(self) -> StartFit:
        return self._start()

    @property
    def h(self) -> int:
        return round(self._estimator.share * self.nobs)

    @cached_property
    def flagged(self) -> Bools:
        return np.abs(self._fit.start_resid) > REWEIGHTING_CUTOFF * self._fit.start_scale

    @cached_property
    def _influence(self) -> Influence | None:
        if self._fit.exact:
            return None
        return trimmed_influence(
            self.model._design, self.model.freq_weights, self.resid, ~self.flagged
        )

    def _entries(self) -> tuple[Entries, Entries]:
        trimmed = [("Rows in trimmed sum:", str(self.h)), ("Trimmed sum:", number(self.objective))]
        return [("Reweighted:", "yes" if self._estimator.reweight else "no")], trimmed


class MMResults(ResistantResults):
    """The results of :class:`~robustreg.MM`. It has the attributes of :class:`ResistantResults`, and these.

    Attributes
    ----------
    start : StartFit
        The high-breakdown start: its `params`, `scale` and `objective`.
    """

    _title, _target = "MM Regression Results", "fit of the majority"

    @property
    def start(self) -> StartFit:
        return self._start()

    @cached_property
    @np.errstate(all="ignore")
    def weights(self) -> Floats:
        return (
            1.0 * ~self.flagged
            if self._fit.exact
            else Tukey(TUKEY_95 * self.scale).room(self.resid) ** 2
        )

    @cached_property
    def _influence(self) -> Influence | None:
        if self._fit.exact:
            return None
        design, counts = self.model._design, self.model.freq_weights
        return mm_influence(design, counts, self.resid, self._fit.start_resid, self.scale)

    def _entries(self) -> tuple[Entries, Entries]:
        return [("Norm:", "Tukey's biweight"), ("Start:", self._estimator.start.upper())], []
