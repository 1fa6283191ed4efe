"""Huber lasso solutions from skglm, which must be installed: python tests/results/skglm_lasso.py"""

import json
from pathlib import Path

import numpy as np
import skglm
from skglm.datafits import Huber
from skglm.penalties import L1
from skglm.solvers import AndersonCD

rng = np.random.default_rng(0)
X = (rng.normal(size=(40, 60)) + rng.normal(size=(40, 1))).round(2)
y = (2 + X[:, :3] @ [3, -2, 1] + rng.standard_t(2, 40)).round(2)
fits = []
for tau, alpha in [(1.0, 0.1), (0.3, 0.02), (5.0, 0.05)]:
    solver = AndersonCD(tol=1e-12, max_iter=5000, fit_intercept=True)
    fit = skglm.GeneralizedLinearEstimator(Huber(tau), L1(alpha), solver).fit(X, y)
    fits.append({"tau": tau, "alpha": alpha, "params": [float(fit.intercept_), *fit.coef_]})
saved = {"version": skglm.__version__, "X": X.tolist(), "y": y.tolist(), "fits": fits}
Path(__file__).with_suffix(".json").write_text(json.dumps(saved))
