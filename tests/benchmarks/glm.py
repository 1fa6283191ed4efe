"""The log link beside statsmodels' GLM and fixest's fepois: python tests/benchmarks/glm.py

It needs an Rscript on the path that has fixest, which runs on two threads. Times include the errors.
"""

import numpy as np
import panels
import statsmodels.api as sm
from timing import header, report, seconds

import robustreg as rr
import robustreg.formula.api as smf

FAMILIES = {"poisson": sm.families.Poisson(), "gamma": sm.families.Gamma(sm.families.links.Log())}
EFFECTS = "unit + period"


def simulate(n, d, family):
    """Overdispersed counts, or lognormal costs."""
    rng = np.random.default_rng(0)
    design = sm.add_constant(rng.normal(size=(n, d)))
    y = np.exp(design @ rng.uniform(-0.3, 0.3, d + 1)) * rng.lognormal(0, 1.5, n)
    return rng.poisson(y) * 1.0 if family == "poisson" else y, design


def jobs(family):
    y, design = simulate(10**5, 20, family)
    return {
        "ours": lambda: rr.AdaptiveHuberGLM(y, design, family).fit().bse,
        "theirs": lambda: sm.GLM(y, design, FAMILIES[family]).fit(cov_type="HC0").bse,
    }


def panel(n):
    data, rng = panels.simulate(n), np.random.default_rng(1)
    linear = 0.3 * (data.x1 - data.x2) + rng.normal(size=n // 10)[data.unit] + data.period / 10
    return data.assign(y=rng.poisson(np.exp(linear) * rng.lognormal(-0.5, 1, n)))


def panel_job(data):
    formula = f"{panels.SLOPES} | {EFFECTS}"
    return lambda: smf.adaptive_glm(formula, data).fit("CR1", {"groups": "unit"}).bse


if __name__ == "__main__":
    header()
    for family in FAMILIES:
        times = seconds(jobs(family))
        report(f"{family}, 1e5 x 20", [times["ours"] / times["theirs"]], "statsmodels' GLM", 0.25)
    data = panel(10**6)
    (theirs,) = panels.fixest_seconds(data, "fepois", [EFFECTS])
    ours = seconds({"": panel_job(data)})[""]
    report("100,000 units + 10 periods", [ours / theirs], f"fepois's {theirs:.2f} s", 1)
