"""A design with instruments: scores use the first stage's fitted regressors, residuals the real ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from robustreg._solvers.linalg.absorbed import Absorbed
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.design import EVERY, Design
from robustreg._typing import Each, Flags, Floats, Picked


@dataclass(kw_only=True)
class Instrumented(Design):
    """The real regressors are those of `fitted` plus ``gaps @ loading``.

    Hessians are those of `fitted`, which are the equations' own only while no row is clipped.

    Attributes
    ----------
    first : the exogenous regressors and the instruments.
    gaps : each endogenous regressor's residuals on `first`.
    loading : takes the working coefficients to those of the endogenous regressors.
    """

    first: Columns | Absorbed
    fitted: Columns | Absorbed
    gaps: Floats
    loading: Floats

    def __post_init__(self) -> None:
        fitted = self.fitted
        self.weights, self.total, self.gram = fitted.weights, fitted.total, fitted.gram
        self.constant, self.scales = fitted.constant, fitted.scales

    @property
    def size(self) -> int:
        """The number of slopes."""
        return self.fitted.matrix.shape[1]

    @property
    def rank(self) -> int:
        return self.fitted.rank

    @property
    def scoring(self) -> Columns | Absorbed:
        return self.fitted

    def leverages(self, rows: Picked = EVERY) -> Floats:
        return self.fitted.leverages(rows)

    def residuals(self, y: Floats, params: Floats, out: Floats | None = None) -> Floats:
        return self.fitted.residuals(y - self.gaps @ (self.loading @ params), params, out)

    def moment(self, values: Floats) -> Floats:
        return self.fitted.moment(values)

    def row_sums(
        self, rows: Picked, outer: Floats, first: Floats, second: Floats
    ) -> tuple[Floats, Floats, Floats]:
        return self.fitted.row_sums(rows, outer, first, second)

    def solve(self, hessian: Floats, *sides: Floats) -> Sequence[Floats] | Floats:
        return self.fitted.solve(hessian, *sides)

    def is_regular(self, hessian: Floats) -> Flags:
        return self.fitted.is_regular(hessian)

    def rounding(self, params: Floats) -> Each:
        return self.fitted.rounding(params)

    def user_params(self, params: Floats) -> Floats:
        return self.fitted.user_params(params)

    def on(self, rows: Picked) -> Self:
        return replace(self, fitted=self.fitted.on(rows), gaps=self.gaps[rows])

    def scaled(self, scales: Floats) -> Self:
        fitted = cast(Columns, self.fitted.scaled(scales))
        return replace(self, fitted=fitted, gaps=self.gaps * scales[:, None])

    def reweighted(self, weights: Floats, rows: Picked, total: float) -> Self:
        """Another weighting of some rows, with its own first stage, and slopes in the same basis."""
        first, fitted = _reweighted(self.first, weights, rows, total), self.fitted
        gaps = residuals_on(first, self.gaps[rows])
        matrix = fitted.matrix.copy()
        matrix[rows] += (self.gaps[rows] - gaps) @ self.loading[:, : self.size]
        if isinstance(fitted, Absorbed):
            fitted = replace(fitted, within=replace(fitted.within, matrix=matrix))
        else:
            fitted = replace(fitted, matrix=matrix)
        fitted = _reweighted(fitted, weights, rows, total)
        return replace(self, first=first, fitted=fitted, gaps=gaps)


def residuals_on(design: Design, matrix: Floats) -> Floats:
    return np.array([design.residuals(x, design.fit(x)) for x in matrix.T]).T


def _reweighted(
    design: Columns | Absorbed, weights: Floats, rows: Picked, total: float
) -> Columns | Absorbed:
    if isinstance(design, Absorbed):
        return design.reweighted(weights, rows, total)
    return replace(design.on(rows).reweighted(weights[:, None]).select(0), total=total)
