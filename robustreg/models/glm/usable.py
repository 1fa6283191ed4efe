"""The rows that a log link can fit, and the columns that those rows determine."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import cast

import numpy as np
import pandas as pd

from robustreg._arguments import listed
from robustreg._data.arrays import describe_rows
from robustreg._data.effects import without_singletons
from robustreg._data.observations import Observations
from robustreg._solvers.linalg.absorbed import Plain
from robustreg._solvers.separation import separated
from robustreg._storage import Stored
from robustreg._typing import Bools, Floats, Label
from robustreg.base.model import RobustModel
from robustreg.exceptions import CollinearityError, DataError

# A combination of columns that strays by this share of its terms' size has truly changed.
STRAY = 1e-7


@dataclass(frozen=True, kw_only=True)
class Dropped(Stored):
    """How many rows were separated, and the columns that the others leave undetermined.

    The model `whole` codes every column. In the rows fitted, those times `relation` keep to `bounds`.
    """

    n_separated: int
    omitted: list[Label] = field(default_factory=list)
    whole: RobustModel | None = None
    relation: Floats | None = None
    bounds: tuple[float, float] = (0.0, 0.0)

    def new_design(self, exog: object, transform: bool) -> tuple[Floats, pd.Index | None]:
        assert self.whole is not None
        matrix, index = self.whole.new_design(exog, transform)
        values, (low, high) = matrix @ np.asarray(self.relation), self.bounds
        if (unknown := (values < low) | (values > high)).any():
            raise DataError(
                f"The mean of {describe_rows(unknown, index)} needs {listed(self.omitted)}, which "
                "the fit has left out along with the rows like it. Drop those rows."
            )
        return matrix[:, [name not in self.omitted for name in self.whole.exog_names]], index

    def notes(self) -> list[str]:
        rows = (
            f"{self.n_separated} row(s) were dropped because a regressor or an effect separates "
            "them: their responses are all zero, which no finite coefficient fits."
        )
        columns = (
            f"The rows used do not determine {listed(self.omitted)}, which the fit leaves out."
        )
        return [rows] * bool(self.n_separated) + [columns] * bool(self.omitted)


class PlainModel(RobustModel):
    """Holds data and their design, and fits nothing."""

    absorbs = True


def fit_for_log(given: Observations, complete: Bools) -> tuple[RobustModel, Bools, Dropped]:
    """A model of the complete rows that are not separated, which rows those are, and what it lacks."""
    if not complete.any():
        raise DataError("Every row lacks its exposure or offset, so there are no observations")
    if (negative := (given.endog < 0) & complete).any():
        raise DataError(
            f"{given.yname!r} is negative in {describe_rows(negative, given.rows.labels)}, but a log "
            "link needs responses of zero or more. For a linear fit, use smf.adaptive_huber."
        )
    is_positive = (given.endog > 0) & complete
    # One such row sets the slopes by itself, so that a sandwich finds next to no error in them.
    if np.count_nonzero(is_positive) < min(2, given.exog.shape[1]):
        rows = "every row used" + " but one" * bool(is_positive.any())
        raise DataError(f"{given.yname!r} is zero in {rows}, so a log link has nothing to fit")
    found = np.zeros(len(complete), dtype=bool)
    for effect in given.effects:
        found |= (np.bincount(effect.codes, is_positive) == 0)[effect.codes] & complete
    whole, n_missing = PlainModel(given, None), given.n_missing + int(np.sum(~complete))
    while True:
        keep = without_singletons(given.effects, complete & ~found, given.weights.counts)
        n_singletons = given.n_singletons + int(np.sum(complete & ~found & ~keep))
        data = replace(given, n_missing=n_missing, n_singletons=n_singletons).where(keep)
        if found.any() and len(data.endog) <= data.exog.shape[1]:
            raise DataError(
                f"{found.sum()} rows of zeros are separated, which leaves too few to fit"
            )
        model, columns = _determined(data, whole)
        design = cast(Plain, model.equations)
        found[keep] = more = separated(design, data.endog == 0)
        if not more.any():
            break
    dropped = Dropped(n_separated=int(found.sum()))
    if columns.all():
        return model, keep, dropped
    relation = np.random.default_rng(0).uniform(1, 2, len(columns)) * ~columns
    relation /= (sizes := np.abs(given.exog).max(axis=0))
    relation[columns] = -design.user_params(design.fit(data.exog @ relation))
    values, slack = data.exog @ relation, STRAY * sizes @ np.abs(relation)
    bounds = values.min() - slack, values.max() + slack
    omitted, bare = [*compress(whole.exog_names, ~columns)], whole.without_data()
    dropped = replace(dropped, omitted=omitted, whole=bare, relation=relation, bounds=bounds)
    return model, keep, dropped


def _determined(data: Observations, whole: RobustModel) -> tuple[RobustModel, Bools]:
    """The model without the columns that only the dropped rows told apart, and those that it has."""
    model, names = PlainModel(data, None), whole.exog_names
    columns, order = np.ones(len(names), dtype=bool), np.arange(len(names))
    try:
        _ = model.equations
        return model, columns
    except CollinearityError:
        _ = whole.equations  # the user's own collinearity is an error
    # A term loses its first column, so that a factor without its baseline takes the next level.
    for at in data.terms.info.term_slices.values() if data.terms else ():
        order[at] = order[at][::-1]
    while len(order):
        try:
            _ = PlainModel(replace(data, exog=data.exog[:, order], xnames=None), None).equations
            break
        except CollinearityError as error:
            columns[order[[*error.redundant]]] = False
            order = np.delete(order, error.redundant)
    else:
        raise DataError(
            f"{listed(names)} varies only among rows that are separated, since their responses are "
            "all zero. No finite coefficient fits them."
        )
    omitted = {*compress(map(str, names), ~columns)}
    terms = data.terms and replace(data.terms, omitted=data.terms.omitted | omitted)
    exog, xnames = data.exog[:, columns], [*compress(names, columns)]
    return PlainModel(replace(data, exog=exog, xnames=xnames, terms=terms), None), columns
