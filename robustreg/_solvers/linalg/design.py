"""The linear algebra of a design, for a matrix of columns and for a lone constant."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from robustreg._solvers.linalg.sums import gram, inner
from robustreg._typing import Batched, Floats, Ints

EPS = float(np.finfo(float).eps)
RIDGE = 1e-13


@dataclass(slots=True)
class Columns:
    """A well-conditioned design with its row weights. Treated as immutable.

    Attributes
    ----------
    matrix : the working columns, which span the same space as the user's.
    weights : row weights, or None.
    total : the sum of the weights.
    gram : the weighted Gram matrix.
    constant : the coefficients whose fit is 1 in every row, or None.
    sizes : the root mean square of each of the user's columns.
    to_user : maps working coefficients to the user's. None is the identity.
    lost : in a batch, the weightings that leave some coefficient undetermined.
    drawn : in a batch whose weights count draws, the rows drawn, which sort faster than weights.
    """

    matrix: Floats
    weights: Batched | None
    total: Batched
    gram: Floats
    constant: Floats | None
    sizes: Floats
    to_user: Floats | None = None
    lost: Batched = None
    drawn: Batched = None

    dot = staticmethod(inner)

    @property
    def n_slopes(self) -> int:
        return self.matrix.shape[1] - (self.constant is not None)

    def residuals(self, y: Batched, params: Batched, out: Batched = None) -> Batched:
        fitted = np.matmul(params.T, self.matrix.T, out=None if out is None else out.T).T
        return np.subtract(y, fitted, out=fitted)

    def moment(self, values: Batched) -> Batched:
        return values.T.dot(self.matrix).T

    def row_sums(self, rows: Ints, outer: Batched, first: Batched, second: Batched) -> Batched:
        """Over `rows`, the sums of ``outer * z z'``, ``first * z`` and ``second * z``."""
        part = self.rows(rows)
        return gram(part, outer), first.T.dot(part).T, second.T.dot(part).T

    def rows(self, rows: Ints | slice) -> Floats:
        # take() would first copy the whole of a matrix that is not in C order.
        if isinstance(rows, slice) or not self.matrix.flags.c_contiguous:
            return self.matrix[rows]
        return self.matrix.take(rows, 0)

    def solve(self, hessian: Floats, *sides: Batched) -> Batched:
        """Solutions for each right-hand side; huge, not an error, where `hessian` is singular."""
        return np.linalg.solve(self._ridged(hessian), np.array(sides).T).T

    def is_regular(self, hessian: Floats) -> Batched:
        """Whether the rows summed in `hessian` pin down every coefficient."""
        pivots = np.linalg.cholesky(self._ridged(hessian)).diagonal(0, -2, -1)
        return (pivots * pivots > 1e-9 * self.gram.diagonal(0, -2, -1)).all(axis=-1)

    def _ridged(self, hessian: Floats) -> Floats:
        return hessian + self.gram * (RIDGE * np.eye(hessian.shape[-1]))

    def user_params(self, params: Batched) -> Batched:
        return params if self.to_user is None else self.to_user @ params

    def rounding(self, params: Batched) -> Batched:
        """The size of the rounding error in a fitted value."""
        return EPS * self.sizes.dot(np.abs(self.user_params(params)))

    def reweighted(self, weights: Batched) -> "Columns":
        """A batch of weightings of this design.

        A weighting that drops a whole factor level leaves some directions undetermined. They get
        this design's curvature in its Gram matrix, so the solvers take no step along them.
        """
        products = gram(self.matrix, weights)
        root = np.linalg.cholesky(self.gram)
        whiten = np.linalg.inv(root)
        relative = whiten @ products @ whiten.T
        batch = self._with(weights, weights.sum(axis=0), products)
        batch.lost = np.zeros(len(products), dtype=bool)
        floored = relative + 1e-8 * np.eye(len(root))
        pivots = np.linalg.cholesky(floored).diagonal(0, -2, -1)
        for problem in np.flatnonzero(pivots.min(axis=1) < 0.1):
            values, vectors = np.linalg.eigh(relative[problem])
            unseen = root @ vectors[:, values < 1e-9]
            products[problem] += unseen @ unseen.T
            batch.lost[problem] = unseen.size > 0
        return batch

    def select(self, problems: Batched) -> "Columns":
        """One problem, or some, of a batch."""
        if self.weights is None:
            return self
        part = self._with(self.weights.T[problems].T, self.total[problems], self.gram[problems])
        part.lost = None if self.lost is None else self.lost[problems]
        if self.drawn is not None and np.ndim(problems):
            part.drawn = self.drawn.T[problems].T
        return part

    def without_empty_rows(self) -> tuple["Columns", Batched]:
        if self.weights is None:
            return self, slice(None)
        rows = np.flatnonzero(self.weights)
        return replace(self, matrix=self.rows(rows), weights=self.weights[rows]), rows

    def _with(self, weights: Batched, total: Batched, products: Floats) -> "Columns":
        return Columns(
            self.matrix, weights, total, products, self.constant, self.sizes, self.to_user
        )


@dataclass(slots=True)
class Constant:
    """The design of a location problem, whose coefficient is a scalar."""

    weights: Batched | None
    total: Batched

    constant = 1.0

    @property
    def gram(self) -> Batched:
        return self.total

    def dot(self, left: Batched, right: Batched) -> Batched:
        return left * right

    def residuals(self, y: Batched, params: Batched, out: Batched = None) -> Batched:
        return np.subtract(y, params, out=out)

    def moment(self, values: Batched) -> Batched:
        return np.add.reduce(values)

    def row_sums(self, rows: Ints, outer: Batched, first: Batched, second: Batched) -> Batched:
        return np.add.reduce(outer), np.add.reduce(first), np.add.reduce(second)

    def solve(self, hessian: Batched, *sides: Batched) -> Batched:
        return [side / hessian for side in sides]

    def is_regular(self, hessian: Batched) -> Batched:
        return hessian > 1e-9 * self.total

    def rounding(self, params: Batched) -> Batched:
        return EPS * abs(params)

    def select(self, problems: Batched) -> "Constant":
        if self.weights is None:
            return self
        return Constant(self.weights.T[problems].T, self.total[problems])

    def without_empty_rows(self) -> tuple["Constant", Batched]:
        if self.weights is None:
            return self, slice(None)
        rows = np.flatnonzero(self.weights)
        return Constant(self.weights[rows], self.total), rows

    def as_columns(self, n_rows: int) -> Columns:
        ones = np.ones((n_rows, 1))
        return Columns(ones, self.weights, self.total, ones[:1] * self.total, ones[0], ones[0])


Design: TypeAlias = Columns | Constant
