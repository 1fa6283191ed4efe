"""The paper's Figures 4 to 7: python docs/replication/regression_study.py [samples]

n = 500, with five covariates uniform on (-1.5, 1.5). Huber and Tukey are the classical estimators,
scaled by the MAD. Lepski's choice of tau is added. The figure is written beside this script.
"""

import sys
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from joblib import Parallel, delayed
from laws import PAPER_ERRORS, TAIL_PARAMETERS
from matplotlib import pyplot

import robustreg as rr

TRUTH = np.array([5, 1, -1, 1, -1, 1])
FITS = {
    "OLS": lambda y, Z: sm.OLS(y, Z).fit(),
    "Huber": lambda y, Z: rr.AdaptiveHuberRLM(y, Z, rr.norms.MADHuber()).fit("one-step"),
    "Tukey": lambda y, Z: sm.RLM(y, Z, sm.robust.norms.TukeyBiweight()).fit(),
    "one-step": lambda y, Z: rr.AdaptiveHuberRLM(y, Z).fit("one-step"),
    "adaptive": lambda y, Z: rr.AdaptiveHuberRLM(y, Z).fit(),
    "two-step": lambda y, Z: rr.AdaptiveHuberRLM(y, Z).fit("two-step"),
    "Lepski": lambda y, Z: rr.AdaptiveHuberRLM(y, Z, rr.norms.LepskiHuber()).fit(),
}


def errors(law, samples, *parameter):
    """The intercept's absolute error and the l2 errors of all coefficients and of the slopes."""
    rng, found = np.random.default_rng(0), []
    for _ in range(samples):
        design = sm.add_constant(rng.uniform(-1.5, 1.5, (500, 5)))
        y = design @ TRUTH + law(rng, 500, *parameter)
        found.append([fit(y, design).params - TRUTH for fit in FITS.values()])
    found = np.array(found)
    return np.array(
        [abs(found[..., 0]), *(np.linalg.norm(found[..., k:], axis=-1) for k in (0, 1))]
    )


if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    figure, axes = pyplot.subplots(4, 4, figsize=(12, 11), layout="constrained")
    print("| Errors |", *(f"{name} |" for name in FITS), "\n" + "|---" * (len(FITS) + 1) + "|")
    for (name, law), column in zip(PAPER_ERRORS.items(), axes.T, strict=True):
        label, values = TAIL_PARAMETERS[name]
        settings = [(), *((value,) for value in values)]
        main, *others = Parallel(-1)(delayed(errors)(law, samples, *s) for s in settings)
        for k, measure in enumerate(["Intercept's error", "Total l2 error"]):
            column[k].boxplot(main[k], tick_labels=list(FITS), showfliers=False)
            column[k].tick_params(axis="x", rotation=60)
            column[k].set(ylabel=measure)
            column[k + 2].semilogy(
                values, [run[k].mean(axis=0) for run in others], "o-", label=list(FITS)
            )
            column[k + 2].set(xlabel=label, ylabel=f"Mean {measure.lower()}")
        column[0].set_title(name)
        print(
            f"| {name} |", *("{:.3f} / {:.3f} / {:.3f} |".format(*m) for m in main.mean(axis=1).T)
        )
    axes[2, 0].legend()
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=70)
