"""What the covariances that take clusters share."""

from dataclasses import dataclass, replace
from numbers import Number
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from robustreg._data.arrays import describe_rows
from robustreg._data.observations import Observations
from robustreg._typing import Ints, State
from robustreg.exceptions import DataError
from robustreg.inference.covariances.base import Covariance, Entries
from robustreg.inference.freedom import Freedom
from robustreg.inference.influence import Influence
from robustreg.inference.uncertainty import Remarks

SINGLE_CLUSTER = "groups has a single cluster; clustering needs at least two"
FEW_CLUSTERS = 20
# A glance at this many rows settles most questions about a column.
GLANCE = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class Grouped(Covariance):
    """`groups` has each row's cluster in each way, and `n_groups` how many clusters each way has."""

    groups: tuple[Ints, ...] = ()
    n_groups: tuple[int, ...] = ()
    n_confined: int = 0

    NOTES: ClassVar[dict[str, str]] = {
        **Covariance.NOTES,
        "confined": "{} column(s) are zero outside one cluster. Clustered errors cannot see that "
        "cluster's own noise, so disregard those coefficients' errors and p-values.",
    }

    @staticmethod
    def read_groups(data: Observations, groups: object, n_groups: object, most: int) -> State:
        """The fields above. `n_groups`, which ``cov_kwds`` reports, is only checked."""
        ways = read_ways(data, groups, most)
        sizes = tuple(int(codes.max()) + 1 for codes in ways)
        if n_groups is not None and tuple(np.atleast_1d(np.asarray(n_groups))) != sizes:
            raise ValueError(f"n_groups is {n_groups}, but groups has {sizes}; leave n_groups out")
        return {"groups": ways, "n_groups": sizes, "n_confined": _count_confined(data, ways)}

    @property
    def df(self) -> float | None:
        return min(self.n_groups) - 1 if self.n_groups else None

    def freedom(self, influence: Influence) -> Freedom | None:
        return None if self.n_groups else super().freedom(influence)

    def keywords(self) -> State:
        given = {"groups": self.groups, "n_groups": self.n_groups}
        return {name: each[0] if len(each) == 1 else each for name, each in given.items() if each}

    def entries(self) -> Entries:
        clusters = [("Clusters:", " and ".join(map(str, self.n_groups)))]
        return super().entries() + clusters * bool(self.n_groups)

    def remarks(self, influence: Influence) -> Remarks:
        return super().remarks(influence) | {"confined": self.n_confined}

    def notes(self, remarks: Remarks) -> list[str]:
        notes = super().notes(remarks)
        if (fewest := min(self.n_groups, default=FEW_CLUSTERS)) < FEW_CLUSTERS:
            notes.append(
                f"With only {fewest} clusters the standard errors may be too small; treat "
                "borderline p-values with caution."
            )
        return notes

    def without_rows(self) -> Self:
        return replace(self, groups=())


def read_ways(data: Observations, groups: object, most: int) -> tuple[Ints, ...]:
    if groups is None:
        raise ValueError(
            'Clustering needs cov_kwds={"groups": ...}: a column name, or a label for each row'
        )
    ways = [groups]
    # A short list is a list of ways, unless it holds the labels of very few rows.
    if isinstance(groups, list | tuple) and 0 < len(groups) < min(len(data.rows), 4):
        ways = [groups] if isinstance(groups[0], Number) else list(groups)
    frames = (pd.DataFrame(data.rows.align(way, "groups")) for way in ways)
    columns = [column for frame in frames for _, column in frame.items()]
    if not 0 < len(columns) <= most:
        wanted = "one or two columns" if most == 2 else "one column here"
        raise ValueError(f"groups must be {wanted}, not {len(columns)}")
    coded = tuple(pd.factorize(column)[0] for column in columns)
    for codes in coded:
        if (codes < 0).any():
            raise DataError(
                f"groups is missing in {describe_rows(codes < 0, data.rows.labels)}. "
                "Give those rows a cluster, or drop them before fitting."
            )
        if not codes.any():
            raise DataError(SINGLE_CLUSTER)
    return coded


def _count_confined(data: Observations, ways: tuple[Ints, ...]) -> int:
    """How many columns are zero outside a single cluster."""
    some = slice(None, None, len(data.endog) // GLANCE + 1)

    def is_confined(j: int, codes: Ints, rows: slice) -> bool:
        seen = codes[rows][data.exog[rows, j] != 0]
        return not len(seen) or seen.min() == seen.max()

    return sum(
        any(is_confined(j, codes, some) and is_confined(j, codes, slice(None)) for codes in ways)
        for j in range(data.exog.shape[1])
    )
