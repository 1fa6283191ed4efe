"""Coverage of 95% intervals: python docs/replication/coverage_study.py [samples]

The design is that of Wang, Zheng, Zhou and Zhou: five covariates, uniform on (-1.5, 1.5). Errors
have mean zero. Heteroskedastic ones are multiplied by exp(x1 / 2). Clustered ones add a draw shared
by five rows to a draw of each row's own, and x1 is then constant within a cluster.
"""

import itertools
import sys

import numpy as np
import statsmodels.api as sm
from joblib import Parallel, delayed
from laws import lognormal, normal, pareto

import robustreg as rr

TRUTH = np.array([5, 1, -1, 1, -1, 1])
ERRORS = {
    "normal": normal,
    "t3": lambda rng, n: rng.standard_t(3, n),
    "lognormal": lognormal,
    "Pareto": pareto,
}
STRUCTURES = ["constant", "heteroskedastic", "clustered"]
SIZES = [50, 500, 5000]
INTERVALS = ["OLS", "skew-aware", "Wald", "percentile", "two-step"]


def intervals(rng, n, errors, structure):
    design = sm.add_constant(rng.uniform(-1.5, 1.5, (n, 5)))
    noise, cov_type, options = ERRORS[errors](rng, n), "HC3", {}
    if structure == "heteroskedastic":
        noise *= np.exp(design[:, 1] / 2)
    if structure == "clustered":
        groups = np.arange(n) // 5
        design[:, 1] = design[groups, 1]
        noise += ERRORS[errors](rng, n // 5)[groups]
        cov_type, options = "cluster", {"groups": groups}
    y = design @ TRUTH + noise
    model = rr.AdaptiveHuberRLM(y, design)
    fits = [
        sm.OLS(y, design).fit(cov_type=cov_type, cov_kwds=options, use_t=True),
        model.fit("adaptive", cov_type, options),
        model.fit("adaptive", cov_type, options, "wald"),
        model.fit("adaptive", "bootstrap", {"n_boot": 199, "rng": rng, **options}, "percentile"),
        model.fit("two-step", cov_type, options),
    ]
    return [fit.conf_int() for fit in fits]


def row(seed, samples, structure, errors, n):
    rng = np.random.default_rng(seed)
    bounds = np.array([intervals(rng, n, errors, structure) for _ in range(samples)])
    covered = 100 * ((bounds[..., 0] <= TRUTH) & (bounds[..., 1] >= TRUTH)).mean(axis=0)
    widths = np.median(np.diff(bounds)[:, :2, 1, 0], axis=0)
    cells = [f"{each[0]:.1f} / {each[1]:.1f}" for each in covered]
    rest = f"{covered[1, 2:].min():.1f} to {covered[1, 2:].max():.1f}"
    return [structure, errors, str(n), *cells, rest, f"{widths[1] / widths[0]:.2f}"]


if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    cells = enumerate(itertools.product(STRUCTURES, ERRORS, SIZES))
    rows = Parallel(-1)(delayed(row)(seed, samples, *cell) for seed, cell in cells)
    header = ["Structure", "Errors", "n", *INTERVALS, "skew-aware, x2 to x5", "Width"]
    for line in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(line), "|")
