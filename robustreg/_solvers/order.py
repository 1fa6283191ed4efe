"""Medians and quantiles in which a whole-number weight acts as that many rows."""

import numpy as np
from scipy.special import ndtri

from robustreg._typing import Batched, Floats

NORMAL_QUARTILE = float(ndtri(0.75))


def middle_values(values: Batched, weights: Batched | None) -> tuple[Batched, Batched]:
    """The two values whose mean is the median. They coincide for an odd count."""
    if weights is None:
        half = len(values) // 2
        parted = np.partition(values.T, half).T
        return (parted[half] if len(values) % 2 else parted[:half].max(axis=0)), parted[half]
    order = values.T.argsort()
    mass = np.take_along_axis(weights.T, order, -1).cumsum(axis=-1)
    half = mass[..., -1:] / 2
    # The slack keeps an exact split exact when the weights are rescaled.
    ranks = [(mass > half * (1 + slack)).argmax(axis=-1) for slack in (-1e-13, 1e-13)]
    rows = np.take_along_axis(order, np.stack(ranks, axis=-1), -1)
    low, high = np.take_along_axis(values.T, rows, -1).T
    return low, high


def median(values: Batched, weights: Batched | None = None) -> Batched:
    low, high = middle_values(values, weights)
    return low / 2 + high / 2


def mad(values: Batched, weights: Batched | None = None) -> Batched:
    """The median absolute deviation about the median, scaled to estimate a normal sigma."""
    return median(np.abs(values - median(values, weights)), weights) / NORMAL_QUARTILE


def quantiles(values: Floats, levels: Floats, weights: Floats | None = None) -> Floats:
    """Quantiles at rank ``level * (n + 1)``, the rank that suits a new draw."""
    if weights is None:
        return np.quantile(values, levels, method="weibull")
    order = values.argsort()
    last = weights[order].cumsum()
    # A row of weight w spans w ranks; a lighter one than 1 is a point in the middle of its span.
    span = np.maximum(weights[order] - 1, 0)
    centre = last - weights[order] / 2 + 0.5
    ranks = np.column_stack([centre - span / 2, centre + span / 2]).ravel()
    return np.interp(levels * (last[-1] + 1), ranks, values[order].repeat(2))
