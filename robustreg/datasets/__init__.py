"""Small public data sets for examples and teaching."""

from importlib import resources

import pandas as pd

__all__ = ["load_boston"]


def load_boston() -> pd.DataFrame:
    """Housing and crime in 506 census tracts of Boston, 1970.

    The source's column derived from the share of Black residents is left out.

    Returns
    -------
    DataFrame
        ============  ==============================================================
        crime         crimes per head in the town; its kurtosis is 39.75
        zoned         percent of residential land zoned for lots over 25,000 sq ft
        industry      percent of the town's acres in non-retail business
        river         1 if the tract borders the Charles River
        nox           nitrogen oxides, in parts per ten million
        rooms         mean number of rooms in a dwelling
        age           percent of owner-occupied homes built before 1940
        dist          weighted mean distance to five centres of employment
        highways      index of access to radial highways
        tax           property tax for each $10,000 of value
        pupil_ratio   pupils for each teacher in the town
        lower_status  percent of residents whom the source classes as lower status
        value         median value of owner-occupied homes in $1,000, capped at 50
        ============  ==============================================================

    References
    ----------
    Harrison, D. and Rubinfeld, D. L. (1978). Hedonic housing prices and the demand for clean air.
    Journal of Environmental Economics and Management 5, 81-102.

    Examples
    --------
    >>> import robustreg as rr
    >>> rr.datasets.load_boston().shape
    (506, 13)
    """
    return _load("boston")


def _load(name: str) -> pd.DataFrame:
    with (resources.files(__name__) / f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)
