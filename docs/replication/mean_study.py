"""The paper's Figures 1 to 3: python docs/replication/mean_study.py [samples]

Three estimators of a mean from 100 values. The figure is written beside this script.
"""

import sys
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from laws import PAPER_ERRORS, TAIL_PARAMETERS
from matplotlib import pyplot

import robustreg as rr

NAMES = ["sample mean", "cross-validated", "adaptive"]


def errors(law, samples, *parameter):
    """The estimators' errors, and the seconds that each took."""
    draws = law(np.random.default_rng(0), 100 * samples, *parameter).reshape(samples, 100)
    norm, ones = rr.norms.CrossValidatedHuber(cv=5), np.ones((100, 1))
    estimators = [
        np.mean,
        lambda x: rr.AdaptiveHuberRLM(x, ones, norm).fit("one-step").params[0],
        lambda x: rr.adaptive_mean(x).mean,
    ]
    found, seconds = [], []
    for estimator in estimators:
        started = time.perf_counter()
        found.append([estimator(x) for x in draws])
        seconds.append(time.perf_counter() - started)
    return np.abs(found).T, seconds


if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    figure, axes = pyplot.subplots(3, 4, figsize=(12, 8), layout="constrained")
    levels = np.linspace(0.5, 1, 101)
    print("| Errors | Estimator | Median error | 99% quantile | Largest |\n|---|---|---|---|---|")
    for (name, law), (boxes, quantiles, tails) in zip(PAPER_ERRORS.items(), axes.T, strict=True):
        label, values = TAIL_PARAMETERS[name]
        settings = [(), *((value,) for value in values)]
        (main, seconds), *others = Parallel(-1)(delayed(errors)(law, samples, *s) for s in settings)
        boxes.boxplot(
            main, tick_labels=[each.replace(" ", "\n").replace("-", "-\n") for each in NAMES]
        )
        boxes.set(title=name, ylabel="Absolute error")
        quantiles.semilogy(levels, np.quantile(main, levels, axis=0), label=NAMES)
        quantiles.set(xlabel="Level", ylabel="Quantile of the error")
        tails.semilogy(values, [np.quantile(run, 0.99, axis=0) for run, _ in others], "o-")
        tails.set(xlabel=label, ylabel="99% quantile of the error")
        for estimator, column in zip(
            NAMES, np.quantile(main, [0.5, 0.99, 1], axis=0).T, strict=True
        ):
            print(f"| {name} | {estimator} |", *(f"{value:.2f} |" for value in column))
    print(
        f"Cross-validation took {seconds[1] / seconds[2]:.0f} times as long as the adaptive mean."
    )
    axes[1, 0].legend()
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=70)
