"""The censored equation, ``sum(w * min(r**2 / tau**2, 1)) = level``."""

import math

import numpy as np

from robustreg._typing import Each, Floats, Ints


def censored_level(nobs: Each, n_slopes: int = 0, z: Each | None = None) -> Each:
    """The right-hand side for a regression with `n_slopes`, or for a mean."""
    return (nobs - n_slopes) / nobs * (n_slopes + (np.log(nobs) if z is None else z))


def censored_root(resid: Floats, level: float, weights: Floats | None = None) -> float:
    """The root, or 0 where there is none. Safe for residuals of any magnitude."""
    nonzero = np.count_nonzero(resid) if weights is None else weights[resid != 0].sum()
    if nonzero <= level:
        return 0.0
    with np.errstate(all="ignore"):
        tau = float(unscaled_root(resid, level, weights))
        if 1e-140 < tau < 1e140:
            return tau
        unit = 2.0 ** (600 if tau > 1 else -600)
        return float(unit * unscaled_root(resid / unit, level, weights))


def unscaled_root(resid: Floats, level: Each, weights: Floats | None) -> Floats:
    """The root, provided that its square is a normal float. A batch must have no weights.

    With the k largest rows clipped the left side is ``k + rest / tau**2``, and the true left side
    is the least of these over k. So ``tau**2`` is the least ``rest / (level - k)``.
    """
    squares = resid * resid
    if weights is None:
        count = min(math.ceil(level if resid.ndim == 1 else np.max(level)), len(squares))
        squares.T.partition(-count)
        rest, tail = np.add.reduce(squares[:-count]), squares[-count:]
        tail.T.sort()
        clipped = np.arange(count - 1.0, -1, -1)
        room = level - (clipped if resid.ndim == 1 else clipped[:, None])
    else:
        rows = _heaviest_tail(squares, weights, level)
        tail, room = (
            squares[rows] * weights[rows],
            level - weights[rows].sum() + weights[rows].cumsum(),
        )
        squares[rows] = 0
        rest = squares.dot(weights)
    return np.fmin.reduce((np.add.accumulate(tail) + rest) / (room * (room > 0) + 0.0)) ** 0.5


def _heaviest_tail(squares: Floats, weights: Floats, level: Each) -> Ints:
    """Positions of the largest squares, ascending, enough to weigh at least `level`."""
    count = 4 * math.ceil(float(level))
    while count < len(squares):
        rows = np.flatnonzero(squares >= np.partition(squares, -count)[-count])
        if weights[rows].sum() >= level:
            return rows[squares[rows].argsort()]
        count *= 8
    return squares.argsort()
