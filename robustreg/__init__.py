"""Regression for heavy-tailed, skewed and contaminated data, in the style of statsmodels."""

from robustreg import datasets, exceptions, graphics, norms
from robustreg.covariance import adaptive_cov
from robustreg.filtering import filter_covariates, filtered_mean
from robustreg.formula import api as _api  # noqa: F401  (registers the formula functions)
from robustreg.location import AdaptiveMeanResult, adaptive_mean
from robustreg.multitest import mean_test
from robustreg.regression.adaptive_huber import AdaptiveHuberRLM
from robustreg.regression.adaptive_huber_results import AdaptiveHuberResults
from robustreg.regression.comparison import compare
from robustreg.regression.filtered import FilteredRLM
from robustreg.regression.many import adaptive_huber_many
from robustreg.regression.resistant import LAD, LTS, MM
from robustreg.sensitivity import breakdown_curve, empirical_influence

__version__ = "0.1.0"

__all__ = [
    "LAD",
    "LTS",
    "MM",
    "AdaptiveHuberRLM",
    "AdaptiveHuberResults",
    "AdaptiveMeanResult",
    "FilteredRLM",
    "adaptive_cov",
    "adaptive_huber_many",
    "adaptive_mean",
    "breakdown_curve",
    "compare",
    "datasets",
    "empirical_influence",
    "exceptions",
    "filter_covariates",
    "filtered_mean",
    "graphics",
    "mean_test",
    "norms",
]
