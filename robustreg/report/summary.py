"""The layout of a fit's table, and the entries and notes that every model shares."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.iolib.tableformatting import fmt_2cols, fmt_params

from robustreg._arguments import listed
from robustreg._data.observations import Observations
from robustreg._typing import Each, Floats, Label
from robustreg.inference.covariances.base import Entries
from robustreg.inference.intervals import Intervals, PercentileIntervals, SkewIntervals
from robustreg.inference.uncertainty import Estimates
from robustreg.report.tables import Summary, Summary2, Table

# An allowance of this many standard errors moves a p-value of 0.05 to 0.06.
NOTABLE_ALLOWANCE = 0.1
# Below this many degrees of freedom, intervals are over 3% wider than the normal's.
NOTABLE_DF = 40
COLUMN_NOTES = {
    "skew": "skew is the bias that a long tail may have caused. Intervals and p-values allow "
    'for any estimate from coef to coef + skew. interval="wald" gives the textbook ones.',
    "df": "df is each t's degrees of freedom (Satterthwaite's). It is small where a coefficient rests "
    "on few rows or clusters.",
}

# A table's columns of figures, by their headers.
FigureTable = dict[str, Floats]


class Description(NamedTuple):
    """A table's heading: what the fit is (left), what it found (right), and its notes."""

    title: str
    settings: Entries
    findings: Entries
    notes: list[str]


class Cells(NamedTuple):
    rows: list[list[str]]
    headers: list[str]
    names: list[str]

    def table(self, title: str = "", widths: list[int] | None = None) -> Table:
        layout = fmt_params if widths is None else {**fmt_params, "colwidths": widths}
        return Table(self.rows, self.headers, self.names, title=title, txt_fmt=layout)


def number(value: float, decimals: int = 4) -> str:
    """Fixed decimals, unless they would hide the figure or crowd the column."""
    if value == 0 or 10.0 ** (1 - decimals) <= abs(value) < 10.0 ** (8 - decimals):
        return f"{value:.{decimals}f}"
    return f"{value:.1f}" if 1 < abs(value) < 1e7 else f"{value:.{decimals}g}"


class Tables:
    """A result's two layouts of one table. It supplies `estimates` and `_contents`."""

    def estimates(self, use_t: bool | None = None) -> Estimates:
        raise NotImplementedError

    def _contents(self, estimates: Estimates, yname: str | None, title: str | None) -> Description:
        raise NotImplementedError

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Summary:
        """The table of the fit. It prints as text and has ``as_html()`` and ``as_latex()``."""
        own = self.estimates()
        return lay_out(self._contents(own, yname, title), _cells(*_columns(own, xname, alpha)))

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str | None = None,
    ) -> Summary2:
        """The same table in statsmodels' other layout, whose ``tables`` are DataFrames."""
        own = self.estimates()
        heading, table = (
            self._contents(own, yname, title),
            pd.DataFrame(*_columns(own, xname, alpha)),
        )
        # statsmodels formats every table as it does the first.
        summary, form = Summary2(), Figures() if float_format is None else float_format
        summary.add_title(heading.title)
        pairs = zip_longest(heading.settings, heading.findings, fillvalue=("", ""))
        summary.add_array([[*one, *other] for one, other in pairs], "l", form)
        table = table.rename(columns={"coef": "Coef.", "std err": "Std.Err."})
        summary.add_df(table, float_format=form)
        summary.extra_txt = _numbered(heading.notes)
        return summary


def _columns(
    own: Estimates, xname: Sequence[str] | None, alpha: float
) -> tuple[FigureTable, list[str]]:
    names = read_names(own.names if xname is None else xname, len(own.params))
    return _figures(own.of_params, alpha, own.use_t) | _departures(own), names


class Figures(str):
    """In place of a ``%`` format, for statsmodels' tables: `number`, which hides no figure."""

    def __mod__(self, value: float) -> str:
        return number(value)


def _figures(intervals: Intervals, alpha: float, use_t: bool, null: Each = 0.0) -> FigureTable:
    letter, (lower, upper) = "t" if use_t else "z", intervals.conf_int(alpha).T
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(intervals.se > 0, (intervals.effect - null) / intervals.se, np.nan)
    return {
        "coef": intervals.effect,
        "std err": intervals.se,
        letter: ratio,
        f"P>|{letter}|": intervals.pvalue(null),
        f"[{alpha / 2:g}": lower,
        f"{1 - alpha / 2:g}]": upper,
    }


