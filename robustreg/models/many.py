"""One design, many responses."""

import warnings
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from robustreg._arguments import check_choice
from robustreg._data.many import NanPolicy, Variables
from robustreg._progress import progress
from robustreg._solvers.huber.default import MeanFit, fit_mean, level_for
from robustreg._solvers.huber.fit import HuberFit, fit_huber
from robustreg._solvers.huber.rules import Censored, Mad
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.sums import quadratic_form
from robustreg._solvers.losses import HUBER_95
from robustreg._typing import Floats, Ints, State
from robustreg.exceptions import DataError, DegenerateFitWarning, InferenceWarning
from robustreg.inference.covariances.independent import Heteroskedastic
from robustreg.inference.freedom import row_freedom
from robustreg.inference.huber import huber_influence, mean_influence, with_second_step
from robustreg.inference.intervals import SkewIntervals
from robustreg.inference.thin import THIN_LEVERAGE
from robustreg.inference.uncertainty import NO_VARIANCE
from robustreg.models.adaptive_huber.model import AdaptiveHuberRLM
from robustreg.models.adaptive_huber.results import Method
from robustreg.multivariate.location import MeanInterval

Sandwich = Literal["HC0", "HC1", "HC2", "HC3"]
Table: TypeAlias = Floats | pd.DataFrame
Column: TypeAlias = np.ndarray | pd.Series

TABLES = ("params", "bse", "allowance", "df")
SCALARS = ("tau", "tau_intercept", "intercept_correction")


@dataclass(frozen=True)
class ManyResults:
    """The result of :func:`adaptive_huber_many`, with a row for each response. Frames give frames.

    Attributes
    ----------
    params, bse, tvalues, pvalues
        A column for each coefficient.
    allowance, df
        Each interval's stretch for skew, and its degrees of freedom.
    tau, tau_intercept, intercept_correction, nobs, converged
        As in a single fit; NaN where there is no second step.
    flagged
        True where a single fit would warn or fail: an exact fit, a MAD of zero, or missing values
        that leave too few rows.
    """

    params: Table
    bse: Table
    allowance: Table
    tau: Column
    tau_intercept: Column
    intercept_correction: Column
    nobs: Column
    converged: Column
    flagged: Column
    df: Table | None = None

    @property
    def tvalues(self) -> Table:
        return self.params / self.bse

    @property
    def pvalues(self) -> Table:
        return self._like_params(self._intervals().pvalue())

    def conf_int(self, alpha: float = 0.05) -> tuple[Table, Table]:
        """The intervals' lower ends and upper ends, each shaped as `params`."""
        bounds = self._intervals().conf_int(alpha)
        return self._like_params(bounds[..., 0]), self._like_params(bounds[..., 1])

    def _intervals(self) -> SkewIntervals:
        df = (
            np.asarray(self.nobs)[:, None] - self.params.shape[1]
            if self.df is None
            else np.asarray(self.df)
        )
        return SkewIntervals(
            effect=np.asarray(self.params),
            se=np.asarray(self.bse),
            allowance=np.asarray(self.allowance),
            df=df,
        )

    def _like_params(self, values: Floats) -> Table:
        if isinstance(self.params, pd.DataFrame):
            return pd.DataFrame(values, self.params.index, self.params.columns)
        return values


