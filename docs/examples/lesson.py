"""
A lesson in robust estimation
=============================

**Why the sample mean fails.** It is unbiased, but with heavy tails one sample in a hundred lands
very far off. Here are its errors in 5,000 samples of 100 lognormal values, beside those of the
adaptive mean.
"""

import numpy as np
from matplotlib import pyplot

import robustreg as rr
import robustreg.formula.api as smf

rng = np.random.default_rng(0)
truth = np.exp(1.5**2 / 2)
samples = rng.lognormal(0, 1.5, (100, 5000))
levels = np.linspace(0.5, 0.999, 200)
_, ax = pyplot.subplots(layout="constrained")
for name, means in [
    ("sample mean", samples.mean(axis=0)),
    ("adaptive", rr.adaptive_mean(samples).mean),
]:
    ax.plot(levels, np.quantile(abs(means - truth), levels), label=name)
ax.set(xlabel="Share of samples", ylabel="Error not exceeded in that share")
legend = ax.legend()

# %%
# **What τ does.** Huber's loss is quadratic up to τ and linear beyond, so no row pulls harder than
# τ. A small τ gives the median and a large one the mean.

figure = rr.graphics.plot_norm(rr.norms.FixedHuber(1.345))

# %%
# The censored equation picks τ so that about log n rows' worth of pull is at the limit.

figure = rr.graphics.plot_censored_equation(samples[:, 0] - rr.adaptive_mean(samples[:, 0]).mean)

# %%
# **Where the intercept's bias comes from.** Skewed errors have their long tail on one side. A small
# τ clips that side only, which lowers the whole line but does not tilt it. The second step puts the
# level back. The true intercept and slope are 5 and 2.

x = rng.uniform(-1.5, 1.5, 2000)
data = {"x": x, "y": 5 + 2 * x + rng.lognormal(0, 1.5, 2000) - truth}
print(rr.compare("y ~ x", data, ["OLS", "Huber", "two-step"], stars=False))

# %%
# **Influence.** Add one row and move it up and down. Least squares follows without limit, Huber's
# fit stops following at τ, and MM lets go of the row altogether.

data = {"x": x[:100], "y": 5 + 2 * x[:100] + rng.normal(size=100)}
figure = rr.graphics.plot_empirical_influence(rr.empirical_influence("y ~ x", data))

# %%
# **Breakdown.** Now spoil more and more rows, in the covariate as well as the response. Bounded
# influence in the response does not help: Huber and LAD fail almost at once. LTS and MM hold until
# the wrong rows are about half.

figure = rr.graphics.plot_breakdown_curve(rr.breakdown_curve("y ~ x", data))

# %%
# A resistant fit is also what shows such rows. In Hawkins, Bradu and Kass's data, rows 1 to 10 have
# bad leverage and rows 11 to 14 good leverage.

figure = rr.graphics.plot_robust_distance(smf.mm("y ~ x1 + x2 + x3", rr.datasets.load_hbk()).fit())
