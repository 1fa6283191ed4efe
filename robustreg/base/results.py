"""What every result shares: estimates, tests and intervals that agree with one another."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np
from statsmodels.base import wrapper
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults

from robustreg._arguments import check_flag
from robustreg._solvers.linalg.design import Columns
from robustreg._typing import Bools, Floats
from robustreg.base.linear_results import LinearResults, LinearResultsWrapper
from robustreg.base.model import RobustModel
from robustreg.inference.influence import Influence
from robustreg.inference.intervals import Interval, Intervals, Uncertainty
from robustreg.inference.request import Answer, CovType, Request, answer, read_request
from robustreg.postestimation import hypotheses
from robustreg.postestimation.diagnostics import RobustInfluence
from robustreg.postestimation.prediction import PredictionResults, ResidualQuantiles
from robustreg.report.summary import Description, summarise, summarise2
from robustreg.report.tables import Summary, Summary2

# A row further than this from a resistant fit is flagged.
FLAG_IN_SCALES = 2.5


class RowView(NamedTuple):
    """The rows as a diagnostic plot shows them."""

    resid: Floats
    threshold: float
    threshold_name: str
    marked: Bools
    marked_name: str
    weights: Floats

    @classmethod
    def in_scales(
        cls, resid: Floats, scale: float, marked: Bools, marked_name: str, weights: Floats
    ) -> "RowView":
        name = f"{FLAG_IN_SCALES} scales"
        return cls(resid, FLAG_IN_SCALES * scale, name, marked, marked_name, weights)


class RobustResults(LinearResults, LikelihoodModelResults):
    """The base of the results here. Covariances and diagnostics are computed on first use.

    Attributes
    ----------
    params, bse, tvalues, pvalues
        As in statsmodels. `pvalues` invert the interval in use; `bse` and `tvalues` are plain.
    resid, fittedvalues
        For each row used.
    nobs, df_model, df_resid : float
        Frequency weights count as rows.
    n_dropped : int
        Rows left out for missing values.
    scale, mse_resid : float
        A robust standard deviation of the errors, as in statsmodels' RLM, and its square. For
        Huber's fits it is that of the clipped residuals.
    fvalue, f_pvalue : float
        The Wald test that all slopes are zero.
    cov_type, cov_kwds, interval, use_t
        The inference in force.
    replicates : array, DataFrame or None
        The bootstrap's coefficients, a row for each replicate.
    """

    _statistics: ClassVar[tuple[str, ...]] = (
        *LinearResults._statistics,
        "k_constant",
        "scale",
        "_constant",
        "_notable_quantiles",
    )
    _row_values: ClassVar[tuple[str, ...]] = (*LinearResults._row_values, "_influence")

    def __init__(
        self, model: RobustModel, params: Floats, request: Request, interval: Interval, use_t: bool
    ) -> None:
        self.model, self.params = model, params
        self._request, self.interval, self._use_t = request, interval, use_t

    # What a model's results supply.

    @cached_property
    def _influence(self) -> Influence | None:
        """None for an exact fit."""
        raise NotImplementedError

    def _refit(self, batch: Columns) -> tuple[Floats, Bools]:
        raise NotImplementedError

    def _row_view(self) -> RowView:
        raise NotImplementedError

    _read_request: ClassVar[Any] = staticmethod(read_request)

    def _describe(self) -> Description:
        raise NotImplementedError

    # Sizes and settings.

    @cached_property
    def k_constant(self) -> int:
        return self.model.k_constant

    @property
    def df_model(self) -> float:
        return float(len(self.params) - self.k_constant)

    @property
    def df_resid(self) -> float:
        return self.nobs - len(self.params)

    @property
    def df_resid_inference(self) -> float:
        return self._request.df or self.df_resid

    @property
    def cov_type(self) -> CovType:
        return self._request.cov_type

    @property
    def cov_kwds(self) -> dict[str, Any]:
        return dict(self._request.settings)

    @property
    def llf(self) -> NoReturn:
        raise AttributeError("A robust fit has no likelihood, and so no llf, aic or bic")

    @cached_property
    def scale(self) -> float:
        influence = self._influence
        return 0.0 if influence is None else float(np.sqrt(influence.variance) * influence.unit)

    @property
    def mse_resid(self) -> float:
        return self.scale * self.scale

    # Inference.

    @cached_property
    def _answer(self) -> Answer:
        if self._influence is None:
            return Answer(Uncertainty.unknown(len(self.params)))
        return answer(self._request, self._influence, self._refit)

    @cached_property
    def _constant(self) -> Floats | None:
        design = self.model._design
        return None if design.constant is None else design.user_params(design.constant)

    def _intervals(self, contrasts: Floats | None = None, use_t: bool | None = None) -> Intervals:
        df = self.df_resid_inference if (self.use_t if use_t is None else use_t) else np.inf
        contrasts = np.eye(len(self.params)) if contrasts is None else contrasts
        return self._answer.uncertainty.intervals(contrasts, self.params, self.interval, df)

    @cached_property
    def cov_params_default(self) -> Floats:
        return self._answer.uncertainty.cov_params()

    @property
    def normalized_cov_params(self) -> Floats:
        return self.cov_params_default / (self.mse_resid or np.nan)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Floats:
        """The covariance of the coefficients, with statsmodels' arguments."""
        if column is not None and np.asarray(column).dtype.kind == "U":
            column = np.vectorize(self.model.exog_names.index)(column)
        if scale is not None and cov_p is None:
            cov_p = self.normalized_cov_params * scale
        return super().cov_params(r_matrix, column, None, cov_p, other)

    @cached_property
    def bse(self) -> Floats:
        return self._answer.uncertainty.standard_errors(np.eye(len(self.params)))

    @property
    def tvalues(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.params / self.bse

    @property
    def pvalues(self) -> Floats:
        return self._intervals().pvalue()

    @property
    def replicates(self) -> Floats | None:
        uncertainty = self._answer.uncertainty
        if uncertainty.changes is None:
            return None
        return self.params + uncertainty.changes @ uncertainty.basis.T

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """The coefficients' intervals at level ``1 - alpha``, of the kind in `interval`."""
        return self._intervals().conf_int(alpha)

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses one at a time, with the intervals and p-values of the table.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            Such as ``"rooms = dist, dist = -1"``, a matrix R, or ``(R, q)``.
        cov_p : array_like, optional
            Another covariance of the coefficients.
        use_t : bool, optional
            Whether to use Student's distribution; by default as in the fit.
        """
        return hypotheses.t_test(self, r_matrix, cov_p, self.use_t if use_t is None else use_t)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly, with statsmodels' arguments. No allowance is made for skew."""
        use_f = self.use_t if use_f is None else use_f
        return hypotheses.wald_test(self, r_matrix, cov_p, invcov, use_f, df_constraints, scalar)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """A joint Wald test for each term of the formula, with statsmodels' arguments."""
        extra, combine = extra_constraints or (), combine_terms or ()
        return hypotheses.wald_test_terms(self, skip_single, extra, combine, scalar)

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> MultiCompResult:
        """Compare every two levels of a factor, with p-values adjusted by `method`."""
        return hypotheses.t_test_pairwise(self, term_name, method, alpha, factor_labels)

    @property
    def fvalue(self) -> float:
        return hypotheses.test_of_slopes(self)[0]

    @property
    def f_pvalue(self) -> float:
        return hypotheses.test_of_slopes(self)[1]

    def get_robustcov_results(
        self,
        cov_type: CovType = "HC1",
        use_t: bool | None = None,
        interval: Interval | None = None,
        **cov_kwds: Any,
    ) -> "RobustResultsWrapper":
        """The same estimates with another covariance. The keywords are those of ``cov_kwds``.

        `use_t` and `interval` stay as they are unless given.
        """
        self._require_data("get_robustcov_results")
        interval = self.interval if interval is None else interval
        request = self._read_request(cov_type, cov_kwds, interval, self.model._observations)
        other = self._copy()
        for name in ("_answer", "cov_params_default", "bse"):
            other.__dict__.pop(name, None)
        use_t = self.use_t if use_t is None else check_flag("use_t", use_t)
        RobustResults.__init__(other, self.model, self.params, request, interval, use_t)
        return RobustResultsWrapper(other)

    # Prediction and diagnostics.

    def get_prediction(
        self, exog: Any = None, transform: bool = True, row_labels: Any = None
    ) -> PredictionResults:
        """Predictions with intervals for the mean and for a new observation. Arguments as `predict`."""
        matrix, index = self._design_for(exog, transform)
        quantiles = self._notable_quantiles if self.resid is None else self._residual_quantiles()
        df = self.df_resid_inference if self.use_t else np.inf
        labels = index if row_labels is None else row_labels
        return PredictionResults(self._intervals(matrix), quantiles, self.scale, df, labels)

    def get_influence(self) -> RobustInfluence:
        """Leverage, studentised residuals and each row's influence on the coefficients."""
        self._require_data("get_influence")
        return RobustInfluence(self)

    @property
    def flagged_rows(self) -> Any:
        """The labels, or positions, of the rows that the fit clips, flags or filters out."""
        self._require_data("flagged_rows")
        return self.model._observations.rows.labels_where(self._row_view().marked)

    def _residual_quantiles(self) -> ResidualQuantiles:
        inflation = np.sqrt(self.nobs / self.df_resid)
        return ResidualQuantiles(self.resid * inflation, self.model._design.weights)

    @cached_property
    def _notable_quantiles(self) -> dict[float, list[float]]:
        return self._residual_quantiles().notable()

    # Tables.

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The table of the fit. It prints as text and has ``as_html()`` and ``as_latex()``."""
        return summarise(self, yname, xname, title, alpha)

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str = "%.4f",
    ) -> Summary2:
        """The same table in statsmodels' other layout, whose ``tables`` are DataFrames."""
        return summarise2(self, yname, xname, title, alpha, float_format)

    def _forget_rows(self) -> None:
        _ = self._answer
        super()._forget_rows()
        self._request = self._request._replace(groups=(), kernel=None, resampling=None)


class RobustResultsWrapper(LinearResultsWrapper):
    _wrap_methods: ClassVar[dict[str, str]] = {"cov_params": "cov", "conf_int": "columns"}


wrapper.populate_wrapper(RobustResultsWrapper, RobustResults)