def adaptive_huber_many(
    Y: ArrayLike,
    exog: ArrayLike,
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
    [20.6139, -1.86, -1.4074]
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
    design, size = model.design, variables.shape[0]
    found: State = {name: np.full((size, design.rank), np.nan) for name in TABLES}
    found |= {name: np.full(size, np.nan) for name in SCALARS}
    found |= {name: np.zeros(size, dtype=bool) for name in ("converged", "flagged")}
    found["nobs"] = nobs = np.zeros(size, dtype=int)
    freedom = row_freedom(design, None, design.leverages()) if interval == "skew" else None
    own_df = np.inf if freedom is None else freedom.each(np.eye(design.rank))
    found["df"][:] = np.clip(own_df, 1, design.df_resid)

    def record(at: Ints, values: State) -> None:
        for name, value in values.items():
            found[name][at] = value

    with progress("responses", size) as bar:
        for at, block in variables.blocks(design.rank**2):
            positions = np.arange(size)[at]
            nobs[at] = len(block) - np.count_nonzero(np.isnan(block), axis=0)
            complete = nobs[at] == len(block)
            alone = ~complete & variables.omit
            if complete.any():
                responses = block if complete.all() else block.T[complete].T
                together = _fit_together(design, responses, method, cov_type)
                record(positions[complete], together)
                alone[complete] = ~together["converged"]
            for j, y in zip(positions[alone], block.T[alone], strict=True):
                record(j, _fit_alone(model.exog, y, method, cov_type, interval))
            bar.update(len(positions))
    reason = "the fit is exact, has a MAD of zero or has too few rows; see flagged"
    variables.warn_flagged(found["flagged"], reason)
    found["flagged"] |= np.isnan(found["bse"]).any(axis=1)
    found["allowance"] *= interval == "skew"
    if variables.labels is not None or model.data.is_labelled:
        for name, values in found.items():
            is_table, labels = name in TABLES, variables.labels
            found[name] = (
                pd.DataFrame(values, labels, model.exog_names)
                if is_table
                else pd.Series(values, labels)
            )
    return ManyResults(**found)


@np.errstate(all="ignore")
def _fit_together(design: Columns, y: Floats, method: Method, cov_type: Sandwich) -> State:
    """Responses that need something which only a single fit handles come back as not converged."""
    fit: MeanFit | HuberFit
    if method == "adaptive":
        fit = fit_mean(design, y, None, level_for(y, None, None))
        is_plain = np.logical_and(fit.converged, np.logical_not(fit.exact))
        influence = mean_influence(
            design, None, fit.resid, fit.tau, fit.rows, fit.pulled, fit.limits
        )
        found: State = {"intercept_correction": 0.0}
    else:
        rule = Mad(HUBER_95) if method == "two-step" else Censored(design.n_slopes)
        fit, found = fit_huber(design, y, rule, method == "two-step"), {}
        is_plain = np.logical_and(fit.converged, np.logical_not(fit.exact | fit.mad_was_zero))
        resid, tau = np.where(is_plain, fit.resid, 0.5), np.where(is_plain, fit.tau, 1)
        influence = huber_influence(design, None, resid, tau, method == "one-step")
        if fit.tau_intercept is not None and fit.correction is not None:
            found = {"tau_intercept": fit.tau_intercept, "intercept_correction": fit.correction}
            influence = with_second_step(influence, resid - fit.correction, fit.tau_intercept)
    basis = design.user_params(np.eye(design.rank))
    variances = np.vecdot(basis @ Heteroskedastic(name=cov_type).matrix(influence), basis)
    pooled = np.outer(influence.variance, quadratic_form(basis, design.gram))
    bse = np.sqrt(np.where(variances < NO_VARIANCE * pooled, np.nan, variances)).T * influence.unit
    is_plain &= (influence.leverage.max(axis=0) < THIN_LEVERAGE) & ~np.isinf(bse).any(axis=0)
    return found | {
        "params": design.user_params(fit.params).T,
        "bse": bse.T,
        "allowance": (basis @ influence.allowance * influence.unit).T,
        "tau": fit.tau,
        "converged": is_plain,
    }


def _fit_alone(
    exog: Floats, y: Floats, method: Method, cov_type: Sandwich, interval: MeanInterval
) -> State:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DegenerateFitWarning)
        warnings.simplefilter("ignore", InferenceWarning)
        try:
            fit = AdaptiveHuberRLM(y, exog, missing="drop").fit(method, cov_type, None, interval)
        except DataError:
            return {**dict.fromkeys(TABLES + SCALARS, np.nan), "flagged": True}
        intervals = fit.estimates().intervals()
    assert isinstance(intervals, SkewIntervals)
    return {
        **{name: np.array(getattr(fit, name), dtype=float) for name in ("params", "bse", *SCALARS)},
        "allowance": intervals.allowance,
        "df": intervals.df,
        "converged": fit.converged,
        "flagged": fit.exact or fit.mad_was_zero,
    }
