"""The sandwich over clusters, in one way or two."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from robustreg._arguments import check_flag
from robustreg._data.observations import Observations
from robustreg._solvers.linalg.sums import gram, weigh
from robustreg._typing import Floats, Ints, State
from robustreg.inference.covariances.groups import Grouped
from robustreg.inference.influence import Influence


@dataclass(frozen=True, kw_only=True, eq=False)
class Clustered(Grouped):
    names = ("cluster",)
    use_correction: bool = True
    df_correction: bool = True

    @classmethod
    def read(
        cls,
        name: str,
        data: Observations,
        groups: object = None,
        use_correction: bool = True,
        df_correction: bool = True,
        n_groups: object = None,
    ) -> Self:
        return cls(
            name=name,
            use_correction=check_flag("use_correction", use_correction),
            df_correction=check_flag("df_correction", df_correction),
            **cls.read_groups(data, groups, n_groups, most=2),
        )

    @property
    def df(self) -> float | None:
        return super().df if self.df_correction else None

    def keywords(self) -> State:
        corrections = {"use_correction": self.use_correction, "df_correction": self.df_correction}
        return super().keywords() | corrections

    def matrix(self, influence: Influence) -> Floats:
        ways = list(self.groups)
        if len(ways) == 2:
            ways.append(pd.factorize(ways[0] * self.n_groups[1] + ways[1])[0])
        sums = (cluster_sums(influence, codes) for codes in ways)
        return self.from_sums(influence, sums) + influence.lone_covariance()

    def from_sums(self, influence: Influence, sums: Iterable[Floats]) -> Floats:
        """`sums` are those of one way, or of two and then of their intersections."""
        rows_factor, meat = (influence.design.total - 1) / influence.design.df_resid, np.zeros(())
        for sign, way in zip((1, 1, -1), sums, strict=False):
            factor = len(way) / (len(way) - 1) * rows_factor if self.use_correction else 1
            meat = meat + sign * factor * gram(way)
        return influence.sandwich(meat)


def cluster_sums(influence: Influence, codes: Ints) -> Floats:
    psi, second = influence.scores()
    matrix, psi = influence.design.matrix, weigh(psi, influence.counts)
    if matrix.flags.c_contiguous:
        shape = codes.max() + 1, len(psi)
        sums = sparse.csc_array((psi, codes, np.arange(len(psi) + 1)), shape) @ matrix
    else:
        sums = np.column_stack([np.bincount(codes, psi * column) for column in matrix.T])
    if second is None:
        return sums
    return np.column_stack([sums, np.bincount(codes, weigh(second, influence.counts))])