def _departures(estimates: Estimates) -> FigureTable:
    """Columns that say why the p-values do not follow from t, where they visibly do not."""
    intervals, columns = estimates.of_params, {}
    if isinstance(intervals, SkewIntervals):
        if (np.abs(intervals.allowance) > NOTABLE_ALLOWANCE * intervals.se).any():
            columns["skew"] = np.asarray(intervals.allowance)
        df = np.where(np.isnan(intervals.se), np.nan, intervals.df)
        if estimates.freedom and (df < min(NOTABLE_DF, 0.9 * estimates.df)).any():
            columns["df"] = df
    return columns


def coefficient_table(
    intervals: Intervals, alpha: float, use_t: bool, names: list[str], null: Each = 0.0
) -> Cells:
    return _cells(_figures(intervals, alpha, use_t, null), names)


def ratio_table(ratios: pd.DataFrame, xname: Sequence[str] | None, alpha: float) -> Table:
    """From the ratios and the ends of their intervals, which are the first three columns."""
    headers = "ratio", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
    names = read_names(ratios.index if xname is None else xname, len(ratios))
    return _cells(dict(zip(headers, ratios.to_numpy().T, strict=False)), names).table("exp(coef)")


def _cells(figures: FigureTable, names: list[str]) -> Cells:
    def cell(header: str, value: float) -> str:
        if header in ("t", "z") or header.startswith("P>"):
            return f"{value:.3f}" if abs(value) < 1e5 else f"{value:.3g}"
        return f"{value:.1f}" if header == "df" else number(value, 4 if header == "coef" else 3)

    values = np.column_stack(list(figures.values())).tolist()
    rows = [list(map(cell, figures, row)) for row in values]
    return Cells(rows=rows, headers=list(figures), names=names)


def lay_out(heading: Description, cells: Cells) -> Summary:
    """Two columns of entries, if any, above a table that is at least as wide, and the notes."""
    summary, table = Summary(), cells.table("" if heading.settings else heading.title)
    if heading.settings:
        spare = _width(table) - _width(_side_by_side(heading, 0))
        top = _side_by_side(heading, max(spare, 0))
        first, *rest = table.get_colwidths("txt")
        table = cells.table(widths=[first + max(-spare, 0), *rest])
        summary.tables.append(top)
    summary.tables.append(table)
    if heading.notes:
        summary.add_extra_txt(["Notes:", *_numbered(heading.notes)])
    return summary


def _side_by_side(heading: Description, gap: int) -> Table:
    pairs = zip_longest(heading.settings, heading.findings, fillvalue=(" ", " "))
    left, right = zip(*pairs, strict=True)
    keys = [key for key, _ in left]
    top = Table([[value] for _, value in left], stubs=keys, title=heading.title, txt_fmt=fmt_2cols)
    keys = [" " * (2 + gap) + key for key, _ in right]
    top.extend_right(Table([[value] for _, value in right], stubs=keys, txt_fmt=fmt_2cols))
    return top


def read_names(names: Sequence[Label], count: int) -> list[str]:
    if isinstance(names, str) or len(names) != count:
        raise ValueError(f"xname must be a list of {count} names")
    return [str(name) for name in names]


def row_entries(data: Observations, nobs: float) -> Entries:
    return [
        ("No. Observations:", f"{nobs:.0f}"),
        ("Rows dropped:", str(data.n_missing)),
        *[("Singletons dropped:", str(data.n_singletons))] * bool(data.n_singletons),
        *[("Weights:", "sampling")] * (data.weights.sampling is not None),
        *[("Rows of zero weight:", str(data.n_weightless))] * bool(data.n_weightless),
    ]


def inference_notes(estimates: Estimates, n_dropped: int) -> list[str]:
    intervals, notes = estimates.of_params, []
    if n_dropped:
        notes.append(
            f"{n_dropped} row(s) with missing values were dropped. If values are not "
            "missing at random, the estimates describe the complete rows only."
        )
    if (named := estimates.uncertainty.named) is not None:
        names = listed((estimates.names[j] for j in named), 5) or "A cluster's own dummy"
        notes.append(
            f"{names}: one cluster decides the estimate, so it has no clustered standard error."
        )
    if isinstance(intervals, PercentileIntervals):
        least = 2 / (len(intervals.changes) + 1)
        if (intervals.pvalue() <= least * (1 + 1e-9)).any():
            notes.append(f"P-values cannot fall below {least:.2g} unless n_boot is raised.")
    return notes + [COLUMN_NOTES[column] for column in _departures(estimates)]


def _numbered(notes: list[str]) -> list[str]:
    return [f"[{k}] {note}" for k, note in enumerate(notes, 1)]


def _width(table: Table) -> int:
    return sum(table.get_colwidths("txt")) + len(table[0]) - 1
