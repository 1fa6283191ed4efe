"""The results of a fit after the covariate filter."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from robustreg._typing import Bools, Floats
from robustreg.base.model import RobustModel
from robustreg.base.results import RobustResults, RobustResultsWrapper, RowView
from robustreg.inference.intervals import Interval, Uncertainty
from robustreg.inference.request import Answer, CovType
from robustreg.multivariate.filtering import budget_note
from robustreg.postestimation.diagnostics import RobustInfluence
from robustreg.postestimation.prediction import ResidualQuantiles
from robustreg.report.summary import Description

NO_ERRORS = (
    "No sound standard error is known after post-processing, so there is none. Fit without it for "
    "tests and intervals."
)


class Filtering(NamedTuple):
    """`counts` says how many copies of each row were kept, and `exhausted_at` is a budget that ran out."""

    estimator: str
    params: Floats
    counts: Floats
    n_filtered: int
    exhausted_at: float | None
    postprocess: bool


class FilteredResults(RobustResults):
    """The results of :class:`~robustreg.FilteredRLM`.

    It has the attributes of :class:`~robustreg.base.results.RobustResults`, and these. `nobs`
    counts the rows kept; `resid` and `fittedvalues` cover every row.

    Attributes
    ----------
    kept
        True for each row in the final fit.
    flagged, flagged_rows, n_flagged
        The rows left out of it: as a mask, as labels or positions, and as a count.
    n_filtered : int
        How many the filter dropped, before any were readmitted.
    estimate : results
        The estimator's own results on the kept rows, with its `tau`, `weights` and so on.
    converged : bool
    """

    _statistics = (*RobustResults._statistics, "n_flagged")
    _row_values = (*RobustResults._row_values, "kept", "flagged")

    def __init__(self, model: RobustModel, inner: Any, filtering: Filtering) -> None:
        super().__init__(model, filtering.params, inner._request, inner.interval, inner.use_t)
        self._inner, self._filtering = inner, filtering
        self.nobs, self.converged, self.n_filtered = (
            inner.nobs,
            inner.converged,
            filtering.n_filtered,
        )

    @property
    def estimate(self) -> Any:
        return RobustResultsWrapper(self._inner)

    @cached_property
    def kept(self) -> Bools:
        return self._filtering.counts > 0

    @cached_property
    def flagged(self) -> Bools:
        return ~self.kept

    @cached_property
    def n_flagged(self) -> int:
        return round(self.model.nobs - self.nobs)

    @cached_property
    def scale(self) -> float:
        return self._inner.scale

    @cached_property
    def _answer(self) -> Answer:
        if self._filtering.postprocess:
            return Answer(Uncertainty.unknown(len(self.params)))
        return self._inner._answer

    def get_robustcov_results(
        self,
        cov_type: CovType = "HC1",
        use_t: bool | None = None,
        interval: Interval | None = None,
        **cov_kwds: Any,
    ) -> RobustResultsWrapper:
        """The same estimates with another covariance. The keywords are those of ``cov_kwds``."""
        if self._filtering.postprocess:
            raise ValueError(NO_ERRORS)
        inner = self._inner.get_robustcov_results(cov_type, use_t, interval, **cov_kwds)._results
        return RobustResultsWrapper(FilteredResults(self.model, inner, self._filtering))

    def get_influence(self) -> RobustInfluence:
        """The influence measures of the rows kept."""
        return self._inner.get_influence()

    def _residual_quantiles(self) -> ResidualQuantiles:
        own = self._inner._residual_quantiles()
        return ResidualQuantiles(
            own.resid + (self.resid[self.kept] - self._inner.resid), own.weights
        )

    def _row_view(self) -> RowView:
        weights = np.zeros(len(self.resid))
        weights[self.kept] = self._inner.weights
        return RowView.in_scales(self.resid, self.scale, self.flagged, "dropped", weights)

    def _forget_rows(self) -> None:
        super()._forget_rows()
        self._inner = self._inner._copy()
        self._inner.remove_data()
        nothing: Any = None
        self._filtering = self._filtering._replace(counts=nothing)

    def _describe(self) -> Description:
        own, filtering = self._inner._describe(), self._filtering
        settings = [
            ("Estimator:", filtering.estimator),
            *(e for e in own.settings if e[0] != "Method:"),
        ]
        settings += [("Post-processed:", "yes")] * filtering.postprocess
        findings = [
            ("Rows filtered out:", str(self.n_filtered)),
            ("Rows readmitted:", str(self.n_filtered - self.n_flagged)),
            *own.findings,
        ]
        notes = [NO_ERRORS] * filtering.postprocess + own.notes
        if filtering.exhausted_at is not None:
            notes.insert(0, budget_note(filtering.exhausted_at))
        return Description("Filtered Robust Regression Results", settings, findings, notes)
