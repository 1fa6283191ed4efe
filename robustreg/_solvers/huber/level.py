"""The default's level: the right side of the censored equation, and so the most rows it clips."""

import numpy as np

from robustreg._solvers.linalg.sums import weigh
from robustreg._typing import Each, Floats

# Any level up to 1 clips nothing. This one also leaves next to no allowance for skew.
LEAST_LEVEL = 1e-3


def mean_level(n_untied: Each, evenness: Each = 1.0) -> Each:
    """`evenness` is the weights' effective sample size over the number of observations."""
    return np.maximum(np.log(np.maximum(n_untied, 1)) * evenness**2, LEAST_LEVEL)


def count_untied(y: Floats, counts: Floats | None) -> Each:
    """The observations that say how far the response spreads, in each column of `y` or `counts`.

    Where most share one value, as when events are rare, only the others do.
    """
    total = float(len(y)) if counts is None else counts.sum(axis=0)
    # A value in half the rows must recur within two rows.
    if counts is None and not ((y[1:] == y[:-1]).any() or (y[2:] == y[:-2]).any()):
        return total
    if counts is None:
        ordered, masses = np.sort(y.T), np.arange(1.0, len(y) + 1)
    else:
        order = y.T.argsort()
        ordered = np.take_along_axis(y.T, order, -1)
        weights, order = np.broadcast_arrays(counts.T, order)
        masses = np.take_along_axis(weights, order, -1).cumsum(axis=-1)
    ends = masses * (np.diff(ordered, append=np.inf) != 0)
    sizes = np.diff(np.maximum.accumulate(ends, axis=-1), prepend=0)
    largest = sizes.max(axis=-1)
    np.put_along_axis(sizes, sizes.argmax(axis=-1)[..., None], 0, -1)
    return less_ties(total, largest, sizes.max(axis=-1))


def less_ties(total: Each, largest: Each, second: Each) -> Each:
    """From the counts of the two commonest values. A 0/1 response has no tail, and comes to 0."""
    is_tied = (2 * largest >= total) & (largest > 1)
    rest = total - largest * is_tied
    return rest - second * (is_tied & (2 * second >= rest) & (second > 1))


def evenness(sampling: Floats, counts: Floats | None) -> Each:
    """Kish's effective sample size, as a share of the observations."""
    ones, sums, squares = (
        weigh(sampling**k, None if counts is None else counts.T) for k in range(3)
    )
    return sums.sum(axis=-1) ** 2 / (ones.sum(axis=-1) * squares.sum(axis=-1))
