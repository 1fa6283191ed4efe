"""Huber regression with tau chosen from the data."""

from collections.abc import Mapping
from typing import Any

from robustreg._arguments import check_choice, check_flag, listed, warn
from robustreg._data.observations import Missing
from robustreg._solvers.huber import fit_huber
from robustreg.exceptions import ConvergenceWarning, DegenerateFitWarning
from robustreg.inference.intervals import Interval
from robustreg.inference.request import CovType, read_request
from robustreg.norms import NORMS, AdaptiveHuber, HuberNorm, MADHuber
from robustreg.regression.adaptive_huber_results import (
    EXACT_FIT,
    MAD_WAS_ZERO,
    NOT_CONVERGED,
    AdaptiveHuberResults,
    Method,
)
from robustreg.regression.model import RobustModel
from robustreg.regression.results import RobustResultsWrapper

_DEFAULT_NORMS = {"adaptive": AdaptiveHuber(), "one-step": AdaptiveHuber(), "two-step": MADHuber()}


class AdaptiveHuberRLM(RobustModel):
    """Regression for the mean under heavy-tailed or skewed errors.

    Residuals are clipped at a threshold, tau, that is solved for together with the coefficients.

    Parameters
    ----------
    endog : array_like
        The response.
    exog : array_like
        The design, with its own constant column, as ``statsmodels.api.add_constant`` makes it.
    M : norm, optional
        One of :mod:`robustreg.norms`. It replaces the method's rule for the slopes' tau.
    weights : array_like, optional
        Sampling weights. Their overall scale does not matter, and a zero drops the row.
    freq_weights : array_like, optional
        Whole numbers: how many times each row occurs.
    missing : {"none", "drop", "raise"}
        Incomplete rows are an error unless this is "drop".

    See Also
    --------
    robustreg.formula.api.adaptive_huber : The same model from a formula.

    Examples
    --------
    >>> import robustreg as rr
    >>> import statsmodels.api as sm
    >>> boston = rr.datasets.load_boston()
    >>> exog = sm.add_constant(boston[["rooms", "dist"]])
    >>> fit = rr.AdaptiveHuberRLM(boston["crime"], exog).fit()
    >>> fit.params[["rooms", "dist"]].round(4).tolist(), round(fit.tau, 4)
    ([-1.8877, -1.3783], 55.8525)
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        M: HuberNorm | None = None,
        weights: Any = None,
        freq_weights: Any = None,
        missing: Missing = "none",
    ) -> None:
        if M is not None and type(M) not in NORMS.values():
            raise TypeError(
                f"M must be an instance of one of robustreg.norms ({listed(NORMS)}), not {M!r}. "
                "statsmodels' HuberT(t) corresponds to MADHuber(c=t)."
            )
        self.M = M
        super().__init__(endog, exog, weights, freq_weights, missing)

    def fit(
        self,
        method: Method = "adaptive",
        cov_type: CovType = "HC3",
        cov_kwds: Mapping[str, Any] | None = None,
        interval: Interval = "skew",
        use_t: bool = True,
    ) -> AdaptiveHuberResults:
        """Fit the model.

        Parameters
        ----------
        method : {"adaptive", "one-step", "two-step"}
            "adaptive" takes tau from the censored equation, then re-estimates the intercept with
            a tau of its own; "one-step" stops before that. Both estimate the conditional mean.
            "two-step" takes tau as 1.345 times the residuals' MAD and re-estimates the intercept.
            It is far more precise under skewed errors that are independent of the covariates, and
            biased for the mean when their spread varies with them.
        cov_type : {"HC0", "HC1", "HC2", "HC3", "nonrobust", "cluster", "HAC", "bootstrap"}
            The covariance of the coefficients.
        cov_kwds : dict, optional
            For "cluster": `groups` (one or two column names, Series or arrays), `use_correction`
            and `df_correction`. For "HAC": `maxlags`, `kernel` and `use_correction`. For
            "bootstrap": `scheme` ("pairs", "multiplier", "cluster" or "block"), `n_boot` (1000),
            `rng` (0), `n_jobs` (1), `groups` and `block_length`.
        interval : {"skew", "wald", "percentile"}
            "skew" stretches the Wald interval towards a clipped tail. "percentile" needs the
            bootstrap. P-values follow the choice.
        use_t : bool
            Whether to use Student's distribution and not the normal.

        Returns
        -------
        AdaptiveHuberResults

        Warns
        -----
        DegenerateFitWarning
            If the fit is exact, or the MAD is zero.
        ConvergenceWarning
            If the equations were not solved. Then ``converged`` is False.
        """
        check_choice("method", method, Method)
        use_t = check_flag("use_t", use_t)
        request = read_request(cov_type, cov_kwds, interval, self._observations)
        norm, design = self.M or _DEFAULT_NORMS[method], self._design
        rule = norm._rule(design, self.endog, self.freq_weights)
        fit = fit_huber(design, self.endog, rule, second_step=method != "one-step")
        if not fit.converged:
            warn(NOT_CONVERGED, ConvergenceWarning)
        if fit.mad_was_zero:
            warn(MAD_WAS_ZERO, DegenerateFitWarning)
        if fit.exact:
            warn(EXACT_FIT, DegenerateFitWarning)
        results = AdaptiveHuberResults(self, fit, method, norm, request, interval, use_t)
        return RobustResultsWrapper(results)
