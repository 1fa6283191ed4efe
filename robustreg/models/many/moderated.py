"""Responses that share what they know of their variances."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from robustreg._data.many import Variables
from robustreg._solvers.huber.default import MOST_EXCESS
from robustreg._solvers.huber.pooled import Prior, Pulled, fit_prior, pull_in
from robustreg._solvers.linalg.columns import Columns
from robustreg._typing import Bools, Floats, Ints
from robustreg.exceptions import DataError
from robustreg.inference.batch import Batch
from robustreg.models.adaptive_huber.model import AdaptiveHuberRLM
from robustreg.models.many.separate import Part

# Residuals within this many rounding errors of the fit are those of an exact one.
EXACT_WITHIN = 100
# A tau within this many is lost in them, as beside a value of 1e30. Such a response gets no test.
LOST_WITHIN = 1e3
# Clipping must take this share off the variances, which is more than it seems to on normal data.
# With few responses the bar is higher, since chance plays a larger part.
LEAST_GAIN = 0.04


class Plain(NamedTuple):
    """Least squares for responses with the same rows. An exact fit has a variance of 0."""

    at: Ints
    design: Columns
    params: Floats
    resid: Floats
    variances: Floats


def fit_moderated(model: AdaptiveHuberRLM, variables: Variables) -> tuple[Iterator[Part], Prior]:
    """Huber's fits if they lower the variances on the whole, and otherwise least squares."""
    plains = list(_least_squares(model, variables))
    if sum(np.count_nonzero(plain.variances) for plain in plains) < 2:
        raise DataError(
            'cov_type="moderated" needs two or more responses that vary about their fit'
        )
    unclipped = np.concatenate([plain.variances for plain in plains])
    df = np.concatenate([np.full(len(plain.at), plain.design.df_resid) for plain in plains])
    prior = fit_prior(unclipped, df)
    fits = [pull_in(plain.design, plain.resid, prior) for plain in plains]
    is_sound = (unclipped > 0) & ~np.concatenate([*map(_is_lost, plains, fits)])
    clipped = np.concatenate([fit.variances for fit in fits]) * is_sound
    clipped_prior, skew = fit_prior(clipped, df), 0.0
    moderated = clipped_prior.moderate(clipped, df)
    if np.mean((unclipped - clipped) / moderated) > max(LEAST_GAIN, len(df) ** -0.5):
        # One response is too short to show the skew, so all get the same share of their spread.
        shares = np.concatenate([fit.excess for fit in fits]) / np.sqrt(moderated)
        prior, skew = clipped_prior, shares.clip(-MOST_EXCESS, MOST_EXCESS).mean()
    else:
        fits = [pull_in(plain.design, plain.resid, prior, np.inf) for plain in plains]

    def part(plain: Plain, fit: Pulled) -> Part:
        design = plain.design
        basis, pooled = design.basis, np.linalg.inv(design.gram)
        total_df = min(design.df_resid + prior.df, df.sum())
        is_lost = _is_lost(plain, fit)
        scale = np.sqrt(prior.moderate(np.where(is_lost, np.nan, fit.variances), design.df_resid))
        batch = Batch(
            at=plain.at,
            basis=basis,
            cov=pooled[None],
            scale=scale,
            pooled=pooled,
            freedom=None,
            df=total_df,
        )
        return batch, {
            "params": np.where(is_lost, np.nan, basis @ (plain.params + fit.step)).T,
            "allowance": np.outer(skew * scale, basis @ design.fit(np.ones(len(design.matrix)))),
            "tau": fit.tau,
            "intercept_correction": 0.0,
            "converged": fit.converged,
            "flagged": is_lost | (plain.variances == 0),
        }

    return map(part, plains, fits), prior


def _is_lost(plain: Plain, fit: Pulled) -> Bools:
    return fit.tau < LOST_WITHIN * plain.design.rounding(plain.params)


def _least_squares(model: AdaptiveHuberRLM, variables: Variables) -> Iterator[Plain]:
    for columns, block in variables.blocks():
        at, absent = columns.start + np.arange(block.shape[1]), np.isnan(block)
        gappy = absent.any(axis=0)
        yield _plain(model.design, block[:, ~gappy], at[~gappy])
        if variables.omit and gappy.any():
            patterns, which = np.unique(absent[:, gappy], axis=1, return_inverse=True)
            for k, rows in enumerate(~patterns.T):
                alike = np.flatnonzero(gappy)[which.ravel() == k]
                with suppress(DataError):  # too few rows, or none of some level
                    design = AdaptiveHuberRLM(np.zeros(rows.sum()), model.exog[rows]).design
                    yield _plain(design, block[:, alike][rows], at[alike])


@np.errstate(over="ignore", invalid="ignore")
def _plain(design: Columns, y: Floats, at: Ints) -> Plain:
    params = np.linalg.solve(design.gram, design.matrix.T) @ y
    resid = np.subtract(y, design.matrix @ params, order="C")
    variances = np.einsum("ij,ij->j", resid, resid) / design.df_resid
    variances[variances < (EXACT_WITHIN * design.rounding(params)) ** 2] = 0
    fine = np.isfinite(variances)
    return Plain(
        at=at[fine],
        design=design,
        params=params[:, fine],
        resid=resid.compress(fine, 1),
        variances=variances[fine],
    )
