"""Sandwich and classical covariances of the working coefficients, from influence rows."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.stats.sandwich_covariance import S_hac_simple

from robustreg._solvers.linalg.sums import gram, inner, weigh
from robustreg._typing import Batched, Floats, Ints
from robustreg.inference.influence import Influence


def heteroskedastic(influence: Influence, version: int) -> Floats:
    """HC0 to HC3."""
    psi, extra = influence.scores()
    if version == 1:
        psi = psi * np.sqrt(influence.df_factor)
    elif version > 1:
        room = np.where(influence.lone, 1, 1 - influence.leverage)
        psi = psi / (room if version == 3 else np.sqrt(room))
    matrix, counts = influence.design.matrix, influence.counts
    meat = gram(matrix, weigh(psi * psi, counts))
    if extra is not None:
        extra = extra * np.sqrt(influence.df_factor if version else 1)
        weighted = weigh(extra, counts)
        edge, corner = (weighted * psi).T @ matrix, inner(weighted, extra)
        if influence.extra_excess:  # but never so much that the matrix is indefinite
            corner = max(corner - influence.extra_excess, edge @ np.linalg.lstsq(meat, edge)[0])
        meat = _bordered(meat, edge, corner)
    return _sandwich(influence.loading(), meat) + lone_covariance(influence)


def classical(influence: Influence) -> Floats:
    """Huber's formula for identically distributed errors, with his small-sample factor."""
    design, weights = influence.design, influence.design.weights
    mean_slope = np.average(influence.curvature, weights=weights)
    slope_variance = np.average((influence.curvature - mean_slope) ** 2, weights=weights)
    factor = 1 + len(design.gram) / design.total * slope_variance / mean_slope**2
    squared = None if weights is None else weigh(weights, influence.sampling)
    meat = influence.variance * (design.gram if squared is None else gram(design.matrix, squared))
    if influence.extra is not None:
        weighted = weigh(influence.extra, weights) * influence.df_factor / design.total
        each = weigh(np.ones(len(weighted)), squared)
        cross = (weighted @ influence.psi) * design.moment(each)
        meat = _bordered(meat, cross, (weighted @ influence.extra) * each.sum())
    return _sandwich(influence.loading(np.linalg.inv(design.gram) * factor / mean_slope), meat)


def clustered(influence: Influence, groups: Sequence[Ints], use_correction: bool) -> Floats:
    """`groups` holds the cluster codes of one or two ways."""
    if len(groups) == 2:
        groups = [*groups, pd.factorize(groups[0] * (groups[1].max() + 1) + groups[1])[0]]
    sums = (cluster_sums(influence, codes) for codes in groups)
    return from_cluster_sums(influence, sums, use_correction) + lone_covariance(influence)


def cluster_sums(influence: Influence, codes: Ints) -> Floats:
    psi, extra = influence.scores()
    matrix, psi = influence.design.matrix, weigh(psi, influence.counts)
    if matrix.flags.c_contiguous:
        shape = codes.max() + 1, len(psi)
        sums = sparse.csc_array((psi, codes, np.arange(len(psi) + 1)), shape) @ matrix
    else:
        sums = np.column_stack([np.bincount(codes, psi * column) for column in matrix.T])
    if extra is None:
        return sums
    return np.column_stack([sums, np.bincount(codes, weigh(extra, influence.counts))])


def from_cluster_sums(influence: Influence, sums: Iterable[Floats], use_correction: bool) -> Floats:
    """`sums` are those of one way, or of two and then of their intersections."""
    meat: Batched = 0.0
    for sign, way in zip((1, 1, -1), sums, strict=False):
        factor = len(way) / (len(way) - 1) * influence.df_factor * (1 - 1 / influence.design.total)
        meat = meat + sign * gram(way) * (factor if use_correction else 1)
    return _sandwich(influence.loading(), meat)


def autocorrelated(
    influence: Influence, maxlags: int, kernel: Callable[[int], Floats], use_correction: bool
) -> Floats:
    rows = influence.rows()
    if influence.counts is not None:
        rows = rows.repeat(influence.counts.astype(np.intp), axis=0)
    cov = S_hac_simple(rows, nlags=maxlags, weights_func=kernel)
    return cov * (influence.df_factor if use_correction else 1) + lone_covariance(influence)


def lone_covariance(influence: Influence) -> Floats:
    return gram(influence.lone_effects)


def _bordered(block: Floats, edge: Floats, corner: float) -> Floats:
    whole = np.empty((*block.shape[:-2], block.shape[-1] + 1, block.shape[-1] + 1))
    whole[..., :-1, :-1], whole[..., -1, -1] = block, corner
    whole[..., -1, :-1] = whole[..., :-1, -1] = edge
    return whole


def _sandwich(loading: Floats, meat: Floats) -> Floats:
    cov = loading @ meat @ loading.mT
    return (cov + cov.mT) / 2
