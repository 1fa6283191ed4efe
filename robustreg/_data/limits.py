"""Sizes past which input is refused before any memory is allocated for it."""

from robustreg._typing import Floats
from robustreg.exceptions import DataError

MAX_DESIGN_CELLS = 10**9
MAX_TERM_COLUMNS = 10_000
MAX_EXPANDED_ROWS = 5 * 10**7


def check_expansion(counts: Floats | None, purpose: str) -> None:
    """Guard the few jobs that must write out the rows that frequency weights stand for."""
    if counts is not None and counts.sum() > MAX_EXPANDED_ROWS:
        raise DataError(
            f"freq_weights sum to {counts.sum():,.0f}, and {purpose} needs every repeated row; "
            f"the limit is {MAX_EXPANDED_ROWS:,}. If they are sampling weights, pass them as weights."
        )
