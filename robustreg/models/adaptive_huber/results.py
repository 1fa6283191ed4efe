"""The results of adaptive Huber regression, and what its summary says about them."""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import special

from robustreg._solvers.huber.fit import HuberFit, refit_huber
from robustreg._solvers.huber.rules import Fixed, Refitting, Rule
from robustreg._solvers.huber.solve import solve
from robustreg._solvers.linalg.design import Columns, Constant
from robustreg._solvers.linalg.sums import weigh
from robustreg._solvers.losses import scaled_huber_loss
from robustreg._solvers.order import mad, median
from robustreg._typing import Bools, Floats
from robustreg.base.model import RobustModel
from robustreg.base.results import RobustResults, RowView
from robustreg.inference.influence import Influence, add_second_step, huber_influence
from robustreg.inference.intervals import Interval
from robustreg.inference.request import Request
from robustreg.norms import AdaptiveHuber, CrossValidatedHuber, HuberNorm
from robustreg.report.summary import Description, number

Method = Literal["adaptive", "one-step", "two-step"]

NOT_CONVERGED = (
    "The equations were not solved to tolerance, so do not rely on these estimates. "
    "Look for absurd values in the data, or a fixed tau far below the residuals' size."
)
MAD_WAS_ZERO = (
    "More than half the residuals are equal, so their MAD is zero; tau comes from the censored "
    'equation instead, as with method="adaptive".'
)
EXACT_FIT = (
    "The fit is exact, or exact but for a few rows, so the errors' spread cannot be estimated and "
    "standard errors are NaN. Check whether the response is computed from the predictors, is "
    "nearly constant, or has too few rows."
)

CLEAR_REJECTION = 0.01
WILD_IN_MADS = 5.0


class SpreadTest(NamedTuple):
    """The F test that the residuals' spread does not vary with the covariates."""

    statistic: float
    pvalue: float


def count_wild_rows(distance: Floats, spread: Any, weights: Any, counts: Any) -> tuple[int, float]:
    """The fewest rows that carry half the residual variance and their share, if all lie far out."""
    wild = np.flatnonzero(distance > WILD_IN_MADS * spread)
    if not len(wild):
        return 0, 0.0
    wild = wild[np.argsort(-distance[wild])]
    squares = weigh((distance / distance.max()) ** 2, weights)
    shares = squares[wild].cumsum() / squares.sum()
    if shares[-1] <= 0.5:
        return 0, 0.0
    last = int(np.argmax(shares > 0.5))
    copies = weigh(np.ones(len(distance)), counts)[wild[: last + 1]]
    each = squares[wild[last]] / squares.sum() / copies[-1]
    spare = np.ceil((shares[last] - 0.5) / each) - 1  # copies of the last row not needed
    return int(copies.sum() - spare), float(shares[last] - spare * each)


def second_step_entries(tau: float | None, correction: float | None) -> list[tuple[str, str]]:
    if tau is None or correction is None:
        return []
    return [("tau (intercept):", number(tau)), ("Intercept correction:", number(correction))]


