"""Errors of LAD, MM and LTS: python docs/replication/resistant_study.py [samples]

Every coefficient is 0. For each design this prints how often, in percent, the default 5% test of
the first covariate rejects, and its median interval over the width that would have been just enough.
"""

import sys
from functools import partial

import numpy as np

import robustreg as rr


def clean(rng, n, d=2):
    return rng.normal(size=n), np.column_stack([np.ones(n), rng.normal(size=(n, d))])


def heavy(rng, n):
    return rng.standard_t(3, n), clean(rng, n)[1]


def wrong(rng, n, share, shift):
    """A share of the responses is 15 too large, in rows whose covariate is `shift` too large."""
    y, design = clean(rng, n)
    y[: int(share * n)] += 15
    design[: int(share * n), 1] += shift
    return y, design


def wide_group(rng, n, size, ratio, is_slope):
    y, design = clean(rng, n)
    y[:size] *= ratio
    design[:, 1] = (np.arange(n) < size) * (design[:, 1] if is_slope else 1)
    return y, design


def growing(rng, n, spread):
    y, design = clean(rng, n)
    return y * spread(design[:, 1]), design


DESIGNS = {
    **{f"normal, n = {n}": partial(clean, n=n) for n in (25, 100, 1000)},
    "normal, n = 50, 8 covariates": partial(clean, n=50, d=8),
    "t3, n = 100": partial(heavy, n=100),
    **{
        f"{share:.0%} wrong {name}, n = {n}": partial(wrong, n=n, share=share, shift=shift)
        for name, shift in [("responses", 0), ("rows", 5)]
        for n, share in [(25, 0.1), (50, 0.2), (200, 0.3 - shift / 50)]
    },
    **{
        f"{size} of {n} rows {ratio} times as wide, {name}": partial(
            wide_group, n=n, size=size, ratio=ratio, is_slope=name == "slope"
        )
        for size, n in [(50, 300), (15, 100), (20, 500)]
        for ratio in (5, 10)
        for name in ("dummy", "slope")
    },
    **{f"spread exp(x), n = {n}": partial(growing, n=n, spread=np.exp) for n in (40, 200)},
    "spread |x|, n = 200": partial(growing, n=200, spread=np.abs),
}


def summary(model, draw, samples):
    rng = np.random.default_rng(0)
    fits = (model(*draw(rng)).fit() for _ in range(samples))
    low, high = np.array([fit.conf_int()[1] for fit in fits]).T
    needed = np.quantile(np.abs(low + high), 0.95)
    return f"{100 * np.mean(low * high > 0):.1f} ({np.median(high - low) / needed:.1f})"


if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print("| Design | LAD | MM | LTS |\n|---|---|---|---|")
    for name, draw in DESIGNS.items():
        cells = [summary(model, draw, samples) for model in (rr.LAD, rr.MM, rr.LTS)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
