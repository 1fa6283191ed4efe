"""The diagnostic panel, which serves every model."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy import special

from robustreg._arguments import check_count
from robustreg._solvers.linalg.sums import weigh
from robustreg._typing import Floats, Options
from robustreg.base.linear_results import unwrapped
from robustreg.base.results import RobustResults
from robustreg.graphics._canvas import CLIPPED, GUIDE, INSIDE, figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_DRAWN = 20_000

Results = TypeVar("Results", bound=RobustResults)


def plot_diagnostics(
    results: RobustResults, n_labels: int = 8, fig: "Figure | None" = None
) -> "Figure":
    """Residuals against fit, normal quantiles and leverage, and the rows' robustness weights.

    For a Huber fit these are the first step's residuals, with plus and minus tau drawn and the
    clipped rows coloured; other fits show 2.5 scales and their flagged rows. Past 20,000 rows, an
    even sample is drawn together with the most extreme.

    Parameters
    ----------
    results : results
        Of any of our models' ``fit``.
    n_labels : int
        How many rows beyond the lines to label, furthest first.
    fig : Figure, optional

    Examples
    --------
    >>> import robustreg as rr
    >>> import robustreg.formula.api as smf
    >>> fit = smf.adaptive_huber("crime ~ rooms + dist", rr.datasets.load_boston()).fit()
    >>> len(rr.graphics.plot_diagnostics(fit).axes)
    4
    """
    fit = fit_with_rows(results, RobustResults)
    view, design = fit.row_view(), fit.model.design
    resid, count = view.resid, len(view.resid)
    leverage = weigh(design.leverages(), fit.model.weights)
    panels = [
        ("Fitted value", fit.fittedvalues, "Residual", resid),
        (
            "Normal quantile",
            special.ndtri((resid.argsort().argsort() + 0.5) / count),
            "Residual",
            resid,
        ),
        ("Leverage", leverage, "Residual", resid),
        ("Position of the row", np.arange(count * 1.0), "Robustness weight", view.weights),
    ]
    fig = figure(fig, 9, 7)
    for ax, (xlabel, x, ylabel, y) in zip(fig.subplots(2, 2).flat, panels, strict=True):
        draw_rows(ax, fit, x, y, np.abs(resid) / view.threshold, n_labels)
        if y is resid:
            label = f"±{view.threshold_name} = {view.threshold:.5g}"
            ax.axhline(view.threshold, color=GUIDE, linestyle="--", label=label)
            ax.axhline(-view.threshold, color=GUIDE, linestyle="--")
        ax.set(xlabel=xlabel, ylabel=ylabel)
    fig.legend(*fig.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return fig


def draw_rows(
    ax: "Axes", fit: RobustResults, x: Floats, y: Floats, reach: Floats, n_labels: int
) -> None:
    """Scatter the rows, and label those whose `reach` is furthest above 1."""
    view, labels = fit.row_view(), fit.model.observations.rows.labels
    furthest = np.argsort(-reach)[: max(check_count("n_labels", n_labels, 0), 1000)]
    drawn = np.zeros(len(x), dtype=bool)
    drawn[:: -(-len(x) // MOST_DRAWN)] = drawn[furthest] = drawn[x.argsort()[-1000:]] = True
    for rows, colour, name in (
        (~view.marked, INSIDE, "other"),
        (view.marked, CLIPPED, view.marked_name),
    ):
        ax.plot(x[rows & drawn], y[rows & drawn], ".", color=colour, alpha=0.7, label=name)
    style: Options = {"textcoords": "offset points", "fontsize": 8, "parse_math": False}
    for row in furthest[:n_labels][reach[furthest[:n_labels]] > 1]:
        ax.annotate(str(row if labels is None else labels[row]), (x[row], y[row]), (4, 1), **style)
    ax.margins(0.08)
    ax.locator_params(axis="x", nbins=5)


def fit_with_rows(results: object, kind: type[Results]) -> Results:
    fit = unwrapped(results)
    if not isinstance(fit, kind):
        raise TypeError(
            f"results must be {kind.__name__}, from a model's fit(), not {type(fit).__name__}"
        )
    fit.require_data("A plot")
    if not fit.scale:
        raise ValueError("The fit is exact, so there is no spread of residuals to plot")
    return fit
