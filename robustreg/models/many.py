"""One design, many responses."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from robustreg._arguments import check_choice
from robustreg._data.many import NanPolicy, Variables
from robustreg._progress import progress
from robustreg._solvers.huber.fit import fit_huber_batch
from robustreg._solvers.huber.rules import Censored, Mad
from robustreg._solvers.linalg.design import Columns
from robustreg._typing import Bools, Floats
from robustreg.exceptions import DataError, DegenerateFitWarning
from robustreg.inference.covariance import heteroskedastic
from robustreg.inference.influence import THIN_LEVERAGE, add_second_step, huber_influence
from robustreg.inference.intervals import SkewIntervals
from robustreg.models.adaptive_huber.model import AdaptiveHuberRLM
from robustreg.models.adaptive_huber.results import Method
from robustreg.multivariate.location import MeanInterval
from robustreg.norms import MADHuber

Sandwich = Literal["HC0", "HC1", "HC2", "HC3"]


@dataclass(frozen=True)
class ManyResults:
    """The result of :func:`adaptive_huber_many`, with a row for each response. Frames give frames.

    Attributes
    ----------
    params, bse, tvalues, pvalues
        A column for each coefficient.
    tau, tau_intercept, intercept_correction, nobs, converged
        As in a single fit; NaN where there is no second step.
    flagged
        True where a single fit would warn or fail: an exact fit, a MAD of zero, or missing values
        that leave too few rows.
    """

    params: Any
    bse: Any
    allowance: Any
    tau: Any
    tau_intercept: Any
    intercept_correction: Any
    nobs: Any
    converged: Any
    flagged: Any

    @property
    def tvalues(self) -> Any:
        return self.params / self.bse

    @property
    def pvalues(self) -> Any:
        return self._like_params(self._intervals().pvalue())

    def conf_int(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """The intervals' lower ends and upper ends, each shaped as `params`."""
        bounds = self._intervals().conf_int(alpha)
        return self._like_params(bounds[..., 0]), self._like_params(bounds[..., 1])

    def _intervals(self) -> SkewIntervals:
        df = np.asarray(self.nobs)[:, None] - self.params.shape[1]
        return SkewIntervals(
            np.asarray(self.params), np.asarray(self.bse), np.asarray(self.allowance), df
        )

    def _like_params(self, values: Floats) -> Any:
        is_frame = isinstance(self.params, pd.DataFrame)
        return pd.DataFrame(values, self.params.index, self.params.columns) if is_frame else values


