"""Sizes past which input is refused before any memory is allocated for it."""

from robustreg._typing import Floats
from robustreg.exceptions import DataError

MAX_DESIGN_CELLS = 10**9
MAX_TERM_COLUMNS = 10_000
MAX_EXPANDED_ROWS = 5 * 10**7
GB_PER_CELL = 8e-9


def check_expansion(counts: Floats | None, purpose: str) -> None:
    """Guard the few jobs that must write out the rows that frequency weights stand for."""
    if counts is not None and counts.sum() > MAX_EXPANDED_ROWS:
        raise DataError(
            f"freq_weights sum to {counts.sum():,.0f}, and {purpose} needs every repeated row; "
            f"the limit is {MAX_EXPANDED_ROWS:,}. If they are sampling weights, pass them as weights."
        )


def check_cells(n_rows: int, n_columns: int, advice: str) -> None:
    if n_rows * n_columns > MAX_DESIGN_CELLS:
        raise DataError(
            f"A design of {n_rows:,} rows and {n_columns:,} columns needs "
            f"{GB_PER_CELL * n_rows * n_columns:,.0f} GB of memory; the limit is "
            f"{GB_PER_CELL * MAX_DESIGN_CELLS:.0f} GB. {advice}"
        )


def check_term(name: str, n_rows: int, n_columns: int) -> None:
    advice = (
        f"The term {name!r} has {n_columns:,} columns. Give a spline fewer. Absorb a factor of many "
        "levels, as in 'y ~ x | firm', or remove an identifier and use clustered standard errors."
    )
    if n_columns > MAX_TERM_COLUMNS:
        raise DataError(f"A factor or spline is limited to {MAX_TERM_COLUMNS:,} columns. {advice}")
    check_cells(n_rows, n_columns, advice)
