"""The layout of a fit's table, and the entries and notes that every model shares."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from statsmodels.iolib import summary2
from statsmodels.iolib.tableformatting import fmt_2cols, fmt_params

from robustreg.inference.intervals import Intervals, SkewIntervals
from robustreg.inference.request import negative_variance_note
from robustreg.report.tables import Summary, Summary2, Table

if TYPE_CHECKING:
    from robustreg.base.linear_results import LinearResults
    from robustreg.base.results import RobustResults

FEW_CLUSTERS = 20
TIED_NOTE = (
    "Many residuals are exactly zero, as with a discrete response, so the errors have no density "
    'at the median and standard errors are NaN. Use cov_type="bootstrap", or model the mean.'
)
_INTERVALS = {"skew": "skew-aware", "wald": "Wald", "percentile": "percentile"}

Entries = list[tuple[str, str]]
# A table's rows, headers and stubs.
Cells = tuple[list[list[str]], list[str], list[str]]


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
    table = coefficient_table(results._intervals(), alpha, results.use_t, _names(results, xname))
    return lay_out(own_title if title is None else title, left, right, table, notes)


def coefficient_table(intervals: Intervals, alpha: float, use_t: bool, names: list[str]) -> Cells:
    def row(coef: float, se: float, p: float, low: float, high: float) -> list[str]:
        t = coef / se if se else np.nan
        ratio = f"{t:.3f}" if abs(t) < 1e5 else f"{t:.3g}"
        return [number(coef), number(se, 3), ratio, f"{p:.3f}", number(low, 3), number(high, 3)]

    figures = [intervals.effect, intervals.se, intervals.pvalue(), intervals.conf_int(alpha)]
    letter = "t" if use_t else "z"
    headers = ["coef", "std err", letter, f"P>|{letter}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    return [row(*each) for each in np.column_stack(figures).tolist()], headers, names


def lay_out(title: str, left: Entries, right: Entries, cells: Cells, notes: list[str]) -> Summary:
    """Two columns of entries, if any, above a table that is at least as wide, and the notes."""
    summary = Summary()
    table = Table(*cells, title="" if left else title, txt_fmt=fmt_params)
    if left:
        pairs = list(zip_longest(left, right, fillvalue=(" ", " ")))
        values, keys = [[value] for (_, value), _ in pairs], [key for (key, _), _ in pairs]
        top = Table(values, stubs=keys, title=title, txt_fmt=fmt_2cols)
        values, keys = [[value] for _, (_, value) in pairs], [f"  {key}" for _, (key, _) in pairs]
        top.extend_right(Table(values, stubs=keys, txt_fmt=fmt_2cols))
        first, *rest = table.get_colwidths("txt")
        widths = [first + max(_width(top) - _width(table), 0), *rest]
        table = Table(*cells, txt_fmt={**fmt_params, "colwidths": widths})
        summary.tables.append(top)
    summary.tables.append(table)
    if notes:
        summary.add_extra_txt(["Notes:", *_numbered(notes)])
    return summary


def row_entries(results: "LinearResults") -> Entries:
    weightless = results.model._observations.n_weightless
    return [
        ("No. Observations:", f"{results.nobs:.0f}"),
        ("Rows dropped:", str(results.n_dropped)),
        *([("Rows of zero weight:", str(weightless))] if weightless else []),
    ]


def _numbered(notes: list[str]) -> list[str]:
    return [f"[{k}] {note}" for k, note in enumerate(notes, 1)]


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
    summary.extra_txt = _numbered(notes)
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
        *row_entries(results),
        ("Df Residuals:", f"{results.df_resid:.0f}"),
        ("Df Model:", f"{results.df_model:.0f}"),
        *own.findings,
    ]
    notes = [*own.notes, *_inference_notes(results)]
    return Description(own.title, left, right, notes)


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
    if remarks.get("thin"):
        notes.append(
            "Nearly every row of some small level is clipped, so its coefficient is close to a "
            "median and its standard error is rough. Consider merging rare levels."
        )
    if remarks.get("tied"):
        notes.append(TIED_NOTE)
    if remarks.get("uneven"):
        notes.append(
            "Some rows have high leverage, as in a level of a few rows, which makes these standard "
            'errors too small. Use cov_type="HC3".'
        )
    if remarks.get("confined"):
        notes.append(
            f"{remarks['confined']} column(s) are zero outside one cluster. Clustered errors cannot "
            "see that cluster's own noise, so disregard those coefficients' errors and p-values."
        )
    if remarks.get("lost"):
        notes.append(
            f"{remarks['lost']} replicate(s) had no row of some level and kept its fitted value, "
            "which understates its error. For rare levels, use a sandwich covariance."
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
