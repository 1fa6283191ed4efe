"""Module paths that the manual has shown and that users' pickles name, with the modules behind them."""

import sys
from importlib import import_module
from types import ModuleType

PATHS = {
    "covariance": "multivariate.covariance",
    "filtering": "multivariate.filtering",
    "location": "multivariate.location",
    "multitest": "multivariate.multitest",
    "regression.comparison": "comparison",
    "regression.diagnostics": "postestimation.diagnostics",
    "regression.filtered_results": "models.filtered.results",
    "regression.linear_results": "base.linear_results",
    "regression.many": "models.many",
    "regression.prediction": "postestimation.prediction",
    "regression.regularized_results": "models.adaptive_huber.regularized_results",
    "regression.resistant_results": "models.resistant.results",
    "regression.results": "base.results",
}


def register() -> None:
    modules = {"regression": ModuleType("robustreg.regression")}
    modules |= {path: import_module(f"robustreg.{home}") for path, home in PATHS.items()}
    for path, module in modules.items():
        sys.modules[f"robustreg.{path}"] = module
        parent, _, name = f"robustreg.{path}".rpartition(".")
        setattr(sys.modules[parent], name, module)
