"""Weighted sums over rows, taken in blocks that stay in cache."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from robustreg._typing import Batched, Floats, Ints

BLOCK_CELLS = 2**17


def blocks(n_rows: int, n_columns: int, least: int = 1024) -> Iterator[slice]:
    size = max(BLOCK_CELLS // n_columns, least)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def inner(left: Batched, right: Batched) -> Batched:
    """The sum over rows of ``left * right``."""
    return left.dot(right) if left.ndim == 1 else np.vecdot(left.T, right.T)


def weigh(values: Batched, weights: Batched | None) -> Batched:
    return values if weights is None else values * weights


def gram(matrix: Floats, weights: Batched | None = None) -> Floats:
    """The sum of ``w z z'`` over rows z. A batch of weights gives shape (batch, p, p)."""
    if weights is None:
        return matrix.T.dot(matrix)
    if weights.ndim == 2:
        return _batched_gram(matrix, weights)
    if matrix.size <= BLOCK_CELLS:
        return (matrix.T * weights).dot(matrix)
    # Weights of one sign make the product symmetric, which halves the work.
    sign = 1 if weights.min() >= 0 else -1 if weights.max() <= 0 else 0
    total = np.zeros((matrix.shape[1],) * 2)
    for rows in blocks(*matrix.shape):
        part = matrix[rows].T * (np.sqrt(sign * weights[rows]) if sign else weights[rows])
        total += part @ (part.T if sign else matrix[rows])
    return (sign or 1) * total


def _batched_gram(matrix: Floats, weights: Floats) -> Floats:
    """One matrix product serves the whole batch, given each row's pairwise products."""
    n_rows, n_columns = matrix.shape
    n_pairs = n_columns * (n_columns + 1) // 2
    if weights.shape[1] * 16 < n_columns:  # too few problems to pay for the products
        return np.stack([gram(matrix, column) for column in weights.T])
    size = max(4 * BLOCK_CELLS // n_pairs, 64)
    total = np.zeros((weights.shape[1], n_pairs))
    for start in range(0, n_rows, size):
        columns = matrix[start : start + size].T.copy()
        products = np.empty((n_pairs, columns.shape[1]))
        for j in range(n_columns):
            first = j * (j + 1) // 2
            np.multiply(columns[: j + 1], columns[j], out=products[first : first + j + 1])
        total += weights[start : start + size].T @ products.T
    return total.take(_pair_positions(n_columns), axis=1)


@cache
def _pair_positions(n_columns: int) -> Ints:
    index = np.arange(n_columns)
    later = np.maximum.outer(index, index)
    return later * (later + 1) // 2 + np.minimum.outer(index, index)
