"""The fit on a Dask DataFrame: the in-memory solver and inference, on a reduced set of rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy

from robustreg._arguments import check_choice, check_flag, listed, warn
from robustreg._data.observations import Observations
from robustreg._data.rows import Rows, suggest_column
from robustreg._data.weights import Weights
from robustreg._solvers.huber.fit import HuberFit, fit_huber
from robustreg._solvers.huber.rules import Censored, Fixed
from robustreg._solvers.huber.solve import solve
from robustreg._solvers.linalg.design import Constant
from robustreg._solvers.linalg.reduction import Reduction
from robustreg._solvers.losses import scaled_huber_loss
from robustreg._solvers.order import mad, median
from robustreg._typing import Floats
from robustreg.base.results import RobustResultsWrapper
from robustreg.dask.partitions import Coding, learn_formula
from robustreg.dask.passes import Reduced, reduce_rows, sum_and_verify
from robustreg.dask.totals import Totals
from robustreg.exceptions import ConvergenceWarning, DataError, DegenerateFitWarning
from robustreg.inference.covariance import from_cluster_sums
from robustreg.inference.intervals import Uncertainty
from robustreg.inference.request import (
    Answer,
    Request,
    check_cov_keywords,
    checked_answer,
    cluster_request,
)
from robustreg.models.adaptive_huber.model import AdaptiveHuberRLM
from robustreg.models.adaptive_huber.results import (
    EXACT_FIT,
    NOT_CONVERGED,
    AdaptiveHuberResults,
    count_wild_rows,
)
from robustreg.multivariate.location import MeanInterval
from robustreg.norms import AdaptiveHuber
from robustreg.postestimation.prediction import ResidualQuantiles

DaskMethod = Literal["adaptive", "one-step"]
DaskCovType = Literal["HC0", "HC1", "HC2", "HC3", "cluster"]

MOST_ROUNDS = 4


def adaptive_huber(formula: str, data: Any, **unsupported: Any) -> "DaskAdaptiveHuber":
    """Adaptive Huber regression on data that need not fit in memory.

    The work runs on Dask's current scheduler: a ``distributed`` client if one exists.

    Parameters
    ----------
    formula : str
        As in memory. Levels and stateful transforms are learnt across all partitions. Code that
        looks at other rows, such as ``x - x.mean()``, is refused.
    data : dask.dataframe.DataFrame
        Each pass must give the same rows in the same order. Incomplete rows are dropped.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import robustreg as rr
    >>> from robustreg.dask import adaptive_huber
    >>> frame = dd.from_pandas(rr.datasets.load_boston(), npartitions=4)
    >>> round(adaptive_huber("crime ~ rooms + dist", frame).fit().tau, 4)
    55.8525
    """
    if unsupported:
        raise TypeError(
            f"The Dask model does not support {listed(unsupported)}. Filter the frame in place of "
            "subset; weights and other norms need the in-memory model."
        )
    return DaskAdaptiveHuber(formula, data, patsy.EvalEnvironment.capture(1).namespace)


class DaskAdaptiveHuber:
    """The model that :func:`adaptive_huber` returns. Building it learns the formula from the data."""

    def __init__(self, formula: str, data: Any, namespace: Mapping[str, Any]) -> None:
        if not isinstance(data, dd.DataFrame):
            raise TypeError(f"data must be a Dask DataFrame, not {type(data).__name__}")
        self.formula, self._frame = formula, data
        self._coding = learn_formula(formula, data, namespace)
        self.exog_names = list(self._coding.state["column_names"])

    def fit(
        self,
        method: DaskMethod = "adaptive",
        cov_type: DaskCovType = "HC3",
        cov_kwds: Mapping[str, Any] | None = None,
        interval: MeanInterval = "skew",
        use_t: bool = True,
    ) -> AdaptiveHuberResults:
        """Fit the model, usually in three passes over the data.

        The arguments are those of :meth:`robustreg.AdaptiveHuberRLM.fit`, within the choices shown,
        and `groups` must name one or two columns. The result is one whose data have been removed.
        """
        for name, value, choices in [
            ("With Dask, method", method, DaskMethod),
            ("With Dask, cov_type", cov_type, DaskCovType),
            ("With Dask, interval", interval, MeanInterval),
        ]:
            check_choice(name, value, choices)
        options, use_t = dict(cov_kwds or {}), check_flag("use_t", use_t)
        check_cov_keywords(cov_type, options)
        groups = self._read_groups(options.pop("groups", None)) if cov_type == "cluster" else []
        coding = self._coding
        frame = self._frame[list(dict.fromkeys([*coding.columns, *groups]))]

        def solve_reduced(previous: Any) -> tuple[Reduced, AdaptiveHuberResults]:
            reduced = reduce_rows(frame, coding, groups, previous)
            return reduced, _fit_reduced(coding, reduced.reduction, method, interval, use_t)

        reduced, results = solve_reduced(None)
        for _ in range(MOST_ROUNDS):
            if reduced.reduction.n_bulk:
                reduced, results = solve_reduced(results)
            null_centre = _null_centre(results, reduced.sample[:, 0])
            totals, null_sums, is_proved = sum_and_verify(
                frame, coding, reduced, results, cov_type, groups, null_centre
            )
            if is_proved:
                break
        results._fit = results._fit._replace(converged=results.converged and is_proved)
        results.converged = results._fit.converged
        if not results.converged:
            warn(NOT_CONVERGED, ConvergenceWarning)
        if results._fit.exact:
            warn(EXACT_FIT, DegenerateFitWarning)
        results._request, results._answer = _inference(results, totals, cov_type, options)
        _set_statistics(results, reduced, null_sums)
        results.remove_data()
        return RobustResultsWrapper(results)

    def _read_groups(self, groups: Any) -> list[str]:
        names = list(groups) if isinstance(groups, list | tuple) else [groups]
        if not 0 < len(names) <= 2 or not all(isinstance(name, str) for name in names):
            raise ValueError('With Dask, cov_kwds={"groups": ...} must name one or two columns')
        for name in names:
            if name not in self._frame.columns:
                hint = suggest_column(name, self._frame.columns)
                raise DataError(f"groups={name!r} is not a column of the data. {hint}")
        return names


def _fit_reduced(
    coding: Coding, reduction: Reduction, method: DaskMethod, interval: MeanInterval, use_t: bool
) -> AdaptiveHuberResults:
    rows, counts = reduction.weighted_rows(coding.centre)
    if round(counts.sum()) != coding.n_rows:
        raise DataError(
            "The frame gave other rows on a later pass; persist it, or write it to files"
        )
    terms = coding.terms
    names = coding.response.name(), list(terms.info.column_names)
    index = Rows(len(rows), pd.RangeIndex(len(rows)))
    data = Observations(
        rows[:, -1], rows[:, :-1], index, Weights(None, counts), *names, coding.n_missing, 0, terms
    )
    model = AdaptiveHuberRLM(data, None)
    design = model._design
    fit = fit_huber(design, model.endog, Censored(design.n_slopes), method == "adaptive")
    results = AdaptiveHuberResults(
        model, fit, method, AdaptiveHuber(), Request("HC3"), interval, use_t
    )
    results.nobs = float(coding.n_rows)
    return results


@np.errstate(all="ignore")
def _null_centre(results: AdaptiveHuberResults, responses: Floats) -> float:
    """The constant fit of the robust R-squared, from the sample; the last pass corrects its loss."""
    if not results.k_constant:
        return 0.0
    if not results.tau:
        return float(median(responses))
    return float(solve(Constant(None, len(responses)), responses, Fixed(results.tau)).params)


def _inference(
    results: AdaptiveHuberResults, totals: Totals | None, cov_type: Any, options: Mapping[str, Any]
) -> tuple[Request, Answer]:
    whole, request = results._influence, Request(cov_type)
    if whole is None or totals is None:
        return request, Answer(Uncertainty.unknown(len(results.params)))
    cov = totals.cov
    if totals.cluster_sums is not None:
        cells = totals.cluster_sums
        ways = [cells.groupby(level=k).sum().to_numpy() for k in range(cells.index.nlevels)]
        request = cluster_request([len(way) for way in ways], **options)
        sums = ways if len(ways) == 1 else [*ways, cells.to_numpy()]
        cov = cov + from_cluster_sums(whole, sums, request.settings["use_correction"])
    allowance = whole.mix @ whole.bread @ totals.skew
    if whole.extra is not None:
        allowance = allowance + whole.extra_effect * totals.second_skew
    return request, checked_answer(request, replace(whole, allowance=allowance), cov, None, {})


@np.errstate(all="ignore")
def _set_statistics(results: AdaptiveHuberResults, reduced: Reduced, null_sums: Floats) -> None:
    """Those that need more than the moments which the stand-in rows share with the real ones."""
    fit: HuberFit = results._fit
    counts = results.model.freq_weights
    loss = counts @ scaled_huber_loss(fit.resid, fit.tau, fit.tau)
    newton_gain = fit.tau * null_sums[1] ** 2 / (2 * null_sums[2]) if results.k_constant else 0.0
    results.rsquared = float(1 - loss / (null_sums[0] - newton_gain))
    resid = reduced.sample[:, 1] if reduced.reduction.n_bulk else results.resid
    quantiles = ResidualQuantiles(resid * np.sqrt(results.nobs / results.df_resid), None)
    results._notable_quantiles, results._spread_test = quantiles.notable(), (np.nan, np.nan)
    is_real = np.arange(len(fit.resid)) < len(reduced.reduction.rows)
    spread = np.where(is_real, mad(resid), np.inf)
    results._wild_rows = count_wild_rows(
        np.abs(results.resid - median(resid)), spread, counts, counts
    )
