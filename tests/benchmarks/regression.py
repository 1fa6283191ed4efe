"""Adaptive Huber regression beside its peers: python tests/benchmarks/regression.py [section ...]

Every time is that of the public call, constructor included.
"""

import itertools
import sys
import time
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import HuberRegressor
from timing import ERRORS, header, peak_bytes, report, seconds, simulate

import robustreg as rr
import robustreg.formula.api as smf

CASES = list(itertools.product(ERRORS, [0, 0.5, 0.9]))


def jobs(y, Z):
    return {
        "F": lambda: np.linalg.solve(Z.T @ Z, Z.T @ y),
        "default": lambda: rr.AdaptiveHuberRLM(y, Z).fit(),
        "two-step": lambda: rr.AdaptiveHuberRLM(y, Z).fit("two-step"),
        "default with HC3": lambda: rr.AdaptiveHuberRLM(y, Z).fit().bse,
        "sm.OLS": lambda: sm.OLS(y, Z).fit(),
        "sm.RLM": lambda: sm.RLM(y, Z).fit(),
        "HuberRegressor": lambda: HuberRegressor(fit_intercept=False).fit(Z, y),
        "bootstrap": lambda: rr.AdaptiveHuberRLM(y, Z).fit("adaptive", "bootstrap").bse,
        "two-step bootstrap": lambda: rr.AdaptiveHuberRLM(y, Z).fit("two-step", "bootstrap").bse,
    }


def against(yardstick, targets, n, d, cases=CASES, least=5):
    runs = []
    for seed, case in enumerate(cases):
        every = jobs(*simulate(n, d, *case, seed))
        runs.append(seconds({name: every[name] for name in [yardstick, *targets]}, least=least))
    for name, target in targets.items():
        ratios = [run[name] / run[yardstick] for run in runs]
        report(f"{name}, {n:,} x {d}", ratios, yardstick, target)


def large():
    for n in (100_000, 1_000_000):
        against("F", {"default": 4, "two-step": 7, "default with HC3": 9}, n, 20)
    against("F", {"default": 3, "two-step": 3}, 20_000, 200)


def small():
    against("sm.OLS", {"default": 1.5, "two-step": None, "default with HC3": None}, 500, 5)


def peers():
    against("sm.OLS", dict.fromkeys(["sm.RLM", "HuberRegressor"]), 500, 5)
    # One after another, F first: SciPy's idle threads would slow a yardstick that took turns.
    names, runs = ["F", "sm.OLS", "sm.RLM", "HuberRegressor"], []
    for seed, case in enumerate(CASES[::2]):
        time.sleep(1)
        every = jobs(*simulate(100_000, 20, *case, seed))
        runs.append({name: seconds({name: every[name]}, 0.5, least=2)[name] for name in names})
    for name in names[1:]:
        report(f"{name}, 100,000 x 20", [run[name] / run["F"] for run in runs], "F")


def formula():
    ratios = []
    for n, n_levels in [(300_000, 5), (300_000, 50), (1_000_000, 12)]:
        y, Z = simulate(n, 5, "lognormal", 0.5)
        frame = pd.DataFrame(Z[:, 1:], columns=list("abcde")).assign(y=y)
        frame["g"] = np.random.default_rng(1).choice([f"level {k}" for k in range(n_levels)], n)
        text = "y ~ a + b + c + d + e + g"
        calls = {
            f: lambda f=f, frame=frame, text=text: f(text, frame).fit().bse
            for f in (smf.adaptive_huber, smf.ols)
        }
        ours, theirs = seconds(calls, least=3).values()
        ratios.append(ours / theirs)
    report("formula with a string factor and errors, 300,000 rows and more", ratios, "smf.ols", 0.6)


def memory():
    y, Z = simulate(1_000_000, 20, "lognormal", 0.5)
    every = jobs(y, Z)
    ratios = [
        peak_bytes(every[job]) / Z.nbytes for job in ("default", "two-step", "default with HC3")
    ]
    report("peak memory beyond the input, 1,000,000 x 20", ratios, "the design", 1)


def bootstrap():
    against("sm.RLM", {"bootstrap": 15, "two-step bootstrap": 20}, 500, 5)
    for method in ("adaptive", "two-step"):
        ratios = []
        for seed, case in enumerate(CASES[::2]):
            y, Z = simulate(100_000, 20, *case, seed)

            def fit(*args, y=y, Z=Z, method=method):
                return rr.AdaptiveHuberRLM(y, Z).fit(method, *args)

            times = seconds(
                {"fit": fit, "all": lambda: fit("bootstrap", {"n_boot": 200}).bse}, least=3
            )
            ratios.append(times["all"] / 200 / times["fit"])
        report(f"one {method} replicate, 100,000 x 20", ratios, "a fresh fit", 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = {each.__name__: each for each in (large, small, formula, memory, bootstrap, peers)}
    header()
    for name in sys.argv[1:] or sections:
        sections[name]()
