"""Many parameters at once: python tests/benchmarks/many.py"""

import math
import subprocess

import numpy as np
from timing import ERRORS, header, peak_bytes, report, seconds, simulate

import robustreg as rr

LIMMA = """
Y <- matrix(rt(240000, 2.5), 20000)
design <- model.matrix(~ gl(2, 6) + gl(3, 1, 12))
cat(median(replicate(15, system.time(limma::eBayes(limma::lmFit(Y, design)))[["elapsed"]])))
"""


def draw(errors, *shape):
    return ERRORS[errors](np.random.default_rng(0), shape)


def jobs(errors):
    """For each piece of work: our call, the yardstick, its name, and the target."""
    X, x, small, pairs = (
        draw(errors, *s) for s in [(100, 20_000), (10**6,), (200, 30), (465, 19_900)]
    )
    design = simulate(200, 5, errors, 0.5)[1]
    Y = draw(errors, 200, 10_000) + design[:, [1]]

    def loop():
        return [rr.AdaptiveHuberRLM(y, design).fit().bse for y in Y.T]

    return {
        "means of 100 x 20,000": (
            lambda: rr.adaptive_mean(X),
            lambda: np.median(X, axis=0),
            "np.median",
            3,
        ),
        "one mean of 1,000,000": (
            lambda: rr.adaptive_mean(x),
            lambda: np.median(x),
            "np.median",
            1,
        ),
        "covariance of 200 x 30": (
            lambda: rr.adaptive_cov(small),
            lambda: np.median(pairs, axis=1),
            "row medians of 465 x 19,900",
            2.5,
        ),
        "10,000 responses, 200 x 5, with errors": (
            lambda: rr.adaptive_huber_many(Y, design),
            loop,
            "our own loop",
            0.05,
        ),
    }


def covariance_seconds(errors, size):
    X = draw(errors, 200, size)
    return seconds({"ours": lambda: rr.adaptive_cov(X)}, least=1)["ours"] / math.comb(size + 1, 2)


def gene_seconds(errors):
    Y, data = draw(errors, 12, 20_000), {"group": np.repeat([*"ab"], 6), "batch": [*"uvw"] * 4}

    def job():
        rr.adaptive_huber_many(Y, "~ group + batch", data, "moderated").test("group")

    return seconds({"ours": job})["ours"]


if __name__ == "__main__":
    header()
    cases = [jobs(errors) for errors in ERRORS]
    for work, (_, _, unit, target) in cases[0].items():
        runs = [
            seconds({"ours": case[work][0], "theirs": case[work][1]}, least=3) for case in cases
        ]
        report(work, [run["ours"] / run["theirs"] for run in runs], unit, target)
    pairs = draw("t2.5", 465, 19_900)
    each_entry = seconds({"medians": lambda: np.median(pairs, axis=1)})["medians"] / len(pairs)
    for size in (300, 1000):
        ratios = [covariance_seconds(errors, size) / each_entry for errors in ERRORS]
        report(f"an entry of a covariance of 200 x {size:,}", ratios, "np.median of 19,900", 1.25)
    limma = float(subprocess.check_output(["Rscript", "-e", LIMMA]))
    ratios = [gene_seconds(errors) / limma for errors in ERRORS]
    report("moderated test of 20,000 genes x 12 samples", ratios, "limma's lmFit and eBayes", 1)
    X, design = draw("lognormal", 200, 100_000), simulate(200, 5, "t2.5", 0)[1]
    calls = [lambda: rr.mean_test(X), lambda: rr.adaptive_huber_many(X, design)]
    report(
        "peak memory beyond the input, 200 x 100,000",
        [peak_bytes(f) / X.nbytes for f in calls],
        "the input",
    )
