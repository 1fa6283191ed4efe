"""The error distributions of the studies, each with mean zero."""

import numpy as np
from scipy import special


def skewed_t(rng, n, q=2.5, skew=0.75):
    """Theodossiou's skewed generalised t with p = 2, so 2q degrees of freedom; variance q / (q - 2)."""
    df = 2 * q
    draws = np.abs(rng.standard_t(df, n)) * np.where(
        rng.random(n) < (1 + skew) / 2, 1 + skew, skew - 1
    )
    mean = 4 * skew * np.sqrt(df) / ((df - 1) * special.beta(0.5, df / 2))
    variance = (1 + 3 * skew**2) * df / (df - 2) - mean**2
    return (draws - mean) * np.sqrt(q / (q - 2) / variance)


def normal(rng, n, sigma=1.0):
    return rng.normal(0, sigma, n)


def lognormal(rng, n, sigma=1.5):
    return rng.lognormal(0, sigma, n) - np.exp(sigma**2 / 2)


def pareto(rng, n, index=2.0):
    return rng.pareto(index, n) - 1 / (index - 1)


PAPER_ERRORS = {"normal": normal, "skewed t": skewed_t, "lognormal": lognormal, "Pareto": pareto}
# The ranges over which the paper varies each law's tail.
TAIL_PARAMETERS = {
    "normal": ("sigma", [1, 2.5, 4]),
    "skewed t": ("q", [2.5, 3.25, 4]),
    "lognormal": ("sigma", [0.25, 1, 2]),
    "Pareto": ("index", [1.5, 2.25, 3]),
}
