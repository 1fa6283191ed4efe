"""The bootstrap. A scheme only draws how often each row counts; the model refits a batch at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from robustreg._data.weights import combine
from robustreg._progress import progress
from robustreg._solvers.linalg.design import Columns
from robustreg._solvers.linalg.sums import keep_temporaries, weigh
from robustreg._typing import Bools, Floats, Ints
from robustreg.inference.influence import Influence

Scheme = Literal["pairs", "multiplier", "cluster", "block"]

# A model's refit of a batch of weightings: the coefficients' changes, and which converged.
Refit = Callable[[Columns], tuple[Floats, Bools]]

BATCH_CELLS = 2**17
LARGEST_BATCH_CELLS = 2**22


@dataclass(frozen=True)
class Resampling:
    scheme: Scheme
    n_boot: int
    seed: int
    n_jobs: int
    groups: Ints | None = None
    block_length: int = 1

    def draw(
        self, rng: np.random.Generator, size: int, n_rows: int, counts: Floats | None
    ) -> tuple[Floats, Ints | None]:
        """How often each row counts in `size` replicates, one in each column, and any rows drawn."""
        nobs = n_rows if counts is None else round(counts.sum())
        if self.scheme == "multiplier":
            shares = rng.standard_gamma(1.0 if counts is None else counts, (size, n_rows))
            return shares.T * (nobs / shares.sum(axis=1)), None
        if self.scheme == "cluster":
            assert self.groups is not None
            n_groups = self.groups.max() + 1
            times = _tally(rng.integers(n_groups, size=(size, n_groups)), n_groups)
            return weigh(times.take(self.groups, axis=1), counts).T, None
        if counts is None:
            rows = self._draw_rows(rng, size, nobs)
            return _tally(rows, nobs).T, rows.T
        if self.scheme == "pairs":
            return rng.multinomial(nobs, counts / nobs, size).astype(float).T, None
        firsts = (counts.cumsum() - counts).astype(np.intp)
        each = (_tally(self._draw_rows(rng, 1, nobs), nobs)[0] for _ in range(size))
        return np.array([np.add.reduceat(times, firsts) for times in each]).T, None

    def _draw_rows(self, rng: np.random.Generator, size: int, nobs: int) -> Ints:
        """Blocks are circular, so the first and last rows are drawn as often as the others."""
        starts = rng.integers(nobs, size=(size, -(-nobs // self.block_length)))
        if self.block_length == 1:
            return starts
        return (starts[..., None] + np.arange(self.block_length)).reshape(size, -1)[:, :nobs] % nobs


class Replicates(NamedTuple):
    """`changes` has a row for each replicate that converged, in the influence's basis and unit."""

    changes: Floats
    n_lost_level: int
    n_failed: int


def bootstrap(influence: Influence, refit: Refit, plan: Resampling) -> Replicates:
    from joblib import Parallel, delayed

    design, counts = influence.design, influence.counts
    n_rows, n_columns = design.matrix.shape
    is_sampled = design.weights is not None and design.weights is not counts
    lone_effects = influence.lone_effects

    def run(rng: np.random.Generator, size: int) -> Replicates:
        weights, drawn = plan.draw(rng, size, n_rows, counts)
        if is_sampled and influence.sampling is not None:
            weights, drawn = combine(influence.sampling, weights), None
        batch = design.reweighted(weights)
        batch.drawn = drawn
        changes, converged = refit(batch)
        # Resampling cannot reveal the error of a row that is always fitted exactly.
        lone = rng.standard_normal((size, len(lone_effects))) @ lone_effects
        changes = (changes.T / influence.unit + lone)[converged]
        return Replicates(changes, int(batch.lost.sum()), size - len(changes))

    keep_temporaries()
    # The batches, and each one's random stream, depend on the data's shape and not on n_jobs.
    cells = max(n_rows, n_columns**2)
    size = max(BATCH_CELLS // cells, min(32, LARGEST_BATCH_CELLS // cells), 1)
    sizes = [min(size, plan.n_boot - start) for start in range(0, plan.n_boot, size)]
    streams = np.random.default_rng(plan.seed).spawn(len(sizes))
    workers = Parallel(plan.n_jobs, require="sharedmem", return_as="generator")
    parts = []
    with progress("bootstrap", plan.n_boot) as bar:
        for part in workers(delayed(run)(*job) for job in zip(streams, sizes, strict=True)):
            parts.append(part)
            bar.update(len(part.changes) + part.n_failed)
    changes, lost, failed = zip(*parts, strict=True)
    return Replicates(np.concatenate(changes), sum(lost), sum(failed))


def _tally(drawn: Ints, n_values: int) -> Floats:
    """How often each value occurs in each row of `drawn`."""
    flat = drawn + np.arange(len(drawn))[:, None] * n_values
    counts = np.bincount(flat.ravel(), minlength=len(drawn) * n_values)
    return counts.reshape(len(drawn), -1).astype(float)
