"""A progress bar that appears only when work runs long and someone is watching."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

SECONDS_BEFORE_PROGRESS = 2.0


def progress(task: str, total: int | None = None, unit: str = "it") -> "tqdm":
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    delay = SECONDS_BEFORE_PROGRESS
    return tqdm(desc=task, total=total, unit=unit, delay=delay, leave=False, disable=not watched)
