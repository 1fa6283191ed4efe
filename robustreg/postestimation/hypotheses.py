"""Tests of linear hypotheses, in statsmodels' result classes.

statsmodels' own know only Wald intervals, lose rank when units differ widely, and depend on which
formula engine is switched on.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults
from statsmodels.stats.multitest import multipletests

from robustreg._arguments import check_count, check_flag, listed, warn
from robustreg._typing import Floats
from robustreg.exceptions import InferenceWarning
from robustreg.inference.intervals import Intervals, Uncertainty

if TYPE_CHECKING:
    from robustreg.base.results import RobustResults


class IntervalContrasts(ContrastResults):
    """Contrasts whose intervals and p-values are those of the fit's table."""

    def __init__(self, intervals: Intervals, null: Floats, df: float, use_t: bool) -> None:
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = (intervals.effect - null) / intervals.se
        kind = {"t": statistic} if use_t else {"statistic": statistic, "distribution": "norm"}
        super().__init__(effect=intervals.effect, sd=intervals.se, df_denom=df, **kind)
        self.pvalue = np.squeeze(intervals.pvalue(null))
        self._intervals = intervals

    def conf_int(self, alpha: float = 0.05) -> Floats:
        return self._intervals.conf_int(alpha)


def t_test(results: "RobustResults", r_matrix: Any, cov_p: Any, use_t: bool) -> IntervalContrasts:
    contrasts, null = _constraints(results, r_matrix)
    if cov_p is not None and results.interval == "percentile":
        raise ValueError("cov_p has no bearing on percentile intervals; use another interval")
    df = results.df_resid_inference
    intervals = _uncertainty(results, cov_p).intervals(
        contrasts, results.params, results.interval, df if check_flag("use_t", use_t) else np.inf
    )
    return IntervalContrasts(intervals, null, df, use_t)


def wald_test(
    results: "RobustResults",
    r_matrix: Any,
    cov_p: Any,
    invcov: Any,
    use_f: bool,
    df_constraints: int | None,
    scalar: bool,
) -> ContrastResults:
    contrasts, null = _constraints(results, r_matrix)
    gaps = contrasts @ results.params - null
    statistic: Any
    if invcov is None:
        statistic, rank = _uncertainty(results, cov_p).wald_statistic(contrasts, gaps)
    elif cov_p is None:
        statistic, rank = float(gaps @ np.atleast_2d(invcov) @ gaps), len(gaps)
    else:
        raise ValueError("Pass cov_p or invcov, not both")
    if rank < len(gaps):
        warn(
            f"Only {rank} of the {len(gaps)} constraints can be tested: they repeat one another, "
            "or outnumber the clusters",
            InferenceWarning,
        )
    if df_constraints is not None:
        rank = check_count("df_constraints", df_constraints, 1)
    if not check_flag("scalar", scalar):
        statistic = np.array([[statistic]])
    if check_flag("use_f", use_f):
        return ContrastResults(F=statistic / rank, df_denom=results.df_resid_inference, df_num=rank)
    return ContrastResults(
        statistic=statistic, df_denom=rank, distribution="chi2", dist_args=(rank,)
    )


def wald_test_terms(
    results: "RobustResults",
    skip_single: bool,
    extra: Sequence[tuple[str, Any]],
    combine: Sequence[str],
    scalar: bool,
) -> WaldTestResults:
    identity, terms = np.eye(len(results.params)), results.model._observations.terms
    if terms is None:
        groups = {str(name): identity[[j]] for j, name in enumerate(results.model.exog_names)}
    else:
        groups = {name: identity[at] for name, at in terms.info.term_name_slices.items()}
    tests = [(name, rows) for name, rows in groups.items() if len(rows) > 1 or not skip_single]
    for part in combine:
        if not (matches := [rows for name, rows in groups.items() if part in name]):
            raise ValueError(f"combine_terms has {part!r}, which is in none of {listed(groups)}")
        tests.append((part, np.vstack(matches)))
    tests.extend(extra)
    rows = []
    for _, constraint in tests:
        test = results.wald_test(constraint, scalar=scalar)
        sizes = [test.df_num, test.df_denom] if results.use_t else [test.df_denom]
        rows.append([test.statistic, float(test.pvalue), *sizes])
    columns = ["statistic", "pvalue", "df_constraint", "df_denom"][: 3 + results.use_t]
    table = pd.DataFrame(rows, [name for name, _ in tests], columns)
    return WaldTestResults(None, "F" if results.use_t else "chi2", None, table=table)


