"""Plots of fits and norms. They need matplotlib, which the ``plot`` extra installs.

Each function draws on the axes or figure given, or on a new one, and returns the figure.
"""

from robustreg.graphics.coefficients import plot_coefficients
from robustreg.graphics.contamination import (
    plot_breakdown_curve,
    plot_empirical_influence,
    plot_robust_distance,
)
from robustreg.graphics.diagnostics import plot_diagnostics
from robustreg.graphics.huber import (
    plot_censored_equation,
    plot_norm,
    plot_tau_path,
)
from robustreg.graphics.sparse import plot_cv_curve, plot_regularization_path

__all__ = [
    "plot_breakdown_curve",
    "plot_censored_equation",
    "plot_coefficients",
    "plot_cv_curve",
    "plot_diagnostics",
    "plot_empirical_influence",
    "plot_norm",
    "plot_regularization_path",
    "plot_robust_distance",
    "plot_tau_path",
]
