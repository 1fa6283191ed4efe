import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import robustreg.formula.api as smf
from robustreg import sklearn as ours

UNPENALISED = [
    ours.AdaptiveHuberRegressor(),
    ours.LADRegressor(),
    ours.LTSRegressor(n_starts=50),
    ours.MMRegressor(n_starts=50),
    ours.FilteredRegressor(),
]


def expected_failures(estimator):
    reason = "Weights are sampling weights, and do not repeat rows."
    failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    if isinstance(estimator, ours.FilteredRegressor):
        reason = "Its features are mostly ties, which leaves the filter nothing to work on."
        failures["check_sample_weights_not_overwritten"] = reason
    return failures


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
@parametrize_with_checks(
    [*UNPENALISED, ours.SparseHuberRegressor(n_folds=2), ours.AdaptiveHuberGLMRegressor()],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", UNPENALISED)
def test_the_meaning_of_weights_does_not_depend_on_their_values(frame, estimator):
    X, y = frame[["x", "z"]], frame.y.mask(frame.index == 0, 1e4)
    whole, *others = (
        estimator.fit(X, y, sample_weight=each).coef_
        for each in (frame.f * 500, frame.f * 500 + 1e-9, frame.f / 7)
    )
    assert_allclose(others, [whole, whole], 1e-6)
    assert abs(whole[0] - 2) < 1


def test_no_random_state_follows_numpys_global_seed(frame):
    def fit(seed):
        np.random.seed(seed)  # noqa: NPY002
        estimator = ours.LTSRegressor(n_starts=1, random_state=None)
        return estimator.fit(frame[["x", "z"]], frame.y).results_.settings["seed"]

    assert fit(1) == fit(1) != fit(2)


def test_pipeline_with_a_full_set_of_dummies_equals_the_formula(frame):
    columns = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["g"]), ("passthrough", ["x"])
    )
    pipeline = make_pipeline(columns.set_output(transform="pandas"), ours.AdaptiveHuberRegressor())
    pipeline.fit(frame, frame.y, adaptivehuberregressor__sample_weight=frame.w)
    assert_allclose(
        pipeline.predict(frame),
        smf.adaptive_huber("y ~ g + x", frame, weights="w").fit().fittedvalues,
    )
    assert "passthrough__x" in str(pipeline[-1].results_.summary())


def test_grid_search(frame):
    search = GridSearchCV(ours.AdaptiveHuberRegressor(), {"method": ["adaptive", "two-step"]}, cv=3)
    assert np.isfinite(search.fit(frame[["x", "z"]], frame.y).cv_results_["mean_test_score"]).all()


def test_import_loads_no_optional_library_and_errors_say_what_to_install():
    script = """
import sys
import robustreg
optional = ["sklearn", "dask", "matplotlib", "joblib", "tqdm"]
assert not set(optional) & set(sys.modules)
sys.modules.update(dict.fromkeys(optional))
plot = "robustreg.graphics.plot_norm(robustreg.norms.FixedHuber(1))"
for line in ["import robustreg.sklearn", "import robustreg.dask", plot]:
    try:
        exec(line)
    except ImportError as error:
        print(error)
"""
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert output.stdout.count("pip install") == 3


def test_a_subclass_may_fix_a_parameter(boston):
    class ThroughOrigin(ours.AdaptiveHuberRegressor):
        def __init__(self):
            super().__init__(fit_intercept=False)

    assert ThroughOrigin().fit(boston[["rooms"]], boston["value"]).intercept_ == 0
