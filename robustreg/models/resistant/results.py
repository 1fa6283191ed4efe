"""The results of LAD, LTS and MM, and what their summaries say."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from robustreg._arguments import warn
from robustreg._data.observations import Observations
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.sums import weigh
from robustreg._solvers.losses import TUKEY_95, Tukey
from robustreg._solvers.resistant.fit import REWEIGHTING_CUTOFF, Lad, Lts, Mm, Resistant
from robustreg._typing import Bools, Floats, Options, Picked, State
from robustreg.base.linear_results import RowData, per_row, statistic
from robustreg.base.model_data import Labelled
from robustreg.base.results import RobustResults
from robustreg.exceptions import InferenceWarning
from robustreg.inference.covariances.base import Entries, Inference
from robustreg.inference.influence import Influence
from robustreg.inference.intervals import Interval
from robustreg.inference.resistant import lad_influence, mm_influence, trimmed_influence
from robustreg.inference.uncertainty import Uncertainty
from robustreg.postestimation.diagnostics import FLAG_IN_SCALES, RowView
from robustreg.report.summary import Description, number

NOT_SETTLED = "The search ran out of steps before it settled, so do not rely on these estimates."
EXACT_FIT = (
    "More than half the rows lie exactly on the fit, so the scale is 0 and standard errors are "
    "NaN. If the response has many ties, such as zeros, this estimator does not suit it."
)
TIED_NOTE = (
    "Many residuals are exactly zero, as with a discrete response, so the errors have no density "
    'at the median and standard errors are NaN. Use cov_type="bootstrap", or model the mean.'
)
MANY_FLAGGED = 0.1
LTS_REPLICATES = 200


class StartFit(NamedTuple):
    """The high-breakdown fit that another refines, and the value that its search reached."""

    params: Labelled
    scale: float
    objective: float


@dataclass(frozen=True, kw_only=True)
class ResistantRows(RowData):
    start_resid: Floats


@dataclass(kw_only=True, eq=False, repr=False)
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

    rows: ResistantRows | None
    settings: State
    robust_scale: float
    objective: float
    start_params: Floats
    start_scale: float
    converged: bool
    exact: bool

    _title: ClassVar[str]
    _target: ClassVar[str]
    # The solver's estimator, whose arguments are `settings`.
    _estimator: ClassVar[type[Resistant]]

    @classmethod
    def read_inference(
        cls,
        data: Observations,
        cov_type: str,
        cov_kwds: Options | None,
        interval: Interval,
        use_t: bool,
    ) -> Inference:
        if interval == "skew":
            raise ValueError('interval must be "wald" or "percentile": only a mean needs "skew"')
        return Inference.read(data, cov_type, cov_kwds, interval, use_t)

    @statistic
    def scale(self) -> float:
        return self.robust_scale

    @per_row
    def flagged(self, rows: ResistantRows) -> Bools:
        return np.abs(rows.resid) > FLAG_IN_SCALES * self.scale

    @statistic
    def n_flagged(self) -> int:
        return int(weigh(self.flagged, self.model.freq_weights).sum())

    @per_row
    def weights(self, rows: ResistantRows) -> Floats:
        return 1.0 * ~self.flagged

    def row_view(self) -> RowView:
        return RowView.in_scales(
            resid=self.resid,
            scale=self.scale,
            marked=self.flagged,
            marked_name="flagged",
            weights=self.weights,
        )

    def refit(self, batch: Columns) -> tuple[Floats, Bools]:
        def refit(design: Columns, rows: Picked) -> tuple[Floats, bool]:
            fit = self._estimator(**self.settings).fit(design, self.resid[rows], is_replicate=True)
            return fit.params, fit.converged

        return batch.refit_each(refit)

    def _entries(self) -> tuple[Entries, Entries]:
        raise NotImplementedError

    def describe(self) -> Description:
        settings, findings = self._entries()
        findings = [
            ("Scale:", number(self.scale)),
            *findings,
            ("Rows flagged:", str(self.n_flagged)),
        ]
        notes = [NOT_SETTLED] * (not self.converged) + [EXACT_FIT] * self.exact
        notes += [TIED_NOTE] * self.uncertainty.remarks.get("tied", 0)
        if self.n_flagged > MANY_FLAGGED * self.nobs and not self.exact:
            notes.append(
                f"{self.n_flagged / self.nobs:.0%} of the rows are flagged; see flagged_rows. If "
                "they are a real tail and not errors, this fit is not the mean: use adaptive_huber."
            )
        return Description(
            title=self._title,
            settings=[("Estimates:", self._target), *settings],
            findings=findings,
            notes=notes,
        )

    def _start(self) -> StartFit:
        params = self.model.data.attach_columns(self.start_params)
        return StartFit(params=params, scale=self.start_scale, objective=self.objective)


class LADResults(ResistantResults):
    """The results of :class:`~robustreg.LAD`. See :class:`ResistantResults`."""

    _title, _target = "Least Absolute Deviations Results", "conditional median"
    _estimator = Lad

    @per_row
    def weights(self, rows: ResistantRows) -> Floats:
        sizes = np.abs(self.resid)
        return np.divide(self.scale, sizes, out=np.ones(len(sizes)), where=sizes > self.scale)

    @cached_property
    def influence(self) -> Influence | None:
        if self.exact:
            return None
        return lad_influence(self.model.design, self.model.freq_weights, self.resid, self.scale)

    @statistic
    def uncertainty(self) -> Uncertainty:
        tied = weigh(self.resid == 0, self.model.freq_weights).sum() - len(self.params)
        if self.exact or self.cov_type == "bootstrap" or tied <= np.sqrt(self.nobs):
            return super().uncertainty
        warn(TIED_NOTE, InferenceWarning)
        return Uncertainty.unknown(len(self.params), tied=1)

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
    _estimator = Lts

    @classmethod
    def read_inference(
        cls,
        data: Observations,
        cov_type: str,
        cov_kwds: Options | None,
        interval: Interval,
        use_t: bool,
    ) -> Inference:
        if cov_type != "bootstrap":
            raise ValueError(
                f'cov_type must be "bootstrap" for LTS, not {cov_type!r}: formulas that take the '
                "kept rows as given are far too small. For clusters, pass groups in cov_kwds."
            )
        if isinstance(cov_kwds, Mapping | None):
            cov_kwds = {"n_boot": LTS_REPLICATES, **(cov_kwds or {})}
        return super().read_inference(data, cov_type, cov_kwds, interval, use_t)

    @property
    def raw(self) -> StartFit:
        return self._start()

    @property
    def h(self) -> int:
        return round(self.settings["share"] * self.nobs)

    @per_row
    def flagged(self, rows: ResistantRows) -> Bools:
        return np.abs(rows.start_resid) > REWEIGHTING_CUTOFF * self.start_scale

    @cached_property
    def influence(self) -> Influence | None:
        if self.exact:
            return None
        return trimmed_influence(
            self.model.design, self.model.freq_weights, self.resid, ~self.flagged
        )

    def _entries(self) -> tuple[Entries, Entries]:
        trimmed = [("Rows in trimmed sum:", str(self.h)), ("Trimmed sum:", number(self.objective))]
        return [("Reweighted:", "yes" if self.settings["reweight"] else "no")], trimmed


class MMResults(ResistantResults):
    """The results of :class:`~robustreg.MM`. It has the attributes of :class:`ResistantResults`, and these.

    Attributes
    ----------
    start : StartFit
        The high-breakdown start: its `params`, `scale` and `objective`.
    """

    _title, _target = "MM Regression Results", "fit of the majority"
    _estimator = Mm

    @property
    def start(self) -> StartFit:
        return self._start()

    @per_row
    @np.errstate(all="ignore")
    def weights(self, rows: ResistantRows) -> Floats:
        return (
            1.0 * ~self.flagged
            if self.exact
            else Tukey(TUKEY_95 * self.scale).room(self.resid) ** 2
        )

    @cached_property
    def influence(self) -> Influence | None:
        if self.exact or self.rows is None:
            return None
        design, counts = self.model.design, self.model.freq_weights
        return mm_influence(design, counts, self.resid, self.rows.start_resid, self.scale)

    def _entries(self) -> tuple[Entries, Entries]:
        return [("Norm:", "Tukey's biweight"), ("Start:", self.settings["start"].upper())], []
