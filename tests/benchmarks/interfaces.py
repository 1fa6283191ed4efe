"""Every public function on n rows and on ten times as many: python tests/benchmarks/interfaces.py [word]

The inputs are not those that the solvers were tuned on: uniform and lognormal covariates, errors
that are skewed and heteroskedastic, a factor, weights and many clusters.
"""

import compileall
import io
import subprocess
import sys
import warnings

import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
from matplotlib import pyplot
from timing import peak_bytes, seconds

import robustreg as rr
import robustreg.dask
import robustreg.formula.api as smf
from robustreg import sklearn as estimators

NAMES = [f"x{j}" for j in range(8)]
PLAIN = "y ~ " + " + ".join(NAMES)


def drawn(plot):
    plot.canvas.draw()
    pyplot.close(plot)


def jobs(n):
    rng = np.random.default_rng(n)
    X = np.column_stack([rng.uniform(0, 9, (n, 6)), rng.lognormal(0, 0.3, (n, 2))])
    y = X.sum(axis=1) + rng.gamma(0.3, 5, n) * X[:, 6]
    Z = np.column_stack([np.ones(n), X])
    frame = pd.DataFrame(X, columns=NAMES).assign(
        y=y, w=rng.uniform(0.5, 2, n), t=1.8e12 + 1e3 * np.arange(n)
    )
    frame["g"], frame["firm"] = (
        rng.choice([f"g{k}" for k in range(100)], n),
        rng.integers(n // 5, size=n),
    )
    frame["year"], frame["z"] = rng.integers(30, size=n), X[:, 2] + rng.normal(size=n)
    fortran, narrow, table = np.asfortranarray(Z), Z.astype(np.float32), pd.DataFrame(Z)
    lazy, huber, norms = dd.from_pandas(frame, npartitions=4), rr.AdaptiveHuberRLM, rr.norms
    fit = smf.adaptive_huber(PLAIN, frame).fit()
    factorial = smf.adaptive_huber(PLAIN + " + C(year)", frame).fit()
    instrumented = smf.adaptive_huber("y ~ x0 + x1 | x2 ~ z", frame)
    sparse, mm = huber(y, Z).fit_regularized(alpha=0.05), rr.MM(y, Z).fit()

    def errors(cov_type, **options):
        return lambda: fit.get_robustcov_results(cov_type, **options).bse

    def formula(text, method="adaptive", **options):
        return lambda: smf.adaptive_huber(text, frame, **options).fit(method).bse

    return {
        "fit and errors, arrays": lambda: huber(y, Z).fit().bse,
        "the same, Fortran order": lambda: huber(y, fortran).fit().bse,
        "the same, float32": lambda: huber(y, narrow).fit().bse,
        "the same, frame": lambda: huber(frame.y, table).fit().bse,
        "the same, formula": formula(PLAIN),
        "the same, Dask": lambda: robustreg.dask.adaptive_huber(PLAIN, lazy).fit(),
        "formula, weights": formula(PLAIN, weights="w"),
        "formula, 100 levels": formula(PLAIN + " + g"),
        "formula, timestamp and spline": formula("y ~ t + standardize(x0) + bs(x1, df=5)"),
        "two-step": formula(PLAIN, "two-step"),
        "two-step, weights": formula(PLAIN, "two-step", weights="w"),
        "two-step, 100 levels": formula(PLAIN + " + g", "two-step"),
        "CrossValidatedHuber": formula(PLAIN, M=norms.CrossValidatedHuber()),
        "LepskiHuber": formula(PLAIN, M=norms.LepskiHuber()),
        "two-way clusters, n / 5 firms": errors("cluster", groups=["firm", "year"]),
        "CR2, n / 5 firms": errors("cluster", groups="firm"),
        "CR2, 30 clusters": errors("cluster", groups="year"),
        "Driscoll-Kraay": errors("driscoll-kraay", time="year"),
        "wild_test, 30 clusters": lambda: fit.wild_test("x0 = 1", groups="year").conf_int(),
        "absorbed, 100 levels": formula(PLAIN + " | g"),
        "absorbed, n / 5 firms and years": formula(PLAIN + " | firm + year"),
        "the same, two-step": formula(PLAIN + " | firm + year", "two-step"),
        "instruments": formula("y ~ x0 + x1 | x2 ~ z"),
        "anderson_rubin": lambda: instrumented.fit().anderson_rubin(),
        "log link": lambda: smf.adaptive_glm(PLAIN, frame).fit().bse,
        "log link, absorbed": lambda: smf.adaptive_glm(PLAIN + " | firm + year", frame).fit().bse,
        "anova": factorial.anova,
        "marginal_means": lambda: factorial.marginal_means("year").pairwise(),
        "get_margeff": factorial.get_margeff,
        "HAC": errors("HAC", maxlags=8),
        "cluster bootstrap, 50": errors("bootstrap", groups="firm", n_boot=50),
        "fit and summary": lambda: huber(y, Z).fit().summary().as_text(),
        "predict": lambda: fit.predict(frame),
        "get_prediction": lambda: fit.get_prediction(frame).summary_frame(),
        "get_influence": lambda: fit.get_influence().summary_frame(),
        "save": lambda: fit.save(io.BytesIO()),
        "compare": lambda: rr.compare(PLAIN, frame),
        "LTS and summary": lambda: rr.LTS(y, Z).fit().summary(),
        "fit_regularized": lambda: huber(y, Z).fit_regularized(),
        "regularization_path": lambda: huber(y, Z, norms.FixedHuber(3)).regularization_path(),
        "debias": sparse.debias,
        "LAD and errors": lambda: rr.LAD(y, Z).fit().bse,
        "LAD, 100 levels": lambda: smf.lad(PLAIN + " + g", frame).fit(),
        "LTS": lambda: rr.LTS(y, Z).fit(),
        "MM and errors": lambda: rr.MM(y, Z).fit().bse,
        "MM, weights": lambda: smf.mm(PLAIN, frame, weights="w").fit(),
        "MM, 100 levels": lambda: smf.mm(PLAIN + " + g", frame).fit(),
        "FilteredRLM and errors": lambda: rr.FilteredRLM(y, Z).fit().bse,
        "filter_covariates, 2% by count": lambda: rr.filter_covariates(X, n // 50, whiten=False),
        "adaptive_mean, pairwise": lambda: rr.adaptive_mean(y, "pairwise"),
        "mean_test, frame": lambda: rr.mean_test(frame[NAMES]),
        "adaptive_cov": lambda: rr.adaptive_cov(X[:, :3]),
        "adaptive_huber_many": lambda: rr.adaptive_huber_many(
            X, Z[:, :1] * [1, 0] + np.outer(y, [0, 1])
        ),
        "scikit-learn, adaptive": lambda: estimators.AdaptiveHuberRegressor().fit(X, y).predict(X),
        "scikit-learn, MM": lambda: estimators.MMRegressor().fit(X, y).predict(X),
        "empirical_influence, 3 points": lambda: rr.empirical_influence(
            PLAIN, frame, residuals=[0, 9, 99]
        ),
        "breakdown_curve, 1 share": lambda: rr.breakdown_curve(PLAIN, frame, shares=[0.1]),
        "plot_diagnostics": lambda: drawn(rr.graphics.plot_diagnostics(fit)),
        "plot_tau_path": lambda: drawn(rr.graphics.plot_tau_path(fit, ["x0"])),
        "plot_censored_equation": lambda: drawn(rr.graphics.plot_censored_equation(fit)),
        "plot_robust_distance": lambda: drawn(rr.graphics.plot_robust_distance(mm)),
    }


def import_ratio():
    compileall.compile_dir(rr.__path__[0], quiet=1)  # as installing does

    def importing(module):
        return lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True)

    times = seconds(
        {name: importing(name) for name in ("robustreg", "statsmodels.formula.api")}, least=7
    )
    return times["robustreg"] / times["statsmodels.formula.api"]


if __name__ == "__main__":
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    small, large = jobs(20_000), jobs(200_000)
    print(
        "| Call | ms at 20,000 rows | ms at 200,000 | Growth in time | In memory |\n|---|---|---|---|---|"
    )
    for name in filter(lambda name: "".join(sys.argv[1:]) in name, small):
        memory = peak_bytes(large[name]) / peak_bytes(small[name])
        few, many = seconds({"few": small[name], "many": large[name]}, 0.4, least=1).values()
        print(
            f"| {name} | {1e3 * few:.3g} | {1e3 * many:.0f} | {many / few:.1f} | {memory:.1f} |",
            flush=True,
        )
    if not sys.argv[1:]:
        print(
            f"\n`import robustreg` takes {import_ratio():.2f} times `import statsmodels.formula.api`."
        )
