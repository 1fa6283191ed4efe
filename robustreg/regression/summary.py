"""The layout of a fit's table, and the entries and notes that every model shares."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from statsmodels.iolib import summary2
from statsmodels.iolib.tableformatting import fmt_2cols, fmt_params

from robustreg.inference.intervals import SkewIntervals
from robustreg.inference.request import negative_variance_note
from robustreg.regression.tables import Summary, Summary2, Table

if TYPE_CHECKING:
    from robustreg.regression.results import RobustResults

FEW_CLUSTERS = 20
_INTERVALS = {"skew": "skew-aware", "wald": "Wald", "percentile": "percentile"}

Entries = list[tuple[str, str]]


class Description(NamedTuple):
    """A model's part of the table: what it is (left), what it found (right), and its notes."""

    title: str
    settings: Entries
    findings: Entries
    notes: list[str]


def number(value: float, decimals: int = 4) -> str:
    """Fixed decimals, unless they would hide the figure or crowd the column."""
    if value == 0 or 10.0 ** (1 - decimals) <= abs(value) < 10.0 ** (8 - decimals):
        return f"{value:.{decimals}f}"
    return f"{value:.1f}" if 1 < abs(value) < 1e7 else f"{value:.{decimals}g}"


def summarise(
    results: "RobustResults",
    yname: str | None,
    xname: Sequence[str] | None,
    title: str | None,
    alpha: float,
) -> Summary:
    own_title, left, right, notes = _contents(results, yname)
    pairs = list(zip_longest(left, right, fillvalue=(" ", " ")))
    top = Table(
        [[value] for (_, value), _ in pairs],
        stubs=[key for (key, _), _ in pairs],
        title=own_title if title is None else title,
        txt_fmt=fmt_2cols,
    )
    stubs = [f"  {key}" for _, (key, _) in pairs]
    top.extend_right(Table([[value] for _, (_, value) in pairs], stubs=stubs, txt_fmt=fmt_2cols))

    figures = np.column_stack(
        [results.bse, results.tvalues, results.pvalues, results.conf_int(alpha)]
    )
    rows = [
        [
            number(coef),
            number(se, 3),
            f"{t:.3f}" if abs(t) < 1e5 else f"{t:.3g}",
            f"{p:.3f}",
            number(low, 3),
            number(high, 3),
        ]
        for coef, (se, t, p, low, high) in zip(results.params, figures, strict=True)
    ]
    letter = "t" if results.use_t else "z"
    headers = ["coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    names = _names(results, xname)
    table = Table(rows, headers, names, txt_fmt=fmt_params)
    if (spare := _width(top) - _width(table)) > 0:
        widths = [table.get_colwidths("txt")[0] + spare, *[fmt_params["colwidths"]] * 6]
        table = Table(rows, headers, names, txt_fmt={**fmt_params, "colwidths": widths})
    summary = Summary()
    summary.tables = [top, table]
    if notes:
        summary.add_extra_txt(["Notes:", *notes])
    return summary


def summarise2(
    results: "RobustResults",
    yname: str | None,
    xname: Sequence[str] | None,
    title: str | None,
    alpha: float,
    float_format: str,
) -> Summary2:
    own_title, left, right, notes = _contents(results, yname)
    summary = Summary2()
    summary.add_title(own_title if title is None else title)
    pairs = zip_longest(left, right, fillvalue=("", ""))
    summary.add_array([[*one, *other] for one, other in pairs], "l", float_format)
    names = _names(results, xname)
    table = summary2.summary_params(results, xname=names, alpha=alpha, use_t=results.use_t)
    summary.add_df(table, float_format=float_format)
    summary.extra_txt = notes
    return summary


def _width(table: Table) -> int:
    return sum(table.get_colwidths("txt")) + len(table[0]) - 1


def _names(results: "RobustResults", xname: Sequence[str] | None) -> list[str]:
    if xname is not None and (isinstance(xname, str) or len(xname) != len(results.params)):
        raise ValueError(f"xname must be a list of {len(results.params)} names")
    return [str(name) for name in (results.model.exog_names if xname is None else xname)]


def _contents(results: "RobustResults", yname: str | None) -> Description:
    own, data = results._describe(), results.model._observations
    left = [
        ("Dep. Variable:", str(data.yname if yname is None else yname)),
        ("Model:", type(results.model).__name__),
        *own.settings,
        ("Covariance Type:", results.cov_type),
        *_covariance_entries(results),
        ("Intervals:", _INTERVALS[results.interval]),
    ]
    right = [
        ("No. Observations:", f"{results.nobs:.0f}"),
        ("Rows dropped:", str(results.n_dropped)),
        *([("Rows of zero weight:", str(data.n_weightless))] if data.n_weightless else []),
        ("Df Residuals:", f"{results.df_resid:.0f}"),
        ("Df Model:", f"{results.df_model:.0f}"),
        *own.findings,
    ]
    notes = [*own.notes, *_inference_notes(results)]
    return Description(own.title, left, right, [f"[{k}] {note}" for k, note in enumerate(notes, 1)])


def _covariance_entries(results: "RobustResults") -> Entries:
    labels = {"scheme": "Scheme", "n_boot": "Replicates", "n_groups": "Clusters"}
    labels |= {"block_length": "Block length", "kernel": "Kernel", "maxlags": "Lags"}
    settings = results.cov_kwds
    return [
        (f"{label}:", " and ".join(map(str, np.atleast_1d(settings[key]))))
        for key, label in labels.items()
        if key in settings
    ]


def _inference_notes(results: "RobustResults") -> list[str]:
    remarks, notes = results._answer.remarks, []
    if results.n_dropped:
        notes.append(
            f"{results.n_dropped} row(s) with missing values were dropped. If values are not "
            "missing at random, the estimates describe the complete rows only."
        )
    intervals = results._intervals()
    if isinstance(intervals, SkewIntervals) and (abs(intervals.allowance) > intervals.se / 4).any():
        notes.append(
            "Intervals and p-values allow for the errors' skewness, so they do not "
            'follow from std err alone. interval="wald" gives the textbook ones.'
        )
    if results.interval == "percentile":
        least = 2 / (results.cov_kwds["n_boot"] - remarks.get("failed", 0) + 1)
        if (intervals.pvalue() <= least * (1 + 1e-9)).any():
            notes.append(f"P-values cannot fall below {least:.2g} unless n_boot is raised.")
    if remarks.get("lone") and results.cov_type != "nonrobust":
        notes.append(
            f"{remarks['lone']} row(s) alone decide a coefficient, as the only row of a level "
            "does, and are given the pooled variance. Consider merging rare levels."
        )
    if remarks.get("flat"):
        notes.append(
            "Every row of some level is clipped, so a range of values fits its coefficient equally "
            "well; the table has the middle one. Consider merging rare levels."
        )
    if remarks.get("lost"):
        notes.append(
            f"{remarks['lost']} replicate(s) had no row of some level and kept its fitted value, "
            'which understates its error. scheme="multiplier" keeps every row.'
        )
    if remarks.get("failed"):
        notes.append(
            f"{remarks['failed']} replicate(s) did not converge and are left out. Check the "
            "errors against a sandwich covariance."
        )
    if remarks.get("negative"):
        notes.append(negative_variance_note(remarks["negative"]))
    if (fewest := np.min(results.cov_kwds.get("n_groups", FEW_CLUSTERS))) < FEW_CLUSTERS:
        notes.append(
            f"With only {fewest} clusters the standard errors may be too small; treat borderline "
            "p-values with caution."
        )
    return notes
