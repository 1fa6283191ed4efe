"""Several estimators side by side."""

from collections.abc import Callable, Mapping, Sequence
from typing import get_args

import pandas as pd
from statsmodels.iolib import summary2

from robustreg._typing import Options
from robustreg.base.results import RobustResults
from robustreg.inference.intervals import Interval
from robustreg.models.named import Estimator, fit_named, observe, read_methods
from robustreg.report.summary import Figures, number
from robustreg.report.tables import Summary2

UNFILTERED = tuple(name for name in get_args(Estimator) if not name.startswith("filtered"))


class Comparison(Summary2):
    """A table that prints as text and has ``as_html()`` and ``as_latex()``.

    Attributes
    ----------
    results : dict
        Each column's fitted result.
    tables : list
        The table's one DataFrame.
    """

    def __init__(self, table: summary2.Summary, results: Mapping[Estimator, RobustResults]) -> None:
        self.__dict__.update(vars(table), results=results)


def compare(
    formula: str,
    data: object,
    methods: Sequence[Estimator] = UNFILTERED,
    *,
    cov_type: str = "HC3",
    cov_kwds: Options | None = None,
    interval: Interval = "skew",
    stars: bool = True,
    float_format: str | None = None,
    **kwargs: object,
) -> Comparison:
    """Fit one formula by several methods, on the same rows and with the same kind of covariance.

    Parameters
    ----------
    formula : str
    data : DataFrame or dict
    methods : sequence of str
        The columns: by default "OLS", "Huber", "adaptive", "one-step", "two-step", "LAD", "LTS"
        and "MM", and on request "filtered Huber", "filtered LAD" and "filtered LTS". "Huber" is
        the classical fit, with tau at 1.345 MADs and no intercept correction.
    cov_type, cov_kwds, interval
        As in :meth:`AdaptiveHuberRLM.fit`.
    stars : bool
        Whether to mark p-values below 0.1, 0.05 and 0.01.
    float_format : str, optional
        Such as "%.2f". By default four decimals, or more where those would hide a figure.
    **kwargs
        `subset`, `weights` and the other data arguments of :meth:`AdaptiveHuberRLM.from_formula`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import robustreg as rr
    >>> table = rr.compare("crime ~ rooms + dist", rr.datasets.load_boston())
    >>> table.tables[0].loc["rooms"].tolist()[:3]
    ['-1.8062***', '-0.6245***', '-1.8600***']
    """
    names, shared = read_methods(methods), observe(formula, data, kwargs)
    inference = {"cov_type": cov_type, "cov_kwds": cov_kwds, "interval": interval}
    results = {name: fit_named(name, shared, **inference) for name in names}
    table = summary2.summary_col(
        list(results.values()), float_format or Figures(), list(results), stars, include_r2=False
    )
    facts = pd.DataFrame({name: _facts(name, fit) for name, fit in results.items()})
    table.tables[0] = pd.concat([table.tables[0], facts[(facts != "").any(axis=1)]])
    table.extra_txt[0] = f"Standard errors ({cov_type}) in parentheses."
    if shared.n_missing:
        table.add_text(f"{shared.n_missing} row(s) with missing values were dropped.")
    return Comparison(table, results)


def _facts(name: str, fit: RobustResults) -> dict[str, str]:
    def shown(attribute: str, form: Callable[[float], str]) -> str:
        value = None if name == "OLS" else getattr(fit, attribute, None)
        return "" if value is None else form(value)

    return {
        "tau": shown("tau", number),
        "Intercept correction": shown("intercept_correction", number) * (name != "adaptive"),
        "Rows clipped": shown("n_clipped", str),
        "Rows flagged": shown("n_flagged", str),
        "N": f"{fit.nobs:.0f}",
    }
