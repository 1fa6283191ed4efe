"""The default errors, scales and notes of the resistant fits, on seeded simulated samples."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import RESULTS
from numpy.testing import assert_allclose

import robustreg as rr
import robustreg.formula.api as smf

QUICK = {rr.LAD: {}, rr.MM: {"n_starts": 20}, rr.LTS: {"n_starts": 50}}


def null_samples(count, n, d=2):
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield rng.normal(size=n), sm.add_constant(rng.normal(size=(n, d)))


@pytest.mark.parametrize("model", [rr.LAD, rr.MM])
@pytest.mark.parametrize(
    ("size", "n", "ratio", "is_slope"),
    [(50, 300, 5, False), (50, 300, 10, True), (15, 100, 10, False)],
)
def test_a_group_with_a_wide_spread(model, size, n, ratio, is_slope):
    pvalues = []
    for y, design in null_samples(150, n):
        y[:size] *= ratio
        design[:, 1] = (np.arange(n) < size) * (design[:, 1] if is_slope else 1)
        pvalues.append(model(y, design).fit(**QUICK[model]).pvalues[1])
    assert np.mean(np.array(pvalues) < 0.05) <= 0.1


@pytest.mark.parametrize(
    ("model", "variance"), [(rr.LAD, np.pi / 2), (rr.MM, 1 / 0.95), (rr.LTS, 1 / 0.83)]
)
def test_errors_reach_their_limits_under_normal_errors(model, variance):
    y, design = next(null_samples(1, 100_000))
    assert_allclose(model(y, design).fit().bse, np.sqrt(variance / 100_000), 0.05)


def test_lad_errors_under_a_peak_beside_the_median():
    errors = [rr.LAD(np.exp(1.5 * y), design).fit().bse[1] for y, design in null_samples(30, 300)]
    assert np.mean(errors) == pytest.approx(1.5 * np.sqrt(np.pi / 2 / 300), rel=0.1)


def test_mm_errors_reach_lmrobs_in_a_large_sample_of_uneven_spread():
    y, design = next(null_samples(1, 20_000))
    found = rr.MM(y * np.where(design[:, 1] > 0.5, 2, 1), design).fit()
    assert_allclose(found.bse, found.get_robustcov_results("HC0").bse, 0.05)


@pytest.mark.parametrize("model", [rr.MM, rr.LTS])
def test_wrong_rows_are_not_taken_for_a_wide_spread(model):
    y, design = next(null_samples(1, 400))
    design[:40, 1] += 10
    y[:80] += 50
    assert_allclose(model(y, design).fit().bse, sm.OLS(y[80:], design[80:]).fit().bse, 0.25)


def test_lts_on_the_phones_whatever_the_seed():
    model = smf.lts("calls ~ year", rr.datasets.load_phones())
    fits = [model.fit(rng=seed) for seed in range(3)]
    assert_allclose([fit.bse["year"] for fit in fits], fits[0].bse["year"])
    assert fits[0].pvalues["year"] < 1e-6
    # Some replicates have a slope near 1, ten times the fit's.
    resampled = [model.fit(cov_kwds={"rng": seed}) for seed in range(2)]
    assert max(np.max(np.asarray(fit.replicates)[:, 1]) for fit in resampled) > 0.8
    assert_allclose([fit.bse["year"] for fit in resampled], fits[0].bse["year"], 0.35)


@pytest.mark.parametrize("n_wrong", [0, 4])
def test_lts_scale_flags_and_coverage_at_25_rows(n_wrong):
    fits = [
        rr.LTS(y + 10 * (np.arange(25) < n_wrong), design).fit(**QUICK[rr.LTS])
        for y, design in null_samples(300, 25)
    ]
    assert 0.92 <= np.mean([fit.pvalues > 0.05 for fit in fits]) <= 0.98
    if not n_wrong:
        assert np.mean([fit.scale for fit in fits]) == pytest.approx(0.99, abs=0.04)
        assert np.mean([fit.flagged for fit in fits]) == pytest.approx(0.04, abs=0.01)


def test_lts_saved_in_format_1_flags_the_rows_that_it_left_out():
    fit = sm.load(RESULTS / "format_1" / "lts.pickle")
    kept = ~np.asarray(fit.flagged)
    assert_allclose(fit.params, sm.OLS(fit.model.endog[kept], fit.model.exog[kept]).fit().params)


def test_a_wide_design_is_searched_as_well_as_a_narrow_one():
    y, design = next(null_samples(1, 600, d=45))
    design[:150, 1:] += 10
    y[:150] -= 500
    found = rr.MM(y, design).fit()
    assert found.flagged[:150].all()
    assert_allclose(found.params, sm.OLS(y[150:], design[150:]).fit().params, atol=0.06)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + C(g)"])
@pytest.mark.parametrize("model", [*QUICK, rr.FilteredRLM])
def test_clean_samples_seldom_get_a_note_of_trouble(model, formula):
    notes = []
    for y, design in null_samples(40, 25):
        data = {"y": y, "x": design[:, 1], "z": design[:, 2], "g": np.arange(25) % 3}
        fit = model.from_formula(formula, data).fit(**QUICK.get(model, {}))
        notes += (fit.summary().extra_txt or "").split("\n[")[1:]
    assert len([note for note in notes if "degrees of freedom" not in note]) <= 2
    assert "merg" not in "".join(notes)


@pytest.mark.filterwarnings("ignore::robustreg.exceptions.FilterWarning")
@pytest.mark.parametrize(
    "options", [{}, {"estimator": "lad"}, {"estimator": "lts"}, {"n_remove": 12}]
)
@pytest.mark.parametrize("term", ["w", "I(w + 5)", "I(w + z)"])
def test_a_coefficient_that_only_filtered_rows_decide(term, options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["y", "x", "z"])
    data["w"] = np.where(data.index < 12, rng.uniform(1, 3, 300), 0)
    data.loc[:11, "x"] += 8
    data["y"] += data.x + 2 * data.w + 100 * (data.index < 3)
    found = smf.filtered_rlm(f"y ~ x + z + {term}", data).fit(**options)
    wanted = sm.formula.ols(f"y ~ x + z + {term}", data[3:]).fit()
    assert not found.kept[:3].any()
    assert_allclose(found.params[["x", term]], wanted.params[["x", term]], atol=0.3)
