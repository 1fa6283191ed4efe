"""
Wages: clustered errors and a table for a paper
===============================================

A simulated panel follows 2,000 people for seven years. Wages have a very long tail around a linear
mean, their spread grows with that mean, and a year of schooling is worth exactly 60 a week.
"""

import numpy as np
import pandas as pd

import robustreg as rr
import robustreg.formula.api as smf

rng = np.random.default_rng(1)
person = np.arange(2000).repeat(7)
panel = pd.DataFrame({"person": person, "year": np.tile(np.arange(1976, 1983), 2000)})
panel["school"] = rng.integers(8, 19, 2000)[person]
panel["union"] = rng.choice(["no", "yes"], 2000, p=[0.7, 0.3])[person]
mean = -100 + 60 * panel.school + 80 * (panel.union == "yes") + 25 * (panel.year - 1976)
talent = rng.lognormal(-(0.5**2) / 2, 0.5, 2000)[person]
luck = rng.pareto(1.8, len(panel)) * 0.8  # its mean is 1, and its variance infinite
panel["wage"] = mean * talent * luck

# %%
# A person's years are not independent, so the errors are clustered by person.

formula = "wage ~ school + union + center(year)"
clustered = {"cov_type": "cluster", "cov_kwds": {"groups": "person"}}
fit = smf.adaptive_huber(formula, panel).fit(**clustered)
print(fit.summary())

# %%
# Tests take the same strings as in statsmodels, and agree with the table.

print(fit.t_test("school = 60"))

# %%
# Side by side, the classical Huber fit and the two-step fit are the most precise, and both miss 60:
# with skewed errors whose spread varies, they do not estimate the mean.

table = rr.compare(
    formula, panel, ["OLS", "adaptive", "two-step", "Huber"], float_format="%.1f", **clustered
)
print(table)

# %%
# In this sample the default is close to least squares. They part when a sample holds one of the
# tail's rare, huge values. Give one graduate a windfall, and only least squares moves far.

windfall = panel.copy()
windfall.loc[panel.school.idxmax(), "wage"] = 5e6
print(rr.compare(formula, windfall, ["OLS", "adaptive"], float_format="%.1f", **clustered))

# %%
# The path shows why τ must be large. Small values give something near the median's slope, and
# only large ones the mean's.

figure = rr.graphics.plot_tau_path(fit, ["school", "union[T.yes]"])

# %%
# The table is ready for LaTeX, with every name escaped.

print(table.as_latex(label="tab:wages"))
