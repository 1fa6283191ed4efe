"""The data that a formula is evaluated on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from robustreg._data.arrays import to_pandas
from robustreg._data.rows import Rows
from robustreg.exceptions import DataError


class Table:
    """The selected rows of a frame, and `extras`: variables beside it that have the same rows."""

    def __init__(self, rows: Rows, extras: dict[str, Any]) -> None:
        assert rows.frame is not None
        self.rows, self.extras = rows, extras
        self.index, self.labels = rows.index, rows.frame.columns

    @classmethod
    def of(cls, data: Any) -> "Table":
        """From a pandas, polars or Arrow frame, a mapping of columns, or records."""
        data, extras = to_pandas(data), {}
        if isinstance(data, Mapping):
            extras = {name: value for name, value in data.items() if np.ndim(value) == 2}
            columns = {name: value for name, value in data.items() if name not in extras}
            lengths = [len(value) for value in data.values() if np.ndim(value)]
            labelled = any(isinstance(value, pd.Series) for value in columns.values())
            index = None if labelled else pd.RangeIndex(max(lengths, default=len(data) and 1))
            try:
                data = pd.DataFrame(columns, index=index)
            except ValueError as error:
                raise DataError(f"The columns of the data do not line up: {error}") from None
        elif isinstance(data, np.ndarray) and data.dtype.names:
            data = pd.DataFrame(data)
        if not isinstance(data, pd.DataFrame):
            raise TypeError(
                "The data for a formula must be a pandas or polars DataFrame or a dict of columns, "
                f"not {type(data).__name__}"
            )
        # The shallow copy keeps its rows if the user later sorts or filters the frame in place.
        return cls(Rows(len(data), data.index, data.copy(deep=False)), extras)

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, label: Any) -> bool:
        return label in self.extras or label in self.labels

    def __getitem__(self, label: Any) -> Any:
        if label not in self.extras:
            return self.rows.column(label)
        value = self.rows.align(self.extras[label], label)
        if isinstance(value, np.ndarray) and value.ndim == 2:
            return value
        return (pd.Series(value) if value.ndim == 1 else value).set_axis(self.index)
