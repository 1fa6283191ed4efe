"""The paper's Figure 9: python docs/replication/prediction_study.py [FILE.csv FORMULA]

The rows are split at random into seven groups, 100 times. Each group is predicted from the others,
and the table has the median, over splits, of quantiles of the groups' mean absolute errors.
"""

import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm

import robustreg as rr
import robustreg.formula.api as smf

BOSTON = "crime ~ zoned + industry + age + lower_status + value + rooms + dist"
LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]
METHODS = ["OLS", "one-step", "adaptive", "two-step"]


def held_out_errors(y, design, held):
    rest = y[~held], design[~held]
    fits = [sm.OLS(*rest).fit(), *map(rr.AdaptiveHuberRLM(*rest).fit, METHODS[1:])]
    return [np.abs(y[held] - design[held] @ fit.params).mean() for fit in fits]


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    data = pd.read_csv(sys.argv[1]) if sys.argv[1:] else rr.datasets.load_boston()
    model = smf.adaptive_huber(sys.argv[2] if sys.argv[1:] else BOSTON, data)
    rng, splits = np.random.default_rng(0), []
    for _ in range(100):
        groups = rng.permutation(len(model.endog)) % 7
        errors = [held_out_errors(model.endog, model.exog, groups == k) for k in range(7)]
        splits.append(np.quantile(errors, LEVELS, axis=0))
    print(
        "| Quantile |", *(f"{level} |" for level in LEVELS), "\n" + "|---" * (len(LEVELS) + 1) + "|"
    )
    for method, row in zip(METHODS, np.median(splits, axis=0).T, strict=True):
        print(f"| {method} |", *(f"{value:.3g} |" for value in row))
