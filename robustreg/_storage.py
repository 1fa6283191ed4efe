"""The format of saved results.

A result is pickled as one call, ``robustreg._storage.restore(state)``, on a dict of plain values and
NumPy arrays. Every later release must open it: keep this module's name, `restore` and
`restore_results`, and when the state changes, raise FORMAT and migrate the older ones in `restore_results`.
"""

from typing import Any

from robustreg._data.saving import observations_from_state, observations_state
from robustreg._solvers.huber import HuberFit
from robustreg.inference.intervals import Uncertainty
from robustreg.inference.request import Answer, Request
from robustreg.norms import NORMS
from robustreg.regression.adaptive_huber import AdaptiveHuberRLM
from robustreg.regression.adaptive_huber_results import AdaptiveHuberResults, SpreadTest
from robustreg.regression.results import RobustResultsWrapper

FORMAT = 1


def state_of(results: Any) -> dict[str, Any]:
    statistics = {name.lstrip("_"): getattr(results, name) for name in results._statistics}
    statistics["spread_test"] = tuple(results.spread_test)
    return {
        "format": FORMAT,
        "model": "AdaptiveHuberRLM",
        "observations": observations_state(results.model._observations),
        "fit": results._fit._asdict(),
        "method": results.method,
        "norm": (type(results._given_norm).__name__, results._given_norm._settings()),
        "norm_was_given": results.model.M is not None,
        "inference": {
            "cov_type": results.cov_type,
            "settings": results.cov_kwds,
            "df": results._request.df,
            "interval": results.interval,
            "use_t": results.use_t,
            "uncertainty": dict(vars(results._answer.uncertainty)),
            "remarks": results._answer.remarks,
        },
        "statistics": statistics,
    }


def restore(state: dict[str, Any]) -> RobustResultsWrapper:
    return RobustResultsWrapper(restore_results(state))


def restore_results(state: dict[str, Any]) -> AdaptiveHuberResults:
    if state["format"] > FORMAT:
        raise ValueError(
            f"This result was saved in format {state['format']} by a later robustreg; this one "
            f"reads formats up to {FORMAT}. Upgrade robustreg to open it."
        )
    name, settings = state["norm"]
    norm, inference = NORMS[name](**settings), state["inference"]
    observations = observations_from_state(state["observations"])
    results = AdaptiveHuberResults(
        AdaptiveHuberRLM(observations, None, norm if state["norm_was_given"] else None),
        HuberFit(**state["fit"]),
        state["method"],
        norm,
        Request(inference["cov_type"], inference["settings"], inference["df"]),
        inference["interval"],
        inference["use_t"],
    )
    results.__dict__.update(
        {name: state["statistics"][name.lstrip("_")] for name in results._statistics}
    )
    results.spread_test = SpreadTest(*results.spread_test)
    results._answer = Answer(Uncertainty(**inference["uncertainty"]), inference["remarks"])
    if observations.endog is None:
        results._forget_rows()
    return results
