"""Loh's simulations and ours: python docs/replication/contamination_study.py [samples]

Hers have n = 200, p = 40, coefficients of unit length, no intercept, and signed Lomax draws: noise of
index 2, and covariates of index 2 ("heavy") or 4 ("adversarial"). In the latter, 10 rows have every
covariate at 10, and those and 10 more have a response of 200.
"""

import sys
import warnings

import numpy as np
import statsmodels.api as sm
from joblib import Parallel, delayed
from laws import lognormal, normal

import robustreg as rr
from robustreg.exceptions import FilterWarning


def lomax(rng, index, size):
    return rng.pareto(index, size) * rng.choice([-1, 1], size)


def slides(seed, adversarial):
    warnings.simplefilter("ignore", FilterWarning)
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=40)
    truth /= np.linalg.norm(truth)
    X = lomax(rng, 4 if adversarial else 2, (200, 40))
    y = X @ truth + lomax(rng, 2, 200)
    if adversarial:
        X[:10], y[:20] = 10, 200
    norm, trimming = (
        rr.norms.FixedHuber(0.5),
        {"n_trim": 30 if adversarial else 20, "reweight": False},
    )
    hers = {"n_remove": 30 if adversarial else 10, "whiten": False}
    fits = {
        "OLS": sm.OLS(y, X).fit(),
        "Huber": rr.AdaptiveHuberRLM(y, X, norm).fit("one-step"),
        "filtered Huber": rr.FilteredRLM(y, X, norm).fit(**hers),
        "Huber, default filter": rr.FilteredRLM(y, X, norm).fit(),
        "LAD": rr.LAD(y, X).fit(),
        "filtered LAD": rr.FilteredRLM(y, X).fit("lad", **hers),
        "filtered LAD, post-processed": rr.FilteredRLM(y, X).fit("lad", True, **hers),
        "LTS": rr.LTS(y, X).fit(**trimming),
        "filtered LTS": rr.FilteredRLM(y, X).fit("lts", **hers, **trimming),
        "filtered LTS, post-processed": rr.FilteredRLM(y, X).fit("lts", True, **hers, **trimming),
        "MM": rr.MM(y, X).fit(),
    }
    return {name: np.linalg.norm(fit.params - truth) for name, fit in fits.items()}


def clean(seed, n, d):
    rng = np.random.default_rng(seed)
    y, design = rng.normal(size=n), sm.add_constant(rng.normal(size=(n, d)))
    fits = [
        rr.FilteredRLM(y, design).fit(),
        rr.AdaptiveHuberRLM(y, design, rr.norms.MADHuber()).fit("one-step"),
        sm.OLS(y, design).fit(),
    ]
    return [fit.params @ fit.params for fit in fits]


def bad_leverage(seed, share):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 5))
    y = X.sum(axis=1) + rng.normal(size=200)
    X[: int(200 * share)] += 10
    y[: int(200 * share)] -= 50
    return np.linalg.norm(rr.MM(y, sm.add_constant(X)).fit().params[1:] - 1)


def covers(seed, n, errors):
    rng = np.random.default_rng(seed)
    y, design = errors(rng, n), sm.add_constant(rng.normal(size=(n, 3)))
    fits = [model(y, design).fit() for model in (rr.LAD, rr.MM, rr.FilteredRLM, rr.LTS)]
    return np.mean([fit.pvalues[1:] > 0.05 for fit in fits], axis=1)


def repeat(study, samples, *args):
    return Parallel(-1)(delayed(study)(seed, *args) for seed in range(samples))


if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    runs = [repeat(slides, samples, adversarial) for adversarial in (False, True)]
    print("| Median l2 error | Heavy | Adversarial |\n|---|---|---|")
    for name in runs[0][0]:
        print(f"| {name} |", *(f"{np.median([one[name] for one in run]):.2f} |" for run in runs))
    print("\n| n | d | Efficiency against Huber | Against OLS |\n|---|---|---|---|")
    for n, d in [(200, 2), (200, 5), (200, 20), (1000, 5)]:
        filtered, huber, ols = np.mean(repeat(clean, 5 * samples, n, d), axis=0)
        print(f"| {n} | {d} | {huber / filtered:.1%} | {ols / filtered:.1%} |")
    print("\n| Bad leverage | MM's median error | Largest |\n|---|---|---|")
    for share in (0, 0.2, 0.4):
        errors = repeat(bad_leverage, samples, share)
        print(f"| {share:.0%} | {np.median(errors):.2f} | {max(errors):.2f} |")
    print("\n| Errors | n | LAD | MM | filtered Huber | LTS |\n|---|---|---|---|---|---|")
    for n, errors in [(50, normal), (50, lognormal), (300, normal), (300, lognormal)]:
        shares = np.mean(repeat(covers, samples, n, errors), axis=0)
        print(f"| {errors.__name__} | {n} |", *(f"{share:.1%} |" for share in shares))
