"""Means of heavy-tailed samples."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from robustreg._arguments import check_choice, check_positive, warn
from robustreg._data.arrays import as_vector, require_finite
from robustreg._solvers.censored import censored_root
from robustreg._solvers.design import Constant
from robustreg._solvers.order import median
from robustreg._solvers.pairwise import pairwise_tau
from robustreg._solvers.rules import Censored, Fixed
from robustreg._solvers.solve import solve
from robustreg._typing import Floats
from robustreg.exceptions import ConvergenceWarning, DataError, DegenerateFitWarning
from robustreg.inference.intervals import SkewIntervals

MeanMethod = Literal["huber", "truncated", "pairwise"]
MeanInterval = Literal["skew", "wald"]
NanPolicy = Literal["propagate", "omit", "raise"]


@dataclass(frozen=True)
class AdaptiveMeanResult:
    """The result of :func:`adaptive_mean`.

    Attributes
    ----------
    mean : float
        The estimate.
    bse : float
        Its standard error; NaN where `tau` is 0.
    tau : float
        The threshold at which deviations were clipped.
    nobs, n_clipped : int
        How many values were used, and how many of them were clipped.
    allowance : float
        How far the interval is stretched, to the side of its sign, for skewness.
    converged : bool
    """

    mean: float
    bse: float
    tau: float
    nobs: int
    n_clipped: int
    allowance: float
    converged: bool

    def conf_int(self, alpha: float = 0.05) -> Floats:
        """The lower and upper ends of the interval at level ``1 - alpha``."""
        return self._intervals().conf_int(alpha)

    def pvalue(self, value: float = 0.0) -> float:
        """The least `alpha` at which the interval leaves out `value`."""
        return self._intervals().pvalue(value)

    def _intervals(self) -> SkewIntervals:
        return SkewIntervals(self.mean, self.bse, self.allowance, self.nobs - 1)


def adaptive_mean(
    x: ArrayLike,
    method: MeanMethod = "huber",
    z: float | None = None,
    *,
    interval: MeanInterval = "skew",
    nan_policy: NanPolicy = "propagate",
) -> AdaptiveMeanResult:
    """Estimate a mean, clipping the largest deviations at a threshold chosen from the data.

    Parameters
    ----------
    x : array_like
        The sample.
    method : {"huber", "truncated", "pairwise"}
        "huber" solves for Huber's location and tau together. "truncated" averages the raw values
        clipped at tau, so it depends on their origin. "pairwise" takes tau from the differences
        between values, then Huber's location.
    z : float, optional
        The confidence parameter, ``log n`` by default. About this many values are clipped at most.
    interval : {"skew", "wald"}
        Whether the interval allows for the bias of clipping one long tail.
    nan_policy : {"propagate", "omit", "raise"}
        Missing values give NaN, are left out, or are an error, as in SciPy.

    Returns
    -------
    AdaptiveMeanResult

    Examples
    --------
    >>> import robustreg as rr
    >>> result = rr.adaptive_mean([11, 12.5, 90, 13, 15.5])
    >>> round(result.mean, 3), result.n_clipped
    (14.351, 1)
    """
    check_choice("method", method, MeanMethod)
    check_choice("interval", interval, MeanInterval)
    check_choice("nan_policy", nan_policy, NanPolicy)
    values = as_vector(x, "x")
    remedy = 'Pass nan_policy="omit" to leave them out.' if nan_policy == "raise" else None
    require_finite(values, ["x"], None, remedy)
    if (absent := np.isnan(values)).any():
        if nan_policy == "propagate":
            return AdaptiveMeanResult(np.nan, np.nan, np.nan, len(values), 0, np.nan, False)
        values = values[~absent]
    nobs = len(values)
    if nobs < 2:
        raise DataError(f"x has {nobs} observations; a mean with an error needs at least 2")
    level = np.log(nobs) if z is None else check_positive("z", z, below=nobs)

    with np.errstate(all="ignore"):
        mean, tau, resid, converged = _locate(values, method, level)
    if not converged:
        warn("The mean's equations were not solved to tolerance", ConvergenceWarning)
    n_clipped = int(np.count_nonzero(np.abs(resid) > tau))
    if tau == 0:
        message = "Too few values of x differ from the rest to set tau, so bse is NaN"
        warn(message, DegenerateFitWarning)
        return AdaptiveMeanResult(mean, np.nan, tau, nobs, n_clipped, np.nan, converged)
    psi = resid.clip(-tau, tau) / tau
    slope = nobs if method == "truncated" else max(nobs - n_clipped, 1)
    bse = tau * np.sqrt(nobs) * psi.std(ddof=1) / slope
    allowance = tau * (psi * psi) @ psi / slope if interval == "skew" else 0.0
    return AdaptiveMeanResult(mean, float(bse), tau, nobs, n_clipped, float(allowance), converged)


def _locate(values: Floats, method: MeanMethod, level: float) -> tuple[float, float, Floats, bool]:
    """The mean, tau, the deviations that tau clips, and whether the solver converged."""
    if method == "truncated":
        tau = censored_root(values, level)
        return float(np.mean(values.clip(-tau, tau))), tau, values, True
    tau = pairwise_tau(values, level) if method == "pairwise" else np.nan
    if tau == 0:
        centre = float(median(values))
        return centre, tau, values - centre, True
    rule = Fixed(tau) if method == "pairwise" else Censored(0, level)
    fit = solve(Constant(None, len(values)), values, rule)
    return float(fit.params), fit.tau, fit.resid, bool(fit.converged)
