"""patsy's stateful transforms, such as center() and the splines, made safe and quick."""

from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustreg._data.arrays import require_finite
from robustreg._typing import Bools, Ints
from robustreg.exceptions import DataError


class _Standardize(patsy.state.Standardize):
    """patsy's, but learning from a whole chunk at once where patsy loops over the rows."""

    current_n: int
    current_mean: Any
    current_M2: Any

    def memorize_chunk(
        self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> None:
        x = np.asarray(x, dtype=float).reshape(len(x), -1)
        mean, seen = x.mean(axis=0), self.current_n
        squares = ((x - mean) ** 2).sum(axis=0)
        self.current_n = seen + len(x)
        if seen:
            gap = mean - self.current_mean
            squares += self.current_M2 + gap * gap * seen * len(x) / self.current_n
            mean -= gap * seen / self.current_n
        self.current_mean, self.current_M2 = mean, squares


FASTER_BUILTINS = dict.fromkeys(["standardize", "scale"], patsy.stateful_transform(_Standardize))


class OnCompleteRows:
    """Shields a patsy transform from missing values and from rows that the model drops."""

    def __init__(self, inner: Any, code: str, rows: Bools, learn_from: Ints | None) -> None:
        self.inner, self.code, self.rows, self.learn_from = inner, code, rows, learn_from

    def memorize_chunk(self, *args: Any, **kwargs: Any) -> None:
        assert self.learn_from is not None
        rows = self.learn_from[self._complete(args)[self.learn_from]]
        if not len(rows):
            raise DataError(f"{self.code} is missing in every row, so there are no observations")
        self.inner.memorize_chunk(*self._take(args, rows), **kwargs)

    def memorize_finish(self) -> None:
        self.inner.memorize_finish()

    def transform(self, *args: Any, **kwargs: Any) -> Any:
        complete = self._complete(args)
        values = np.asarray(self.inner.transform(*self._take(args, complete), **kwargs))
        if complete.all():
            return values
        filled = np.full((len(complete), *values.shape[1:]), np.nan, np.result_type(values, float))
        filled[complete] = values
        return filled

    def _is_data(self, argument: Any) -> bool:
        return getattr(argument, "shape", ())[:1] == self.rows.shape

    def _complete(self, args: tuple[Any, ...]) -> Bools:
        complete = self.rows.copy()
        for values in map(np.asarray, filter(self._is_data, args)):
            complete &= ~pd.isna(values).reshape(len(values), -1).any(axis=1)
            if values.dtype.kind == "f":
                inside = values[complete]
                labels = [f"The argument of {self.code}"] * (inside[:1].size or 1)
                require_finite(inside, labels, np.flatnonzero(complete), None)
        return complete

    def _take(self, args: tuple[Any, ...], rows: Any) -> list[Any]:
        return [np.asarray(each)[rows] if self._is_data(each) else each for each in args]
