"""Instruments beside linearmodels, which must be installed: python tests/benchmarks/instruments.py"""

import numpy as np
import pandas as pd
from linearmodels.iv import IV2SLS
from timing import ERRORS, header, report, seconds, simulate

import robustreg as rr
import robustreg.formula.api as smf

# Rows, exogenous regressors, endogenous ones and instruments.
SIZES = [(500, 5, 1, 1), (100_000, 20, 1, 2), (1_000_000, 10, 2, 4)]


def jobs(errors, n, n_exogenous, k, m):
    """For each way to call them: our fit and theirs, each with standard errors."""
    (y, W), rng = simulate(n, n_exogenous, errors, 0.5), np.random.default_rng(1)
    Z, hidden = rng.standard_normal((n, m)), rng.standard_normal((n, 1))
    D = Z @ np.eye(k)[np.arange(m) % k] + hidden + rng.standard_normal((n, k))
    y = y + D.sum(axis=1) + hidden[:, 0]
    X, groups = np.hstack([D, W]), rng.integers(n // 20, size=n)
    parts = [
        pd.DataFrame(a).add_prefix(name) for name, a in {"w": W[:, 1:], "d": D, "z": Z}.items()
    ]
    data, (w, d, z) = pd.concat(parts, axis=1).assign(y=y), (" + ".join(each) for each in parts)

    def ours(*covariance):
        return rr.AdaptiveHuberRLM(y, X, endogenous=range(k), instruments=Z).fit(*covariance).bse

    def theirs(**covariance):
        return IV2SLS(y, W, D, Z).fit(**covariance).std_errors

    return {
        "arrays": {"ours": ours, "theirs": theirs},
        "clustered": {
            "ours": lambda: ours("adaptive", "CR1", {"groups": groups}),
            "theirs": lambda: theirs(cov_type="clustered", clusters=groups),
        },
        "formula": {
            "ours": lambda: smf.adaptive_huber(f"y ~ {w} | {d} ~ {z}", data).fit().bse,
            "theirs": lambda: (
                IV2SLS.from_formula(f"y ~ 1 + {w} + [{d} ~ {z}]", data).fit().std_errors
            ),
        },
    }


if __name__ == "__main__":
    header()
    for size in SIZES:
        cases = [jobs(errors, *size) for errors in ERRORS]
        for call in cases[0]:
            runs = [seconds(case[call], least=3) for case in cases]
            work = "{:,} x {}, {} endogenous, {} instruments, {}".format(*size, call)
            report(work, [run["ours"] / run["theirs"] for run in runs], "linearmodels' IV2SLS", 0.5)
