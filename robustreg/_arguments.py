"""Checks on arguments, with errors that name the argument and what it accepts."""

import math
import sys
import warnings
from collections.abc import Collection, Iterable
from functools import cache
from numbers import Integral, Real
from typing import TypeAlias, get_args

import numpy as np

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None

_choices = cache(get_args)
_LIBRARIES = ("robustreg.", "statsmodels.", "functools")


def listed(items: Iterable[object], most: int = 12) -> str:
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def check_choice(name: str, value: object, literal: object) -> None:
    if not isinstance(value, str) or value not in _choices(literal):
        raise ValueError(f"{name} must be one of {listed(_choices(literal))}, not {value!r}")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_count(name: str, value: object, least: int, most: float = math.inf) -> int:
    wanted = f"of at least {least}" if most == math.inf else f"from {least} to {int(most):,}"
    message = f"{name} must be a whole number {wanted}, not {value!r}"
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(message)
    if not least <= int(value) <= most:
        raise ValueError(message)
    return int(value)


def check_positive(name: str, value: object, below: float = math.inf) -> float:
    wanted = "a positive, finite number" if below == math.inf else f"between 0 and {below:g}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be {wanted}, not {value!r}")
    if not 0 < float(value) < below:
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return float(value)


def check_keywords(owner: str, given: Iterable[str], accepted: Collection[str]) -> None:
    if unknown := [key for key in given if key not in accepted]:
        raise ValueError(
            f"{owner} does not accept {listed(unknown)}; it takes {listed(accepted) or 'none'}"
        )


def generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        message = f"rng must be a non-negative integer, a numpy Generator or None, not {rng!r}"
        raise type(error)(message) from None


def lasting_seed(rng: Seed) -> int:
    """A seed that gives the same draws each time that it is used."""
    source = generator(rng)
    return int(rng) if isinstance(rng, int | np.integer) else int(source.integers(2**63))


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep the call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
