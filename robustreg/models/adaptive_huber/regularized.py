"""The arguments of a penalised fit, checked and turned into the solver's settings."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from robustreg._arguments import (
    Seed,
    check_choice,
    check_count,
    check_flag,
    check_positive,
    generator,
    listed,
)
from robustreg._data.arrays import as_sample
from robustreg._data.limits import check_expansion
from robustreg._solvers.huber.lepski import Lepski
from robustreg._solvers.huber.rules import Fixed
from robustreg._solvers.order import mad
from robustreg._solvers.sparse.fit import Settings, SparseEstimator
from robustreg._solvers.sparse.penalties import DEFAULT_GAMMA, PenaltyName
from robustreg._typing import Floats, Label
from robustreg.base.model import RobustModel
from robustreg.exceptions import DataError
from robustreg.norms import AdaptiveHuber, HuberNorm, LepskiHuber, MADHuber, MeanHuber

SparseMethod = Literal["adaptive", "one-step", "two-step", "lepski"]
PenaltyWeights: TypeAlias = ArrayLike | Mapping[Label, float] | pd.Series | None


def sparse_norm(method: SparseMethod, given: HuberNorm | None) -> HuberNorm:
    check_choice("method", method, SparseMethod)
    if method == "lepski" and not isinstance(given, LepskiHuber | None):
        raise ValueError(f'method="lepski" chooses tau itself, so it cannot take M={given!r}')
    norms = {"one-step": AdaptiveHuber, "two-step": MADHuber, "lepski": LepskiHuber}
    return given or norms.get(method, MeanHuber)()


def read_settings(
    model: RobustModel,
    norm: HuberNorm,
    penalty: PenaltyName,
    gamma: float | None,
    l1_share: float,
    penalty_weights: PenaltyWeights,
    standardize: bool,
    cv: int,
    cross_validates: bool,
) -> Settings:
    if model.observations.effects:
        raise ValueError(
            "A penalised fit cannot absorb effects; write C(firm), with a penalty weight of 0"
        )
    if model.observations.instruments:
        raise ValueError("A penalised fit takes no instruments; use fit()")
    check_choice("penalty", penalty, PenaltyName)
    if gamma is not None and penalty == "l1":
        raise ValueError('gamma belongs to penalty="scad" or "mcp", not to "l1"')
    gamma = DEFAULT_GAMMA.get(penalty, 0.0) if gamma is None else check_positive("gamma", gamma)
    if gamma <= (least := {"scad": 2, "mcp": 1}.get(penalty, -1)):
        raise ValueError(f"gamma must be above {least} for penalty={penalty!r}, not {gamma:g}")
    if not (isinstance(l1_share, Real) and 0 <= l1_share <= 1):
        raise ValueError(f"L1_wt must be a number from 0 to 1, not {l1_share!r}")
    rule, cv = norm.sparse_rule(model.nobs), check_count("cv", cv, 2, 100)
    given = model.observations.weights
    is_lepski = isinstance(rule, Lepski) and mad(model.endog, given.combined()) > 0
    if is_lepski or (isinstance(rule, Fixed) and not cross_validates):
        needed, purpose = 2, "a fit"
    elif not isinstance(norm, AdaptiveHuber):
        needed, purpose = 2 * cv, f"cv={cv} folds"
    else:
        needed, purpose = 4 * cv, f"cv={cv} folds in each half of the data"
    if model.nobs < needed:
        raise DataError(
            f"{model.nobs:.0f} observations are too few for {purpose}, which needs {needed}. "
            "Lower cv, or give both alpha and M=FixedHuber(tau)."
        )
    if needed > 2:
        check_expansion(model.freq_weights, "cross-validation")
    weights = _read_penalty_weights(model, penalty_weights)
    standardize = check_flag("standardize", standardize)
    return Settings(
        rule=rule,
        by_halves=isinstance(norm, AdaptiveHuber),
        penalty=penalty,
        gamma=gamma,
        l1_share=float(l1_share),
        weights=weights,
        standardize=standardize,
        n_folds=cv,
    )


def read_alpha(model: RobustModel, alpha: float | None, settings: Settings) -> float | None:
    if alpha is None:
        return None
    if isinstance(settings.rule, Lepski):
        raise ValueError("Lepski's method sets alpha together with tau, so leave alpha as None")
    if np.ndim(alpha):
        raise TypeError("alpha must be one number; give each column's weight in penalty_weights")
    if alpha != 0 or isinstance(alpha, bool):
        return check_positive("alpha", alpha)
    if model.nobs <= model.exog.shape[1]:
        raise ValueError("alpha must be positive unless observations outnumber the columns")
    return 0.0


def read_grid(alphas: ArrayLike | None, n_alphas: int | None, ratio: float | None) -> Floats:
    """Descending alphas: those given, or else multiples of the largest that matters."""
    if alphas is None:
        count = check_count("n_alphas", 100 if n_alphas is None else n_alphas, 1, 10_000)
        ratio = check_positive("alpha_min_ratio", 0.05 if ratio is None else ratio, below=1)
        return np.geomspace(1, ratio, count)
    if n_alphas is not None or ratio is not None:
        raise ValueError("Give alphas, or n_alphas and alpha_min_ratio, but not both")
    grid = np.sort(as_sample(alphas, "alphas"))[::-1]
    if grid[-1] <= 0 or len(grid) > 10_000:
        raise ValueError("alphas must be at most 10,000 positive numbers")
    return grid


def row_weights(model: RobustModel) -> tuple[Floats, Floats]:
    """Each row's frequency weight and sampling weight."""
    counts, sampling = model.freq_weights, model.weights
    assert sampling is not None
    return np.ones(len(sampling)) if counts is None else counts, sampling


def estimator(
    model: RobustModel, settings: Settings, rng: Seed, tick: Callable[[], object]
) -> SparseEstimator:
    matrix, (counts, sampling) = model.checked_exog, row_weights(model)
    return SparseEstimator(matrix, model.endog, counts, sampling, settings, generator(rng), tick)


def columns_named(model: RobustModel, names: Sequence[Label], argument: str) -> list[list[int]]:
    """For each name of a column or of a formula's term, the positions of its columns."""
    known = {name: [j] for j, name in enumerate(model.exog_names)}
    if (terms := model.observations.terms) is not None:
        spans = terms.info.term_name_slices.items()
        known |= {term: list(range(at.start, at.stop)) for term, at in spans}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{argument} has {listed(unknown)}; the model has {listed(known)}")
    return [known[name] for name in names]


def _read_penalty_weights(model: RobustModel, given: PenaltyWeights) -> Floats:
    weights: Floats = np.ones(model.exog.shape[1])
    if isinstance(given, Mapping | pd.Series):
        names = list(given.keys())
        found = columns_named(model, names, "penalty_weights")
        for name, columns in zip(names, found, strict=True):
            weights[columns] = as_sample([given[name]], "penalty_weights")
    elif given is not None:
        values = as_sample(given, "penalty_weights")
        if len(values) != len(weights):
            raise ValueError(
                f"penalty_weights must have a value for each of the {len(weights)} columns, the "
                f"constant included, or be a dict by name; it has {len(values)}"
            )
        weights = values
    if (weights < 0).any():
        raise ValueError("penalty_weights must not be negative")
    if np.count_nonzero(weights == 0) >= model.nobs:
        raise ValueError(
            "penalty_weights leave as many columns unpenalised as there are observations"
        )
    return weights