def adaptive_huber_many(
    Y: Any,
    exog: Any,
    method: Method = "adaptive",
    cov_type: Sandwich = "HC3",
    interval: MeanInterval = "skew",
    *,
    nan_policy: NanPolicy = "propagate",
) -> ManyResults:
    """Fit :class:`AdaptiveHuberRLM` to each column of `Y`, each with its own tau, in batches.

    Parameters
    ----------
    Y : array_like or DataFrame
        A column for each response.
    exog : array_like or DataFrame
        The design, with its own constant and no missing values.
    method, cov_type, interval
        As in :meth:`AdaptiveHuberRLM.fit`, with the covariances "HC0" to "HC3".
    nan_policy : {"propagate", "omit", "raise"}
        With "omit", a response with missing values is fitted on its other rows, on its own.

    Returns
    -------
    ManyResults

    Examples
    --------
    >>> import robustreg as rr
    >>> boston = rr.datasets.load_boston().assign(const=1)
    >>> fits = rr.adaptive_huber_many(boston[["crime", "tax"]], boston[["const", "rooms", "dist"]])
    >>> fits.params.loc["crime"].round(4).tolist()
    [20.6778, -1.8877, -1.3783]
    """
    check_choice("method", method, Method)
    check_choice("cov_type", cov_type, Sandwich)
    check_choice("interval", interval, MeanInterval)
    variables = Variables.read(Y, "Y", 0, nan_policy)
    if len(variables.shape) != 1:
        raise DataError(f"Y must have a column for each response, but has shape {np.shape(Y)}")
    model = AdaptiveHuberRLM(
        pd.Series(0.0, Y.index) if isinstance(Y, pd.DataFrame) else np.zeros(len(variables.values)),
        exog,
    )
    design, size = model._design, variables.shape[0]
    tables = np.full((3, size, len(design.gram)), np.nan)  # params, bse, allowance
    scalars = np.full((3, size), np.nan)  # tau, tau_intercept, intercept_correction
    nobs, flags = np.zeros(size, dtype=int), np.zeros((2, size), dtype=bool)  # converged, flagged
    with progress("responses", size) as bar:
        for at, block in variables.blocks(len(design.gram) ** 2):
            positions = np.arange(size)[at]
            nobs[at] = len(block) - np.count_nonzero(np.isnan(block), axis=0)
            complete = nobs[at] == len(block)
            alone = ~complete & variables.omit
            if complete.any():
                done, responses = (
                    positions[complete],
                    block if complete.all() else block.T[complete].T,
                )
                *found, is_plain = _fit_together(design, responses, method, cov_type)
                tables[:, done], scalars[:, done], flags[0, done] = *found, True
                alone[complete] = ~is_plain
            for j, y in zip(positions[alone], block.T[alone], strict=True):
                tables[:, j], scalars[:, j], flags[:, j] = _fit_alone(
                    model.exog, y, method, cov_type
                )
            bar.update(len(positions))
    variables.warn_flagged(
        flags[1], "the fit is exact, has a MAD of zero or has too few rows; see flagged"
    )
    flags[1] |= np.isnan(scalars[0])
    tables[2] *= interval == "skew"
    columns = [*scalars, nobs, *flags]
    if variables.labels is None and not model.data.is_labelled:
        return ManyResults(*tables, *columns)
    frames = [pd.DataFrame(table, variables.labels, model.exog_names) for table in tables]
    return ManyResults(*frames, *(pd.Series(column, variables.labels) for column in columns))


@np.errstate(all="ignore")
def _fit_together(
    design: Columns, y: Floats, method: Method, cov_type: Sandwich
) -> tuple[Any, Any, Bools]:
    """The tables and scalars, and which responses need nothing that only a single fit handles."""
    rule = Mad(MADHuber().c) if method == "two-step" else Censored(design.n_slopes)
    fit = fit_huber_batch(design, y, rule, method != "one-step")
    is_plain = np.asarray(fit.converged) & ~np.asarray(fit.exact | fit.mad_was_zero)
    resid, tau = fit.resid, np.where(is_plain, fit.tau, 1)
    resid[:, ~is_plain] = 0.5
    influence = huber_influence(design, None, resid, tau, method != "two-step")
    second: Any = np.full((2, len(tau)), np.nan)
    if fit.correction is not None:
        second = fit.tau_intercept, fit.correction
        add_second_step(influence, resid - fit.correction, fit.tau_intercept)
    cov, basis = (
        heteroskedastic(influence, int(cov_type[-1])),
        design.user_params(np.eye(len(design.gram))),
    )
    bse = np.sqrt(np.vecdot(basis @ cov, basis)) * influence.unit[:, None]
    allowance = (basis @ influence.allowance * influence.unit).T
    is_plain &= (
        (influence.leverage.max(axis=0) < THIN_LEVERAGE)
        & (bse > 0).all(axis=1)
        & (bse < np.inf).all(axis=1)
    )
    return [fit.params.T, bse, allowance], [fit.tau, *second], is_plain


def _fit_alone(exog: Floats, y: Floats, method: Method, cov_type: Sandwich) -> tuple[Any, Any, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DegenerateFitWarning)
            fit: Any = AdaptiveHuberRLM(y, exog, missing="drop").fit(method, cov_type)
    except DataError:
        return np.nan, np.nan, (False, True)
    scalars = np.array([fit.tau, fit.tau_intercept, fit.intercept_correction], dtype=float)
    flags = fit.converged, fit._fit.exact or fit._fit.mad_was_zero
    return [fit.params, fit.bse, fit._intervals().allowance], scalars, flags
