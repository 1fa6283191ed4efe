"""The search for a high-breakdown fit: many starts, of which ever fewer go on to ever more rows."""

from collections.abc import Iterator

import numpy as np

from robustreg._solvers.huber.descent import rows_along
from robustreg._solvers.linalg.sums import blocks, gram, keep_temporaries, weigh
from robustreg._solvers.resistant.criteria import Criterion, Trimmed, order_statistic
from robustreg._solvers.resistant.sample import GLANCE_ROWS, NOISE, Sample, solve_floored
from robustreg._typing import Floats, Ints

# A level with no weight drifts by rounding for ever, so once patience ends only the value counts.
PATIENCE, MAX_STEPS = 100, 2000
# Starts are screened, and then ranked, on this many rows, or on this many for each column.
SCREENING_ROWS, SCREENING_ROWS_PER_COLUMN = 200, 15
RANKING_ROWS, RANKING_ROWS_PER_COLUMN = 3000, 50
# Ranking stops at steps of this many scales, and those within a near tie of the best go on.
RANKING_TOLERANCE, NEAR_TIE = 1e-3, 1.02
# Steps that barely shrink would be stretched without bound.
LARGEST_RATIO = 0.95


def candidates(sample: Sample, share: float, n_starts: int, rng: np.random.Generator) -> Floats:
    """Promising coefficients, one in each column, after a few concentration steps from each start."""
    n_rows, n_columns = sample.matrix.shape
    few = sample.some(max(SCREENING_ROWS, SCREENING_ROWS_PER_COLUMN * n_columns), rng)
    pilot, criterion = _pilot(sample), Trimmed(share)
    subsets, resid = _subsets(len(few.y), n_columns, n_starts, rng), few.residuals(pilot)[:, 0]
    keep_temporaries()

    def batches(count: int) -> Iterator[slice]:
        return blocks(count, max(n_columns**2 // 4, len(few.y)), least=8)

    def exact_fits(chosen: Ints) -> Floats:
        # What p rows leave open, such as a rare level's coefficient, is the pilot's.
        rows = few.matrix[chosen]
        return pilot + solve_floored(rows.mT @ rows, np.vecdot(rows.mT, resid[chosen][:, None, :]))

    def concentrated(params: Floats) -> Floats:
        """One concentration step, with the value at its start as a last row."""
        moved = few.residuals(params)
        weights, values = criterion(moved, few.weights)
        return np.vstack([params + few.rough_step(weights, moved), values])

    params = np.hstack([exact_fits(subsets[at]) for at in batches(n_starts)])
    finalists = max(10, 5000 // n_rows)  # small samples have more local minima, and cost less
    for survivors in (n_starts, max(n_starts // 5, finalists), finalists):
        moved = np.hstack([concentrated(params[:, at]) for at in batches(params.shape[1])])
        distinct = np.unique(np.log(moved[-1] + 1e-300).round(9), return_index=True)[1]
        params = moved[:-1, distinct[:survivors]]
    return np.hstack([params, pilot, _hard_thresholding(few, share), 0 * pilot])


def _subsets(n_rows: int, size: int, count: int, rng: np.random.Generator) -> Ints:
    """`count` random sets of `size` distinct rows, by Floyd's algorithm."""
    size = min(size, n_rows)
    chosen = rng.integers(np.arange(n_rows - size, n_rows) + 1, size=(count, size))
    for k in range(1, size):
        chosen[(chosen[:, :k] == chosen[:, [k]]).any(axis=1), k] = n_rows - size + k
    return chosen


def minimise(
    sample: Sample, criterion: Criterion, params: Floats, rng: np.random.Generator
) -> tuple[Floats, float, bool]:
    """The best of the local minima that `params` lead to, its value, and whether it settled."""
    ranking = sample.some(max(RANKING_ROWS, RANKING_ROWS_PER_COLUMN * len(params)), rng)
    if params.shape[1] > 1:
        params, values, _ = refine(ranking, criterion, params, is_rough=True)
        if ranking is sample:
            first = np.unique(np.log(values + 1e-300).round(5), return_index=True)[1]
            params = params[:, first[values[first] <= NEAR_TIE * values.min()]]
        else:  # on a subsample a near tie may fall the wrong way
            params = params[:, values.argsort()[:4]]
            values = criterion(sample.residuals(params), sample.weights)[1]
            params = params[:, [values.argmin()]]
    params, values, settled = refine(sample, criterion, params)
    best = params[:, [values.argmin()]]
    if (mended := _with_every_level(sample, criterion, best)) is not None:
        best, values, settled = refine(sample, criterion, mended)
    return best[:, 0], float(values.min()), settled


def refine(
    sample: Sample, criterion: Criterion, params: Floats, is_rough: bool = False
) -> tuple[Floats, Floats, bool]:
    """Reweight until no candidate moves. Every second step is stretched, if that is no worse."""
    tolerance = max(RANKING_TOLERANCE * is_rough, criterion.tolerance(*sample.matrix.shape))
    resid = sample.residuals(params)
    weights, values = criterion(resid, sample.weights)
    last: Floats | None = None
    for count in range(MAX_STEPS):
        step = sample.rough_step(weights, resid) if is_rough else sample.step(weights, resid)
        sizes = np.sqrt(np.vecdot(step.T, step.T))
        stretch = np.ones(len(sizes))
        if last is not None:
            # Steps that shrink by a ratio each time add up to this many of the present one.
            ratio = np.nan_to_num(np.vecdot(step.T, last.T) / np.vecdot(last.T, last.T))
            stretch = 1 / (1 - ratio.clip(0, LARGEST_RATIO))
        while True:
            moved = params + stretch * step
            resid = sample.residuals(moved)
            weights, lowered = criterion(resid, sample.weights)
            if not (overshot := (lowered > values * (1 + NOISE)) & (stretch > 1)).any():
                break
            stretch[overshot] = 1
        # A step that fails to lower the value is down to rounding.
        is_still = (sizes <= tolerance * values + 1e-14) | (lowered > values * (1 + NOISE))
        is_still |= (count > PATIENCE) & (lowered >= values * (1 - NOISE))
        params, values, last = moved, lowered, step if last is None else None
        if is_still.all():
            return params, values, True
    return params, values, False


def _pilot(sample: Sample) -> Floats:
    """A rough absolute-deviations fit that gives little say to rows far out in the design."""
    lengths = sample.lengths
    tame = weigh(1 / np.maximum(lengths / np.median(lengths + 1e-300), 1) ** 2, sample.weights)
    tame = np.maximum(tame, 1e-4 / np.maximum(lengths, 1))[:, None]
    params = np.zeros((sample.matrix.shape[1], 1))
    for _ in range(6):
        resid = sample.residuals(params)
        typical = max(np.median(np.abs(resid[:: len(resid) // GLANCE_ROWS + 1])), 1e-12) / 2
        params = params + sample.step(tame / np.maximum(np.abs(resid) / typical, 1), resid)
    return params


def _hard_thresholding(sample: Sample, share: float) -> Floats:
    """Alternate least squares on ``y - b`` with setting b to the largest residuals."""
    products = gram(sample.matrix, sample.weights)[None]
    projection = solve_floored(products.repeat(len(products[0]), 0), np.eye(len(products[0])))
    params, kept = np.zeros((len(projection), 1)), np.ones((len(sample.y), 1), dtype=bool)
    resid = sample.residuals(params)
    for _ in range(10):
        params = params + projection @ (weigh((resid * kept).T, sample.weights) @ sample.matrix).T
        sizes = np.abs(resid := sample.residuals(params))
        kept = sizes <= order_statistic(sizes, sample.weights, share)
    return params


def _with_every_level(sample: Sample, criterion: Criterion, params: Floats) -> Floats | None:
    """Where all of a level's rows have no weight, fit the middle one of them, which costs nothing."""
    resid = sample.residuals(params)
    used = criterion(resid, sample.weights)[0][:, 0] > 0
    lengths = np.maximum(sample.lengths, 1)
    values, vectors = np.linalg.eigh(gram(sample.matrix, used / lengths))
    open_directions, mended = vectors[:, values < 1e-10], None
    while open_directions.size:
        if not (rows := rows_along(sample.matrix, open_directions) & ~used).any():
            break
        row = np.flatnonzero(rows)[resid[rows, 0].argsort()[rows.sum() // 2]]
        along = sample.matrix[row] @ open_directions
        step = open_directions @ along * resid[row, 0] / (along @ along)
        mended = params = params + step[:, None]
        resid = sample.residuals(params)
        open_directions = open_directions @ np.linalg.svd(along[None])[2][1:].T
    return mended
