"""Small public data sets for examples and teaching.

The rows of the four classic ones are labelled from 1, as the literature cites them.
"""

from importlib import resources

import pandas as pd

__all__ = ["load_boston", "load_hbk", "load_phones", "load_stars", "load_wood"]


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


def load_stars() -> pd.DataFrame:
    """The 47 stars of the cluster CYG OB1, four of which are giants far from the rest.

    Returns
    -------
    DataFrame
        `log_temperature` at the surface, and `log_light`, the intensity.

    References
    ----------
    Rousseeuw, P. J. and Leroy, A. M. (1987). Robust Regression and Outlier Detection. Wiley,
    page 27. The data are from C. Doom.

    Examples
    --------
    >>> import robustreg as rr
    >>> rr.datasets.load_stars().shape
    (47, 2)
    """
    return _load("stars").rename(index=lambda row: row + 1)


def load_hbk() -> pd.DataFrame:
    """Hawkins, Bradu and Kass's 75 artificial rows: 1 to 10 have bad leverage, and 11 to 14 good.

    Returns
    -------
    DataFrame
        `x1`, `x2`, `x3` and the response `y`.

    References
    ----------
    Hawkins, D. M., Bradu, D. and Kass, G. V. (1984). Location of several outliers in multiple
    regression data using elemental sets. Technometrics 26, 197-208.

    Examples
    --------
    >>> import robustreg as rr
    >>> rr.datasets.load_hbk().shape
    (75, 4)
    """
    return _load("hbk").rename(index=lambda row: row + 1)


def load_wood() -> pd.DataFrame:
    """The specific gravity of 20 samples of wood, with rows 4, 6, 8 and 19 replaced by outliers.

    Returns
    -------
    DataFrame
        Five anatomical measures, `x1` to `x5`, and the response `y`.

    References
    ----------
    Draper, N. R. and Smith, H. (1966). Applied Regression Analysis. Wiley, page 227, as altered in
    Rousseeuw, P. J. and Leroy, A. M. (1987). Robust Regression and Outlier Detection. Wiley,
    page 243.

    Examples
    --------
    >>> import robustreg as rr
    >>> rr.datasets.load_wood().shape
    (20, 6)
    """
    return _load("wood").rename(index=lambda row: row + 1)


def load_phones() -> pd.DataFrame:
    """International telephone calls from Belgium, 1950 to 1973. The years 1964 to 1969 are far off.

    Returns
    -------
    DataFrame
        `year` of the century, and `calls` in tens of millions.

    References
    ----------
    Rousseeuw, P. J. and Leroy, A. M. (1987). Robust Regression and Outlier Detection. Wiley,
    page 26. The data are from the Belgian Statistical Survey.

    Examples
    --------
    >>> import robustreg as rr
    >>> rr.datasets.load_phones().shape
    (24, 2)
    """
    return _load("phones").rename(index=lambda row: row + 1)


def _load(name: str) -> pd.DataFrame:
    with (resources.files(__name__) / f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file)
