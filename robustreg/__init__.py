"""Regression for heavy-tailed, skewed and contaminated data, in the style of statsmodels."""

from robustreg import datasets, exceptions, graphics, norms
from robustreg.formula import api as _api  # noqa: F401  (registers the formula functions)
from robustreg.location import AdaptiveMeanResult, adaptive_mean
from robustreg.regression.adaptive_huber import AdaptiveHuberRLM
from robustreg.regression.adaptive_huber_results import AdaptiveHuberResults
from robustreg.regression.comparison import compare

__version__ = "0.1.0"

__all__ = [
    "AdaptiveHuberRLM",
    "AdaptiveHuberResults",
    "AdaptiveMeanResult",
    "adaptive_mean",
    "compare",
    "datasets",
    "exceptions",
    "graphics",
    "norms",
]
