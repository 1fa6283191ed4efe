"""Several estimators side by side."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from statsmodels.iolib.summary2 import summary_col

from robustreg._arguments import check_choice
from robustreg.inference.intervals import Interval
from robustreg.inference.request import CovType
from robustreg.norms import FixedHuber, MADHuber
from robustreg.regression.adaptive_huber import AdaptiveHuberRLM
from robustreg.regression.summary import number
from robustreg.regression.tables import Summary2

Estimator = Literal["OLS", "Huber", "adaptive", "one-step", "two-step"]


class Comparison(Summary2):
    """A table that prints as text and has ``as_html()`` and ``as_latex()``.

    Attributes
    ----------
    results : dict
        Each column's fitted result.
    tables : list
        The table's one DataFrame.
    """

    def __init__(self, table: Any, results: dict[str, Any]) -> None:
        self.__dict__.update(vars(table), results=results)


def compare(
    formula: str,
    data: Any,
    methods: Sequence[Estimator] = get_args(Estimator),
    *,
    cov_type: CovType = "HC3",
    cov_kwds: Mapping[str, Any] | None = None,
    interval: Interval = "skew",
    stars: bool = True,
    float_format: str = "%.4f",
    **kwargs: Any,
) -> Comparison:
    """Fit one formula by several methods, on the same rows and with the same kind of covariance.

    Parameters
    ----------
    formula : str
    data : DataFrame or dict
    methods : sequence of {"OLS", "Huber", "adaptive", "one-step", "two-step"}
        The columns. "Huber" is the classical fit: tau at 1.345 MADs, and no intercept correction.
    cov_type, cov_kwds, interval
        As in :meth:`AdaptiveHuberRLM.fit`.
    stars : bool
        Whether to mark p-values below 0.1, 0.05 and 0.01.
    float_format : str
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
    ['-1.8062***', '-0.6245***', '-1.8877***']
    """
    names: list[Any] = [methods] if isinstance(methods, str) else list(methods)
    for name in names or [None]:
        check_choice("Each of methods", name, Estimator)
    if "M" in kwargs:
        raise TypeError("compare does not accept M: each method has its own norm")
    depth = kwargs.pop("eval_env", 0)
    depth = depth + 1 if isinstance(depth, int) and depth >= 0 else depth
    shared = AdaptiveHuberRLM.from_formula(formula, data, eval_env=depth, **kwargs)
    # Least squares is Huber's fit with a tau that no residual reaches.
    unreached = min(1e8 * float(np.abs(shared.endog).max()), 1e308) or 1.0
    classical = {"OLS": FixedHuber(unreached), "Huber": MADHuber()}
    results = {}
    for name in names:
        model = AdaptiveHuberRLM(shared._observations, None, classical.get(name))
        method: Any = "one-step" if name in classical else name
        results[str(name)] = model.fit(method, cov_type, cov_kwds, interval)

    table = summary_col(
        list(results.values()), float_format, list(results), stars, include_r2=False
    )
    facts = {
        name: {
            "tau": "" if name == "OLS" else number(fit.tau),
            "Intercept correction": _optional(fit.intercept_correction),
            "Rows clipped": str(fit.n_clipped),
            "N": f"{fit.nobs:.0f}",
        }
        for name, fit in results.items()
    }
    table.tables[0] = pd.concat([table.tables[0], pd.DataFrame(facts)])
    table.extra_txt[0] = f"Standard errors ({cov_type}) in parentheses."
    if dropped := shared._observations.n_missing:
        table.add_text(f"{dropped} row(s) with missing values were dropped.")
    return Comparison(table, results)


def _optional(value: float | None) -> str:
    return "" if value is None else number(value)
