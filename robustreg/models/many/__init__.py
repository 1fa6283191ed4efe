"""One design, many responses."""

from robustreg.models.many.fit import adaptive_huber_many
from robustreg.models.many.results import ManyResults

__all__ = ["ManyResults", "adaptive_huber_many"]