def t_test_pairwise(
    results: "RobustResults",
    term_name: str,
    method: str | list[str],
    alpha: float,
    labels: Sequence[str] | None,
) -> MultiCompResult:
    terms = results.model._observations.terms
    if terms is None:
        raise ValueError("t_test_pairwise needs a model built from a formula")
    info = terms.info
    factors = {t.name(): t for t in info.terms if len(t.factors) == 1 and t.factors[0].levels}
    if term_name not in factors:
        raise ValueError(f"term_name must be a factor ({listed(factors)}), not {term_name!r}")
    term = factors[term_name]
    (factor,) = term.factors
    labels = factor.levels if labels is None else labels
    if len(labels) != len(factor.levels):
        raise ValueError(f"factor_labels must have length {len(factor.levels)}, not {len(labels)}")
    coding = np.hstack([part.contrast_matrices[factor].matrix for part in info.term_codings[term]])
    earlier, later = np.triu_indices(len(labels), 1)
    contrasts = np.zeros((len(later), len(results.params)))
    contrasts[:, info.term_slices[term]] = coding[later] - coding[earlier]
    names = [
        f"{labels[j]}-{labels[i]}" for i, j in zip(earlier.tolist(), later.tolist(), strict=True)
    ]
    test = results.t_test(contrasts)
    frame = test.summary_frame(xname=names, alpha=alpha)
    for each in [method] if isinstance(method, str) else method:
        with np.errstate(divide="ignore"):  # Sidak's formula takes log(1 - p), and p may be 1
            reject, pvalues = multipletests(np.atleast_1d(test.pvalue), alpha, each)[:2]
        frame[f"pvalue-{each}"], frame[f"reject-{each}"] = pvalues, reject
    return MultiCompResult(
        result_frame=frame,
        contrasts=contrasts,
        term=term,
        contrast_labels=names,
        term_encoding_matrix=coding,
    )


def test_of_slopes(results: "RobustResults") -> tuple[float, float]:
    """The F statistic and p-value for a fit that is constant, or zero if it has no constant."""
    contrasts, constant = np.eye(len(results.params)), results._constant
    if constant is not None:
        pivot = int(np.argmax(np.abs(constant)))
        contrasts[:, pivot] -= constant / constant[pivot]
        contrasts = np.delete(contrasts, pivot, axis=0)
    if not len(contrasts):
        return np.nan, np.nan
    test = results.f_test(contrasts)
    return float(test.fvalue), float(test.pvalue)


def _constraints(results: "RobustResults", r_matrix: Any) -> tuple[Floats, Floats]:
    names = [str(name) for name in results.model.exog_names]
    if isinstance(r_matrix, pd.Series | pd.DataFrame):
        labelled = r_matrix.to_frame().T if r_matrix.ndim == 1 else r_matrix
        if list(labelled) != list(range(len(names))):
            if unknown := [name for name in labelled if str(name) not in names]:
                raise ValueError(
                    f"r_matrix has {listed(unknown)}; the coefficients are {listed(names)}"
                )
            r_matrix = labelled.rename(columns=str).reindex(columns=names, fill_value=0).to_numpy()
    if isinstance(r_matrix, tuple) and len(r_matrix) == 2 and np.ndim(r_matrix[1]) == 0:
        r_matrix = r_matrix[0], np.full(len(np.atleast_2d(r_matrix[0])), r_matrix[1])
    try:
        constraint = patsy.constraint.linear_constraint(r_matrix, names)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(
            f"r_matrix must be a hypothesis on the coefficients {listed(names)}, or a matrix with "
            f"a column for each: {error}"
        ) from None
    return constraint.coefs, constraint.constants.ravel()


def _uncertainty(results: "RobustResults", cov_p: Any) -> Uncertainty:
    own = results._answer.uncertainty
    if cov_p is None:
        return own
    if np.shape(cov_p) != own.cov.shape:
        raise ValueError(f"cov_p must have shape {own.cov.shape}, not {np.shape(cov_p)}")
    return Uncertainty(np.eye(len(own.cov)), np.asarray(cov_p, float), own.basis @ own.allowance)