class AdaptiveHuberResults(RobustResults):
    """The results of :class:`~robustreg.AdaptiveHuberRLM`.

    It has the attributes of :class:`~robustreg.base.results.RobustResults`, and these.

    Attributes
    ----------
    method : str
    norm : HuberNorm
        The norm in force, with its `tau`.
    tau : float
        The threshold for the slopes. It is 0 for an exact fit.
    tau_grid : ndarray or None
        The values that Lepski's method or cross-validation chose `tau` from.
    tau_intercept, intercept_correction : float or None
        The second step's threshold, and the constant that it added to the fit. None without one.
    clipped, n_clipped
        Which rows, and how many, have a first-step residual beyond `tau`.
    weights
        The robustness weights ``min(1, tau / |r|)`` of the first step's residuals r.
    outlier_shifts
        What clipping took off each of those residuals.
    rsquared, rsquared_adj : float
        One less the ratio of Huber's loss to that of a constant fit with the same `tau`.
    spread_test : SpreadTest
        Whether the residuals' spread varies with the covariates, which biases two-step slopes.
    converged : bool
    """

    _statistics = (
        *RobustResults._statistics,
        "n_clipped",
        "rsquared",
        "_spread_test",
        "_wild_rows",
    )
    _row_values = (*RobustResults._row_values, "clipped", "weights", "outlier_shifts", "_rule")

    def __init__(
        self,
        model: RobustModel,
        fit: HuberFit,
        method: Method,
        norm: HuberNorm,
        request: Request,
        interval: Interval,
        use_t: bool,
    ) -> None:
        self._fit, self.method, self._given_norm = fit, method, norm
        self.tau, self.tau_grid, self.tau_intercept = fit.tau, fit.tau_grid, fit.tau_intercept
        self.intercept_correction, self.converged = fit.correction, fit.converged
        super().__init__(model, fit.params, request, interval, use_t)

    @property
    def norm(self) -> HuberNorm:
        return (AdaptiveHuber() if self._fit.mad_was_zero else self._given_norm)._with_tau(self.tau)

    @cached_property
    def resid(self) -> Floats:
        return self._fit.resid - (self.intercept_correction or 0.0)

    @cached_property
    def clipped(self) -> Bools:
        return np.abs(self._fit.resid) > self.tau

    @cached_property
    def n_clipped(self) -> int:
        return int(weigh(self.clipped, self.model.freq_weights).sum())

    @cached_property
    def weights(self) -> Floats:
        return self.norm.weights(self._fit.resid)

    @cached_property
    def outlier_shifts(self) -> Floats:
        return self._fit.resid - self.norm.psi(self._fit.resid)

    @cached_property
    @np.errstate(all="ignore")
    def rsquared(self) -> float:
        design, null = self.model._design, self.model.endog
        if design.constant is not None and self.tau:
            null = solve(Constant(design.weights, design.total), null, Fixed(self.tau)).resid
        elif design.constant is not None:
            null = null - median(null, design.weights)
        unit = min(self.tau, np.abs(null).max())

        def loss(resid: Floats) -> float:
            return weigh(scaled_huber_loss(resid, self.tau, unit), design.weights).sum()

        return float(1 - loss(self._fit.resid) / loss(null))

    @property
    def rsquared_adj(self) -> float:
        return 1 - (1 - self.rsquared) * (self.nobs - self.k_constant) / self.df_resid

    @property
    def spread_test(self) -> SpreadTest:
        return SpreadTest(*self._spread_test)

    @cached_property
    @np.errstate(all="ignore")
    def _spread_test(self) -> tuple[float, float]:
        design, weights = self.model._design, self.model._design.weights
        if self._fit.exact or design.constant is None or not design.n_slopes:
            return np.nan, np.nan
        spread = np.minimum(np.abs(self.resid - median(self.resid, weights)), 2 * self.tau)
        spread /= spread.max()
        spread -= np.average(spread, weights=weights)
        moment = design.moment(weigh(spread, weights))
        explained = moment @ np.linalg.solve(design.gram, moment)
        left = max(weigh(spread, weights) @ spread - explained, np.float64(0))
        statistic = explained / self.df_model / (left / self.df_resid)
        pvalue = special.fdtrc(self.df_model, self.df_resid, statistic)
        return float(statistic), float(pvalue)

    @cached_property
    def _wild_rows(self) -> tuple[int, float]:
        weights = self.model._design.weights
        distance = np.abs(self.resid - median(self.resid, weights))
        return count_wild_rows(distance, mad(self.resid, weights), weights, self.model.freq_weights)

    @cached_property
    def _influence(self) -> Influence | None:
        if self._fit.exact:
            return None
        design, counts = self.model._design, self.model.freq_weights
        allow_for_skew = not self.norm._is_classical
        influence = huber_influence(design, counts, self._fit.resid, self.tau, allow_for_skew)
        if self.tau_intercept is not None:
            add_second_step(influence, self.resid, self.tau_intercept)
        return influence

    @cached_property
    def _rule(self) -> Rule | Refitting:
        return self._given_norm._rule(self.model._design, self.model.endog, self.model.freq_weights)

    def _row_view(self) -> RowView:
        return RowView(self._fit.resid, self.tau, "τ", self.clipped, "clipped", self.weights)

    def _refit(self, batch: Columns) -> tuple[Floats, Bools]:
        return refit_huber(batch, self._fit, self._rule)

    def _forget_rows(self) -> None:
        super()._forget_rows()
        nothing: Any = None
        self._fit = self._fit._replace(resid=nothing)

    def _describe(self) -> Description:
        has_second_step = self.tau_intercept is not None
        if isinstance(self.norm, (AdaptiveHuber, CrossValidatedHuber)):
            target = "conditional mean"
        else:
            target = "mean, if iid errors" if has_second_step else "Huber centre"
        settings = [
            ("Method:", self.method),
            ("Estimates:", target),
            ("Norm:", type(self.norm).__name__),
        ]
        findings = [
            ("Robust R-squared:", f"{self.rsquared:.3f}"),
            ("tau (slopes):", number(self.tau)),
        ]
        findings += second_step_entries(self.tau_intercept, self.intercept_correction)
        findings.append(("Rows clipped:", str(self.n_clipped)))
        tests_spread = self.norm._is_classical and not np.isnan(self.spread_test.pvalue)
        if tests_spread:
            findings.append(("Prob (equal spread):", f"{self.spread_test.pvalue:.3g}"))

        flags = [not self.converged, self._fit.mad_was_zero, self._fit.exact]
        messages = [NOT_CONVERGED, MAD_WAS_ZERO, EXACT_FIT]
        notes = [message for message, applies in zip(messages, flags, strict=True) if applies]
        if self.method != "one-step" and not has_second_step:
            notes.append(
                "The model has no constant, so there is no intercept to correct. Add one unless "
                "the fit must pass through the origin."
            )
        if tests_spread and self.spread_test.pvalue < CLEAR_REJECTION:
            notes.append(
                "The residuals' spread varies with the covariates. If the errors are also skewed, "
                "these slopes are not those of the mean; for the mean, use the default method "
                "and norm."
            )
        count, share = self._wild_rows
        follows_rows = has_second_step or target == "conditional mean"
        if count and follows_rows and not self._fit.exact:
            notes.append(self._wild_rows_note(count, share, target == "conditional mean"))
        return Description("Adaptive Huber Regression Results", settings, findings, notes)

    @staticmethod
    def _wild_rows_note(count: int, share: float, slopes_follow: bool) -> str:
        found = f"{count} row(s) carry {share:.0%} of the residual variance."
        if slopes_follow:
            return (
                f"{found} A mean follows such rows. If they are errors and not a real tail, correct "
                "them, or use a fit that resists them: smf.mm, smf.lts or smf.lad."
            )
        return (
            f"{found} The corrected intercept follows such rows. If they are errors and not a real "
            "tail, correct them, or use a fit that resists them, such as smf.mm."
        )
