"""Figures, axes and colours that the plots share. matplotlib is imported on first use."""

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INSIDE, CLIPPED, GUIDE = "tab:blue", "tab:orange", "0.35"


def figure(fig: "Figure | None", width: float, height: float) -> "Figure":
    if fig is not None:
        return fig
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("robustreg's plots need matplotlib: pip install matplotlib") from error
    return pyplot.figure(figsize=(width, height), layout="constrained")


def axes(ax: "Axes | None") -> "Axes":
    return figure(None, 6, 4.2).subplots() if ax is None else ax


def figure_of(ax: "Axes") -> "Figure":
    return cast("Figure", ax.figure)
