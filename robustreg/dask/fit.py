"""The fit on a Dask DataFrame: the in-memory solver and inference, on a reduced set of rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from robustreg._data.observations import Observations
from robustreg._data.rows import Rows
from robustreg._data.weights import Weights
from robustreg._solvers.huber.censored import less_ties, mean_level
from robustreg._solvers.huber.default import Spread, fit_pilot, widen
from robustreg._solvers.huber.fit import fit_huber
from robustreg._solvers.huber.rules import Censored, Fixed
from robustreg._solvers.linalg.columns import Constant
from robustreg._solvers.losses import scaled_huber_loss
from robustreg._solvers.order import mad, median
from robustreg._typing import Floats, Options, State
from robustreg.dask.clusters import clustered
from robustreg.dask.partitions import Source
from robustreg.dask.passes import Plane, Reduced, reduce_rows
from robustreg.dask.totals import Summing, Totals
from robustreg.inference.covariances.base import Inference
from robustreg.inference.covariances.cluster import Clustered
from robustreg.models.adaptive_huber.mean_results import MeanResults
from robustreg.models.adaptive_huber.model import DEFAULT_NORMS, AdaptiveHuberRLM
from robustreg.models.adaptive_huber.outliers import WILD_IN_SCALES, count_wild_rows
from robustreg.models.adaptive_huber.results import AdaptiveHuberResults, Choices, Method
from robustreg.postestimation.prediction import ResidualQuantiles

MOST_ROUNDS = 4


@dataclass(frozen=True, kw_only=True)
class Job(Source):
    """One fit. The covariance of `inference` does not yet know how many clusters there are."""

    method: Method
    inference: Inference

    def run(self) -> AdaptiveHuberResults:
        """The result, which still holds the reduced rows."""
        reduced = reduce_rows(self, None, np.zeros(0))
        if not reduced.reduction.n_bulk:
            return self._in_memory(reduced)
        common = pd.Series(reduced.sample[:, 0]).value_counts().index[:3].to_numpy()
        results = self._solve(reduced)
        for _ in range(MOST_ROUNDS):
            reduced = reduce_rows(self, self._plane(results), common)
            pilot = results = self._solve(reduced)
            if results.exact:
                known = {"rsquared": np.nan} if self.method == "one-step" else {}
                return self._completed(results, reduced, known)
            summing = self._summing(pilot, pilot, reduced)
            ordinary = self.over_rows(summing.of_ordinary, Totals.merged)
            rows = reduced.reduction.rows
            special = np.flatnonzero(~summing.is_ordinary(rows))
            if is_proved := ordinary.n_rows + len(special) == self.coding.n_rows:
                break
        if isinstance(pilot, MeanResults) and pilot.n_clipped:
            sizes, matrix = np.abs(pilot.pulled[special]), pilot.model.design.rows(special)
            sums = ordinary.sizes + np.append(sizes @ matrix, sizes.sum())
            params = np.linalg.solve(pilot.model.design.gram, sums[:-1])
            results = self._solve(reduced, Spread(params=params, mean=sums[-1] / pilot.nobs))
            if not np.array_equal(results.params, pilot.params):
                summing = self._summing(pilot, results, reduced)
                ordinary = self.over_rows(summing.of_ordinary, Totals.merged)
        results = replace(results, converged=results.converged and is_proved)
        return self._inferred(results, reduced, summing, ordinary)

    def _model(self, reduced: Reduced) -> AdaptiveHuberRLM:
        coding, terms = self.coding, self.coding.terms
        rows, counts = reduced.reduction.weighted_rows(coding.centre)
        data = Observations(
            endog=rows[:, -1],
            exog=rows[:, :-1],
            rows=Rows(len(rows), pd.RangeIndex(len(rows))),
            weights=Weights(counts=counts if reduced.reduction.n_bulk else None),
            yname=coding.response.name(),
            xnames=list(terms.info.column_names),
            n_missing=coding.n_missing,
            terms=terms,
        )
        return AdaptiveHuberRLM(data, None)

    def _in_memory(self, reduced: Reduced) -> AdaptiveHuberResults:
        model, inference = self._model(reduced), self.inference
        if self.groups:
            groups = reduced.labels.reset_index(drop=True)
            fields = Clustered.read_groups(model.observations, groups, None, most=2)
            inference = replace(inference, covariance=replace(inference.covariance, **fields))
        return model.estimate(self.method, inference)

    def _solve(self, reduced: Reduced, spread: Spread | None = None) -> AdaptiveHuberResults:
        """Without `spread`, the default stops at its pilot."""
        model = self._model(reduced)
        design, y, norm = model.design, model.endog, DEFAULT_NORMS[self.method]
        choices = Choices(method=self.method, given_norm=norm, inference=self.inference)
        if self.method == "one-step":
            fit = fit_huber(design, y, Censored(design.n_slopes), second_step=False)
            return AdaptiveHuberResults.of(model, fit, **choices)
        second, largest = np.sort(np.append(reduced.n_equal, [0, 0]))[-2:]
        level = mean_level(less_ties(self.coding.n_rows, largest, second))
        pilot = fit_pilot(design, y, None, level)
        mean = widen(design, pilot, None, level, spread, keeps_tau=spread is None)
        return MeanResults.of_mean(model, mean, **choices)

    def _plane(self, results: AdaptiveHuberResults) -> Plane:
        design, centre = results.model.design, self.coding.centre
        return Plane(params=results.params, basis=design.to_user, gram=design.gram, centre=centre)

    def _summing(
        self, pilot: AdaptiveHuberResults, final: AdaptiveHuberResults, reduced: Reduced
    ) -> Summing:
        assert final.influence is not None
        # The constant fit of one-step's R-squared, from the sample. The sums then correct its loss.
        y = reduced.sample[:, 0]
        null = fit_huber(Constant(None, len(y)), y, Fixed(final.tau), second_step=False)
        return Summing(
            whole=final.influence,
            pilot=self._plane(pilot),
            final=self._plane(final),
            tau=final.tau,
            cov_type=self.inference.covariance.name,
            null_centre=float(null.params) * final.k_constant,
        )

    def _inferred(
        self, results: AdaptiveHuberResults, reduced: Reduced, summing: Summing, totals: Totals
    ) -> AdaptiveHuberResults:
        """With the covariance, and the statistics that come from sums over every row."""
        whole, rows = summing.whole, reduced.reduction.rows
        matrix, counts = whole.design.matrix, np.asarray(whole.counts)
        special = np.flatnonzero(~summing.is_ordinary(rows))
        is_special = np.isin(range(len(counts)), special)
        stood_in = summing.skew(matrix, whole.psi, np.where(is_special, 0, counts))
        whole = whole.with_(allowance=whole.allowance + whole.bread @ (totals.skew - stood_in))
        if len(special):
            curvature = np.broadcast_to(whole.curvature, len(counts))[special]
            y, psi, labels = rows[special, -1], whole.psi[special], reduced.labels.iloc[special]
            totals = totals.merged(summing.of(matrix[special], y, psi, curvature, labels))
        if isinstance(covariance := self.inference.covariance, Clustered):
            covariance, uncertainty = clustered(self, covariance, whole, totals.by_cluster)
        else:
            uncertainty = covariance.uncertainty_from(whole, np.asarray(totals.cov))
        known: State = {"uncertainty": uncertainty}
        if self.method == "one-step":
            tau, (null_loss, slope, curvature) = results.tau, totals.null
            newton_gain = results.k_constant * tau * slope**2 / (2 * curvature)
            loss = counts @ scaled_huber_loss(results.resid, tau, tau)
            known["rsquared"] = float(1 - loss / (null_loss - newton_gain))
        results = replace(results, inference=replace(self.inference, covariance=covariance))
        return self._completed(results, reduced, known)

    def _completed(
        self, results: AdaptiveHuberResults, reduced: Reduced, known: Options
    ) -> AdaptiveHuberResults:
        """With the statistics that need more than the moments which the stand-ins share."""
        resid: Floats = reduced.sample[:, 1]
        counts, nobs = results.model.freq_weights, self.coding.n_rows
        priority = reduced.reduction.priority
        # Of the nearer rows only some were kept, so no gap may be seen among them.
        scale = max(mad(resid), float(np.median(priority[priority < np.inf])) / WILD_IN_SCALES)
        wild_rows = count_wild_rows(np.abs(results.resid - median(resid)), scale, counts, counts)
        inflation = np.sqrt(nobs / (nobs - len(results.params)))
        sampled = {
            "nobs": float(nobs),
            "notable_quantiles": ResidualQuantiles(resid * inflation, None).notable(),
            "spread_statistics": (np.nan, np.nan),
            "wild_rows": wild_rows if 2 * reduced.n_equal.max() < nobs else (0, 0.0),
            "n_hidden": 0,
        }
        return replace(results, known={**sampled, **known})
