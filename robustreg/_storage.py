"""The format of saved results.

A result is pickled as one call, ``robustreg._storage.restore(state)``, on a dict of plain values
and NumPy arrays. Every later release must open it: keep this module's name, `restore` and
`restore_results`. When the state changes, raise FORMAT and migrate older ones in `restore_results`.
"""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from robustreg._data.observations import Observations
from robustreg._data.saving import State, observations_from_state, observations_state
from robustreg._solvers.huber.fit import HuberFit
from robustreg._solvers.resistant.fit import Lad, Lts, Mm, ResistantFit
from robustreg._solvers.sparse.fit import SparseFit
from robustreg.base.linear_results import LinearResults, LinearResultsWrapper
from robustreg.base.results import RobustResults, RobustResultsWrapper
from robustreg.inference.intervals import Uncertainty
from robustreg.inference.request import Answer, Request
from robustreg.models.adaptive_huber.model import AdaptiveHuberRLM
from robustreg.models.adaptive_huber.results import AdaptiveHuberResults
from robustreg.models.filtered.model import FilteredRLM
from robustreg.models.filtered.results import FilteredResults, Filtering
from robustreg.models.regularized.results import Choices, RegularizedResults
from robustreg.models.resistant.model import LAD, LTS, MM
from robustreg.models.resistant.results import (
    LADResults,
    LTSResults,
    MMResults,
    ResistantResults,
)
from robustreg.norms import NORMS, HuberNorm

FORMAT = 1


def state_of(results: LinearResults) -> State:
    return {"format": FORMAT, **_save(results, observations_state(results.model._observations))}


def restore(state: State) -> LinearResultsWrapper:
    results = restore_results(state)
    return (RobustResultsWrapper if isinstance(results, RobustResults) else LinearResultsWrapper)(
        results
    )


def restore_results(state: State) -> LinearResults:
    if state["format"] > FORMAT:
        raise ValueError(
            f"This result was saved in format {state['format']} by a later robustreg; this one "
            f"reads formats up to {FORMAT}. Upgrade robustreg to open it."
        )
    return _load(state, observations_from_state(state["observations"]))


def _save(results: LinearResults, observations: State | None) -> State:
    kind = next(kind for kind, entry in _KINDS.items() if type(results) is entry[0])
    state = {
        "kind": kind,
        "observations": observations,
        "statistics": {name.lstrip("_"): getattr(results, name) for name in results._statistics},
        **_KINDS[kind][1](results),
    }
    if isinstance(results, RobustResults):
        state["inference"] = {
            "cov_type": results.cov_type,
            "settings": results.cov_kwds,
            "df": results._request.df,
            "interval": results.interval,
            "use_t": results.use_t,
            "uncertainty": dict(vars(results._answer.uncertainty)),
            "remarks": results._answer.remarks,
        }
    return state


def _load(state: State, observations: Observations) -> Any:
    results = _KINDS[state["kind"]][2](state, observations)
    for name in results._statistics:
        setattr(results, name, state["statistics"][name.lstrip("_")])
    if inference := state.get("inference"):
        results._answer = Answer(Uncertainty(**inference["uncertainty"]), inference["remarks"])
    if observations.endog is None:
        results._forget_rows()
    return results


def _inference(state: State) -> tuple[Request, Any, bool]:
    saved = state["inference"]
    request = Request(saved["cov_type"], saved["settings"], saved["df"])
    return request, saved["interval"], saved["use_t"]


def _save_norm(norm: HuberNorm | None) -> Any:
    return norm and (type(norm).__name__, norm._settings())


def _load_norm(saved: Any) -> Any:
    return saved and NORMS[saved[0]](**saved[1])


def _save_huber(results: AdaptiveHuberResults) -> State:
    norms = {"M": _save_norm(results.model.M), "norm": _save_norm(results._given_norm)}
    return {"fit": results._fit._asdict(), "method": results.method, **norms}


def _load_huber(state: State, observations: Observations) -> AdaptiveHuberResults:
    model = AdaptiveHuberRLM(observations, None, _load_norm(state["M"]))
    fit, norm = HuberFit(**state["fit"]), _load_norm(state["norm"])
    return AdaptiveHuberResults(model, fit, state["method"], norm, *_inference(state))


def _save_regularized(results: RegularizedResults) -> State:
    fit, choices = results._fit._asdict(), results._choices._asdict()
    return {"fit": fit, "choices": choices, "M": _save_norm(results.model.M)}


def _load_regularized(state: State, observations: Observations) -> RegularizedResults:
    model = AdaptiveHuberRLM(observations, None, _load_norm(state["M"]))
    return RegularizedResults(model, SparseFit(**state["fit"]), Choices(**state["choices"]))


def _save_resistant(results: ResistantResults) -> State:
    return {"fit": results._fit._asdict(), "estimator": asdict(results._estimator)}


def _resistant_loader(
    model: Any, estimator: Any, results: Any
) -> Callable[[State, Observations], Any]:
    def load(state: State, observations: Observations) -> Any:
        fit, settings = ResistantFit(**state["fit"]), estimator(**state["estimator"])
        return results(model(observations, None), fit, settings, *_inference(state))

    return load


def _save_filtered(results: FilteredResults) -> State:
    inner = _save(results._inner, None)  # its rows follow from ours
    return {
        "filtering": results._filtering._asdict(),
        "inner": inner,
        "M": _save_norm(results.model.M),
    }


def _load_filtered(state: State, observations: Observations) -> FilteredResults:
    filtering = Filtering(**state["filtering"])
    kept = (
        observations if observations.endog is None else observations.with_counts(filtering.counts)
    )
    model = FilteredRLM(observations, None, _load_norm(state["M"]))
    return FilteredResults(model, _load(state["inner"], kept), filtering)


_KINDS: dict[str, tuple[type, Callable[[Any], State], Callable[[State, Observations], Any]]] = {
    "adaptive_huber": (AdaptiveHuberResults, _save_huber, _load_huber),
    "regularized": (RegularizedResults, _save_regularized, _load_regularized),
    "lad": (LADResults, _save_resistant, _resistant_loader(LAD, Lad, LADResults)),
    "lts": (LTSResults, _save_resistant, _resistant_loader(LTS, Lts, LTSResults)),
    "mm": (MMResults, _save_resistant, _resistant_loader(MM, Mm, MMResults)),
    "filtered": (FilteredResults, _save_filtered, _load_filtered),
}
