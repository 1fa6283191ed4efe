"""What every fitted linear model has, with or without standard errors: predictions and saving."""

from functools import cached_property
from typing import Any, ClassVar, Self

import pandas as pd
from statsmodels.base import wrapper
from statsmodels.base.model import Results
from statsmodels.iolib.smpickle import load_pickle, save_pickle

from robustreg._arguments import check_flag
from robustreg._typing import Floats
from robustreg.base.model import RobustModel


class LinearResults(Results):
    """Coefficients and their predictions.

    Attributes
    ----------
    params
        The coefficients.
    resid, fittedvalues
        For each row used.
    nobs : float
        Frequency weights count as rows.
    n_dropped : int
        Rows left out for missing values.
    """

    # Small values that need the data, and so are worked out before it is removed or saved.
    _statistics: ClassVar[tuple[str, ...]] = ("nobs",)
    # Values with an entry for each row.
    _row_values: ClassVar[tuple[str, ...]] = ("resid", "fittedvalues")

    def __init__(self, model: RobustModel, params: Floats) -> None:
        self.model, self.params = model, params

    @cached_property
    def nobs(self) -> float:
        return self.model.nobs

    @property
    def n_dropped(self) -> int:
        return self.model._observations.n_missing

    @cached_property
    def fittedvalues(self) -> Floats:
        return self.model._exog @ self.params

    @cached_property
    def resid(self) -> Floats:
        return self.model.endog - self.fittedvalues

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The fit's prediction for new data. A row with a missing value gets NaN.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            The formula's variables, or the design's columns. By default, the rows of the fit.
        transform : bool
            False says that `exog` is already a design, although the model has a formula.
        """
        matrix, index = self._design_for(exog, transform)
        return matrix @ self.params if index is None else pd.Series(matrix @ self.params, index)

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Write the result to a path or an open file, in a format that later releases open."""
        if remove_data:
            self.remove_data()
        save_pickle(self, fname)

    @classmethod
    def load(cls, fname: Any) -> Any:
        """Open a saved result. Loading can run code, so the file must come from a source you trust."""
        return load_pickle(fname)

    def remove_data(self) -> None:
        """Forget every row. The table, tests and predictions for new data still work."""
        if self.model.endog is not None:
            for name in self._statistics:
                getattr(self, name)
            self._forget_rows()
            self.model = self.model._without_data()

    def _forget_rows(self) -> None:
        self.__dict__.update(dict.fromkeys(self._row_values))

    def _design_for(self, exog: Any, transform: bool) -> tuple[Floats, pd.Index | None]:
        if exog is not None:
            return self.model._new_design(exog, check_flag("transform", transform))
        self._require_data("A prediction without exog")
        return self.model._exog, self.model.data.row_labels

    def _require_data(self, purpose: str) -> None:
        if self.model.endog is None:
            raise ValueError(f"{purpose} needs the data, which remove_data() has removed")
        self.model._observations.require_unchanged()

    def _copy(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(vars(self))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        from robustreg import _storage

        return _storage.restore_results, (_storage.state_of(self),)


class LinearResultsWrapper(wrapper.ResultsWrapper):
    """Labels a result's arrays as the model's data were labelled."""

    _wrap_attrs: ClassVar[dict[str, str]] = {
        **dict.fromkeys(["params", "bse", "tvalues", "pvalues"], "columns"),
        **dict.fromkeys(["resid", "fittedvalues", "weights", "outlier_shifts"], "rows"),
        **dict.fromkeys(["clipped", "flagged", "kept"], "rows"),
        "normalized_cov_params": "cov",
        "replicates": "replicates",
    }

    def __init__(self, results: LinearResults) -> None:
        self._results = results

    def __reduce__(self) -> tuple[Any, ...]:
        from robustreg import _storage

        return _storage.restore, (_storage.state_of(self._results),)
