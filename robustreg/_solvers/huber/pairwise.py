"""The censored equation on all pairwise differences of a sample, without forming them."""

import math

import numpy as np

from robustreg._typing import Floats


def pairwise_tau(x: Floats, z: float) -> float:
    """The root for the values ``(x[i] - x[j]) / sqrt(2)``, i < j, at level ``(n - 1) z / 2``."""
    x = np.sort(x)
    gaps, rank = np.diff(x), np.arange(len(x))
    n_pairs, level = len(x) * (len(x) - 1) // 2, (len(x) - 1) * z / 2
    reach, clipped = math.inf, -1
    while True:
        first = np.searchsorted(x, x - reach)  # each value's lowest partner within reach
        partners = rank - first
        previous, clipped = clipped, n_pairs - int(partners.sum())
        if clipped <= previous or clipped >= level:
            return reach / math.sqrt(2)
        # No pair inside spans a gap beyond reach, so closing those keeps wild values out of the sums.
        near = gaps * (gaps <= reach)
        unit = near.max()
        if unit == 0:
            return 0.0
        position = np.append(0, np.cumsum(near / unit))
        position -= position[len(x) // 2]
        sums, squares = (np.append(0, np.cumsum(position**power)) for power in (1, 2))
        inside = (
            partners @ position**2
            - 2 * position @ (sums[:-1] - sums[first])
            + np.sum(squares[:-1] - squares[first])
        )
        reach = unit * math.sqrt(inside / (level - clipped))
