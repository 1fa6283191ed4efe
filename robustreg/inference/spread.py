"""How widely the errors lie about each row, from the residuals of the rows that resemble it."""

import numpy as np

from robustreg._solvers.linalg.sums import gram, weigh
from robustreg._solvers.losses import Tukey
from robustreg._solvers.order import median
from robustreg._solvers.resistant.criteria import TUKEY_50
from robustreg._typing import Floats

# A covariate counts about linearly up to this many median deviations, and ever less beyond.
BEND = 2
# Each step changes a level's spread by at most a factor of e, so these reach a ratio of thousands.
STEPS = 8
# Features repeat each other, as a full set of dummies and the constant do, up to this rounding.
REDUNDANT = 1e-10


def relative_spread(exog: Floats, weights: Floats, resid: Floats) -> Floats:
    """Each row's spread over the pooled one. `resid` is in units of a robust scale.

    This is the S estimator's scale, with a logarithm that is linear in the features. It resists as
    many wrong responses, and a level's spread rests on that level's rows.
    """
    features = _features(exog, weights)
    return np.exp(
        _log_scale(features, weights, resid) - _log_scale(features[:, :1], weights, resid)
    )


def _features(exog: Floats, weights: Floats) -> Floats:
    """A constant, and each column's bounded position and distance from its median.

    A column that is mostly one value, as a dummy or its product with a covariate is, gives only
    whether a row has that value.
    """
    uneven = weights if np.ptp(weights) else None
    features = [np.ones(len(exog))]
    for column in exog.T:
        deviations = column - median(column, uneven)
        if typical := median(np.abs(deviations), uneven):
            position = deviations / (BEND * typical + np.abs(deviations))
            features += [position, np.abs(position)]
        else:
            features.append(1.0 * (deviations != 0))
    return np.array(features).T


def _log_scale(features: Floats, weights: Floats, resid: Floats) -> Floats:
    inverse = np.linalg.pinv(gram(features, weights), REDUNDANT, hermitian=True)
    fitted = np.zeros(len(resid))
    for _ in range(STEPS):
        # Twice the loss's excess over a half, which is about Newton's step for normal errors.
        room = Tukey(TUKEY_50).room(resid * np.exp(-fitted))
        excess = 1 - 2 * room * room * room
        fitted += features @ (inverse @ (weigh(excess, weights) @ features))
    return fitted.clip(-STEPS, STEPS)
