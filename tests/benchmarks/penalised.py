"""Penalised Huber regression beside scikit-learn's lasso: python tests/benchmarks/penalised.py [rows]"""

import signal
import sys
import warnings
from contextlib import suppress

import numpy as np
from sklearn.linear_model import LassoCV, lasso_path
from timing import ERRORS, header, peak_bytes, report, seconds, simulate

import robustreg as rr

MOST_SECONDS = 20
SIZES = {250: 1_000, 1_000: 20_000}
PAIRS = [
    ("path of 100 alphas at the adaptive tau", "adaptive path", "lasso_path", 1.8),
    ("path of 100 alphas at the classical tau", "path", "lasso_path", 1.8),
    ("five-fold choice of alpha at the classical tau", "choice", "LassoCV", 2),
    ("default fit", "default", "LassoCV", 8),
    ("two-step fit", "two-step", "LassoCV", None),
    ("two-step fit with the MCP", "mcp", "LassoCV", None),
]


def capped(job):
    """A peer that is still running after `MOST_SECONDS` is stopped, which only flatters it."""

    def stop(*_):
        raise TimeoutError

    def run():
        signal.signal(signal.SIGALRM, stop)
        signal.alarm(MOST_SECONDS)
        with suppress(TimeoutError):
            job()
        signal.alarm(0)

    return run


def jobs(n, d, errors, correlation):
    """Twenty coefficients are 3. The fixed taus are those that the two rules give for the true errors."""
    design = simulate(n, d, errors, correlation)[1]
    noise = ERRORS[errors](np.random.default_rng(1), n)
    y = 3 + 3 * design[:, 1:21].sum(axis=1) + noise
    norm = rr.norms.MADHuber().calibrate(noise)
    fixed = rr.norms.FixedHuber(norm.tau)
    adaptive = rr.norms.FixedHuber(rr.adaptive_mean(noise, z=np.log(n * d)).tau)
    # scikit-learn gets its favourite input: centred and in Fortran order.
    centred, response = np.asfortranarray(design[:, 1:] - design[:, 1:].mean(axis=0)), y - y.mean()
    return design, {
        "lasso_path": capped(lambda: lasso_path(centred, response, eps=0.05)),
        "LassoCV": capped(lambda: LassoCV(eps=0.01, cv=5).fit(centred, y)),
        "path": lambda: rr.AdaptiveHuberRLM(y, design, fixed).regularization_path(),
        "adaptive path": lambda: rr.AdaptiveHuberRLM(y, design, adaptive).regularization_path(),
        "choice": lambda: rr.AdaptiveHuberRLM(y, design, fixed).fit_regularized(),
        "default": lambda: rr.AdaptiveHuberRLM(y, design).fit_regularized(),
        "two-step": lambda: rr.AdaptiveHuberRLM(y, design).fit_regularized("two-step"),
        "mcp": lambda: rr.AdaptiveHuberRLM(y, design).fit_regularized("two-step", penalty="mcp"),
    }


def tall_jobs(errors):
    y, design = simulate(200_000, 8, errors, 0.5)
    return {
        "default": lambda: rr.AdaptiveHuberRLM(y, design).fit_regularized(),
        "LassoCV": lambda: LassoCV(cv=5).fit(design[:, 1:], y),
    }


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn")
    header()
    runs = [seconds(tall_jobs(errors), least=3) for errors in ERRORS]
    ratios = [run["default"] / run["LassoCV"] for run in runs]
    report("default fit, 200,000 x 8, correlation 0.5", ratios, "LassoCV", 2)
    for n in map(int, sys.argv[1:] or SIZES):
        for correlation in (0, 0.7):
            cases = [jobs(n, SIZES[n], errors, correlation) for errors in ERRORS]
            runs = [seconds(every, least=3 if n < 1000 else 1) for _, every in cases]
            for work, ours, theirs, target in PAIRS:
                label = f"{work}, {n:,} x {SIZES[n]:,}, correlation {correlation}"
                report(label, [run[ours] / run[theirs] for run in runs], theirs, target)
        design, every = cases[0]
        ratios = [peak_bytes(every[job]) / design.nbytes for job in ("path", "default")]
        report(f"peak memory beyond the input, {n:,} x {SIZES[n]:,}", ratios, "the design", 3)
