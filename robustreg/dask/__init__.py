"""Adaptive Huber regression on a Dask DataFrame. It needs the ``dask`` extra."""

try:
    import dask.dataframe  # noqa: F401
except ImportError as error:
    raise ImportError('robustreg.dask needs Dask: pip install "dask[dataframe]"') from error

from robustreg.dask.model import DaskAdaptiveHuber, adaptive_huber

__all__ = ["DaskAdaptiveHuber", "adaptive_huber"]
