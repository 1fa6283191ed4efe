"""Each response with its own tau and sandwich, as if it were fitted alone."""

import warnings
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from robustreg._data.many import Variables
from robustreg._progress import progress
from robustreg._solvers.huber.default import MeanFit, fit_mean, level_for
from robustreg._solvers.huber.fit import HuberFit, fit_huber
from robustreg._solvers.huber.rules import Censored, Mad
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.losses import HUBER_95
from robustreg._typing import Floats, Ints, State
from robustreg.exceptions import DataError, DegenerateFitWarning, InferenceWarning
from robustreg.inference.batch import Batch
from robustreg.inference.covariances.independent import Heteroskedastic
from robustreg.inference.freedom import Freedom, row_freedom
from robustreg.inference.huber import huber_influence, mean_influence, with_second_step
from robustreg.inference.thin import THIN_LEVERAGE
from robustreg.models.adaptive_huber.model import AdaptiveHuberRLM
from robustreg.models.adaptive_huber.results import Method
from robustreg.multivariate.location import MeanInterval

# Some responses' uncertainty, and their values of the result's attributes.
Part: TypeAlias = tuple[Batch, State]

SCALARS = ("tau", "tau_intercept", "intercept_correction")


def fit_separately(
    model: AdaptiveHuberRLM,
    variables: Variables,
    method: Method,
    cov_type: str,
    interval: MeanInterval,
) -> Iterator[Part]:
    design, positions = model.design, np.arange(variables.shape[0])
    freedom = row_freedom(design, None, design.leverages()) if interval == "skew" else None
    with progress("responses", len(positions)) as bar:
        for columns, block in variables.blocks(design.rank**2):
            at, complete = positions[columns], ~np.isnan(block).any(axis=0)
            alone = np.logical_or(complete, variables.omit)
            if complete.any():
                y = block if complete.all() else block.T[complete].T
                batch, found = _fit_together(design, y, at[complete], method, cov_type, freedom)
                alone[batch.at - at[0]] = False
                yield batch, found
            for j in np.flatnonzero(alone):
                yield from _fit_alone(model.exog, block[:, j], at[[j]], method, cov_type, interval)
            bar.update(len(at))


@np.errstate(all="ignore")
def _fit_together(
    design: Columns, y: Floats, at: Ints, method: Method, cov_type: str, freedom: Freedom | None
) -> Part:
    """Responses that need something which only a single fit handles are left out."""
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
    basis = design.basis
    cov = Heteroskedastic(name=cov_type).matrix(influence)
    scale = influence.unit * np.sqrt(influence.variance)
    is_plain &= (influence.leverage.max(axis=0) < THIN_LEVERAGE) & np.isfinite(scale)
    batch = Batch(
        at=at[is_plain],
        basis=basis,
        cov=(cov.T / influence.variance).T[is_plain],
        scale=scale[is_plain],
        pooled=np.linalg.inv(design.gram),
        freedom=freedom,
        df=design.df_resid,
    )
    found |= {
        "params": design.user_params(fit.params).T,
        "allowance": (basis @ influence.allowance * influence.unit).T,
        "tau": fit.tau,
        "converged": True,
    }
    return batch, {name: v[is_plain] if np.ndim(v) else v for name, v in found.items()}


def _fit_alone(
    exog: Floats, y: Floats, at: Ints, method: Method, cov_type: str, interval: MeanInterval
) -> Iterator[Part]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DegenerateFitWarning)
        warnings.simplefilter("ignore", InferenceWarning)
        try:
            fit = AdaptiveHuberRLM(y, exog, missing="drop").fit(method, cov_type, None, interval)
        except DataError:
            return
        estimates = fit.estimates()
    own = estimates.uncertainty
    batch = Batch(
        at=at,
        basis=own.basis,
        cov=own.cov[None],
        scale=np.ones(1),
        pooled=0 * own.cov if own.pooled is None else own.pooled,
        freedom=estimates.freedom,
        df=estimates.df,
    )
    found: State = {name: np.array(getattr(fit, name), float) for name in ("params", *SCALARS)}
    found |= {"allowance": own.basis @ own.allowance, "converged": fit.converged}
    yield batch, found | {"flagged": fit.exact or fit.mad_was_zero}
