"""
Skewed costs, and many genes
============================

Yearly medical costs are simulated: zero for a quarter of patients, and very skewed for the rest. A
budget depends on the mean, which a logarithm or a median would not give. A chronic condition adds
400 to it.
"""

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import stats
from statsmodels.stats.multitest import multipletests

import robustreg as rr
import robustreg.formula.api as smf

rng = np.random.default_rng(2)
patients = pd.DataFrame({"age": rng.integers(20, 80, 3000), "chronic": rng.random(3000) < 0.3})
mean = 100 + 6 * patients.age + 400 * patients.chronic
patients["cost"] = mean * (rng.random(3000) < 0.75) / 0.75 * rng.lognormal(-(1.6**2) / 2, 1.6, 3000)

fit = smf.adaptive_huber("cost ~ age + chronic", patients).fit()
print(fit.summary())

# %%
# No value in this sample stands far enough from the rest to be clipped, so the estimates are least
# squares'. The intervals are not: they allow for the long tail.

figure = rr.graphics.plot_diagnostics(fit)

# %%
# Intervals for the mean cost of two kinds of patient reach further up than down, as the data do.

new = pd.DataFrame({"age": [40, 70], "chronic": [False, True]})
print(fit.get_prediction(new).summary_frame().filter(like="mean").round(0))

# %%
# Now 5,000 genes are measured in 60 cases and 60 controls, with heavy-tailed noise. The first 250
# differ. Each gene gets its own τ, and the false discovery rate is held at 5%.

cases, controls = rng.standard_t(2, (2, 60, 5000))
cases[:, :250] += 1.8
test = rr.mean_test(cases, controls)
welch = multipletests(stats.ttest_ind(cases, controls, equal_var=False).pvalue, method="fdr_bh")[0]
for name, rejected in [("mean_test", test.rejected), ("Welch's t", welch)]:
    print(f"{name}: {rejected[:250].sum()} true and {rejected[250:].sum()} false discoveries")

_, ax = pyplot.subplots(layout="constrained")
for rows, label in [(~test.rejected, "not rejected"), (test.rejected, "rejected")]:
    ax.plot(test.effect[rows], -np.log10(test.pvalues[rows]), ".", alpha=0.5, label=label)
ax.set(xlabel="Difference of adaptive means", ylabel="-log10 p")
legend = ax.legend()
