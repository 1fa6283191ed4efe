"""Observations and a formula's learnt state as plain values, for saved results.

The user's frame is never part of it, and nothing in a formula is evaluated again on loading.
"""

import importlib
import pickle
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustreg._data.formula.expression import Expression
from robustreg._data.formula.factors import Factor
from robustreg._data.formula.terms import Terms
from robustreg._data.observations import Observations
from robustreg._data.rows import Rows
from robustreg._data.weights import Weights
from robustreg.exceptions import FormulaError

State = dict[str, Any]

_AS_THEY_ARE = ("endog", "exog", "yname", "xnames", "n_missing", "n_weightless")


def observations_state(data: Observations) -> State:
    data.require_unchanged()
    rows = data.rows
    return {
        **{name: getattr(data, name) for name in _AS_THEY_ARE},
        "weights": data.weights._asdict(),
        "rows": {"n_given": rows.n_given, "used": rows.used, "subset": rows.subset},
        "index": None if rows.given_index is None else _index_state(rows.given_index),
        "terms": None if data.terms is None else terms_state(data.terms),
    }


def observations_from_state(state: State) -> Observations:
    index = None if state["index"] is None else _index_from_state(state["index"])
    return Observations(
        **{name: state[name] for name in _AS_THEY_ARE},
        weights=Weights(**state["weights"]),
        rows=Rows(given_index=index, **state["rows"]),
        terms=None if state["terms"] is None else terms_from_state(state["terms"]),
    )


def _index_state(index: pd.Index) -> State:
    """pandas' own pickles do not carry between its major versions."""
    if isinstance(index, pd.MultiIndex):
        return {"levels": [_index_state(index.get_level_values(k)) for k in range(index.nlevels)]}
    if isinstance(index, pd.RangeIndex):
        return {"name": index.name, "values": range(index.start, index.stop, index.step)}
    plain = isinstance(index.dtype, np.dtype) and index.dtype != object
    return {"name": index.name, "values": index.to_numpy() if plain else index.tolist()}


def _index_from_state(state: State) -> pd.Index:
    if "levels" in state:
        return pd.MultiIndex.from_arrays([_index_from_state(level) for level in state["levels"]])
    return pd.Index(state["values"], name=state["name"], tupleize_cols=False)


def terms_state(terms: Terms) -> State:
    def subterm_state(subterm: Any) -> State:
        codings = subterm.contrast_matrices.items()
        return {
            "factors": [factor.name() for factor in subterm.factors],
            "codings": {f.name(): (coding.matrix, coding.column_suffixes) for f, coding in codings},
            "n_columns": subterm.num_columns,
        }

    return {
        "formula": terms.formula,
        "column_names": list(terms.info.column_names),
        "factors": {
            factor.name(): {
                "source": factor.expression.source,
                "columns": factor.columns,
                "levels": factor.levels,
                "width": factor.width,
                "learnt": factor.expression.learnt,
                "names": _names_state(factor.expression.names),
            }
            for factor in terms.info.factor_infos
        },
        "terms": [
            ([factor.name() for factor in term.factors], [subterm_state(each) for each in subterms])
            for term, subterms in terms.info.term_codings.items()
        ],
    }


def terms_from_state(state: State, names: Mapping[str, Any] | None = None) -> Terms:
    """`names` gives each factor's functions and constants, in place of the saved ones."""
    factors, infos = {}, {}
    for code, saved in state["factors"].items():
        expression = Expression(
            code, names[code] if names else _SavedNames(saved["names"]), saved["source"]
        )
        expression.learnt = saved["learnt"]
        factors[code] = factor = Factor(
            expression, saved["columns"], saved["levels"], saved["width"]
        )
        if factor.levels is None:
            infos[factor] = patsy.FactorInfo(factor, "numerical", {}, num_columns=factor.width)
        else:
            infos[factor] = patsy.FactorInfo(factor, "categorical", {}, categories=factor.levels)

    def subterm(saved: State) -> patsy.SubtermInfo:
        codings = {factors[code]: patsy.ContrastMatrix(*c) for code, c in saved["codings"].items()}
        return patsy.SubtermInfo([*map(factors.get, saved["factors"])], codings, saved["n_columns"])

    codings = OrderedDict(
        (patsy.Term([factors[code] for code in codes]), [subterm(each) for each in subterms])
        for codes, subterms in state["terms"]
    )
    return Terms(state["formula"], patsy.DesignInfo(state["column_names"], infos, codings))


def _names_state(names: Mapping[str, Any]) -> dict[str, str | bytes | None]:
    """A module by its name, another value as its own pickle, and None for what has no pickle."""
    if isinstance(names, _SavedNames):
        return names.saved

    def save(value: Any) -> str | bytes | None:
        try:
            return value.__name__ if isinstance(value, ModuleType) else pickle.dumps(value)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None

    return {name: save(value) for name, value in names.items()}


class _SavedNames(Mapping[str, Any]):
    """Loaded only to predict, so that a result opens even where the user's function is undefined."""

    def __init__(self, saved: dict[str, str | bytes | None]) -> None:
        self.saved = saved

    def __iter__(self) -> Iterator[str]:
        return iter(self.saved)

    def __len__(self) -> int:
        return len(self.saved)

    def __getitem__(self, name: str) -> Any:
        saved = self.saved[name]
        try:
            if saved is None:
                return getattr(sys.modules["__main__"], name)
            return importlib.import_module(saved) if isinstance(saved, str) else pickle.loads(saved)
        except (ImportError, AttributeError) as error:
            raise FormulaError(
                f"The saved formula uses {name!r}, which cannot be found ({error}). "
                "Define or install it, then predict again."
            ) from None
