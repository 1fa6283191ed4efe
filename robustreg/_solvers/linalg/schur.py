"""The normal equations of every factor but the largest, once that one is eliminated.

Their matrix is ``own - cross' diag(inverse) cross``. It is singular, since levels of one factor can
shift against those of another, but the equations always have solutions.
"""

from collections.abc import Callable
from functools import cached_property
from operator import matmul
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from robustreg._typing import Floats

# A direction with less than this share of its levels' weight is one along which they shift freely.
FREE = 1e-11
TOLERANCE = 1e-10
# This much curvature lets the iterations end where levels fall into unlinked sets.
RIDGE = 1e-14
# Well connected levels converge within the first number of steps. Others get a factorisation...
QUICK_STEPS, MOST_STEPS = 25, 50_000
# ...if its band has no more than this many cells, so that memory stays in bounds.
MOST_BAND_CELLS = 3 * 10**7

Table: TypeAlias = Floats | sparse.csr_array


class AbsorptionError(ValueError):
    """The effects could not be solved for."""


class Schur:
    """`cross` has a table of weights for each factor, against the largest; `own` is among them."""

    def __init__(self, own: sparse.csr_array, cross: list[Table], inverse: Floats) -> None:
        self.own, self.cross, self.inverse = own, cross, inverse[:, None]
        self.edges = np.cumsum([table.shape[1] for table in cross])[:-1]
        self.scale = np.where(own.diagonal() > 0, own.diagonal(), 1)[:, None]
        self.is_slow = False

    def down(self, values: Floats) -> Floats:
        """From the largest factor's levels to the others'."""
        return np.concatenate([table.T @ values for table in self.cross])

    def up(self, values: Floats) -> Floats:
        """The mean of the others' effects within each of the largest factor's levels."""
        first, *rest = map(matmul, self.cross, np.split(values, self.edges))
        for part in rest:
            first += part
        first *= self.inverse
        return first

    @cached_property
    def matrix(self) -> sparse.csr_array:
        if all(isinstance(table, np.ndarray) for table in self.cross):
            cross = np.hstack(self.cross)
            return self.own - sparse.csr_array(cross.T @ (cross * self.inverse))
        cross = sparse.hstack([sparse.csr_array(table) for table in self.cross], format="csr")
        return (self.own - cross.T @ cross.multiply(self.inverse)).tocsr()

    @cached_property
    def root(self) -> Floats:
        """``root @ root.T`` is an inverse of the matrix. It is dense."""
        sizes = np.sqrt(self.scale)
        values, vectors = np.linalg.eigh(self.matrix.toarray() / sizes / sizes.T)
        return vectors[:, values > FREE] / np.sqrt(values[values > FREE]) / sizes

    def iterate(self, sides: Floats, sizes: Floats) -> Floats:
        """Solve for each column of `sides`, to a tolerance relative to the like column of `sizes`."""
        goal = TOLERANCE**2 * np.sum(sizes * sizes / self.scale, axis=0)
        # Each factor's sums add to zero, but for rounding errors that no solution could meet.
        parts = zip(np.split(sides, self.edges), np.split(self.scale, self.edges), strict=True)
        sides = np.vstack([own - scale * (own.sum(axis=0) / scale.sum()) for own, scale in parts])
        if not self.is_slow:
            found = self._descend(self._times, lambda r: r / self.scale, sides, goal, QUICK_STEPS)
            if found is not None:
                return found
        self.is_slow = True
        found = self._descend(self.matrix.dot, self._preconditioner, sides, goal, MOST_STEPS)
        if found is None:
            raise AbsorptionError(
                "The fixed effects did not converge: their levels are linked by too few rows. "
                "Merge small levels, or absorb fewer factors."
            )
        return found

    def _times(self, values: Floats) -> Floats:
        return self.own @ values - self.down(self.up(values))

    @cached_property
    def _preconditioner(self) -> Callable[[Floats], Floats]:
        size = self.cross[0].shape[1]  # the band is that of the largest factor left
        graph = sparse.csr_matrix(self.matrix[:size, :size])
        place = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True).argsort()
        rows, columns = graph.nonzero()
        band = np.abs(place[rows] - place[columns]).max(initial=0) + len(self.scale) - size
        if int(band) * len(self.scale) > MOST_BAND_CELLS:
            diagonal = self.matrix.diagonal()[:, None] + np.sqrt(FREE) * self.scale
            return lambda residuals: residuals / diagonal
        ridged = sparse.csc_matrix(self.matrix + sparse.diags_array(100 * RIDGE * self.scale[:, 0]))
        options = {"SymmetricMode": True}
        return splu(ridged, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve

    def _descend(
        self,
        times: Callable[[Floats], Floats],
        precondition: Callable[[Floats], Floats],
        sides: Floats,
        goal: Floats,
        most_steps: int,
    ) -> Floats | None:
        """Conjugate gradients on all columns at once, which SciPy's cannot do."""
        found, left, direction = np.zeros_like(sides), sides.copy(), np.zeros_like(sides)
        product = np.ones(len(goal))
        for _ in range(most_steps):
            if not (is_open := np.sum(left * left / self.scale, axis=0) > goal).any():
                return found
            guess = precondition(left)
            previous, product = product, np.where(is_open, np.sum(left * guess, axis=0), 1)
            direction = (guess + direction * (product / previous)) * is_open
            image = times(direction) + RIDGE * self.scale * direction
            length = product / np.where(is_open, np.sum(direction * image, axis=0), 1)
            found += length * direction
            left -= length * image
        return None
