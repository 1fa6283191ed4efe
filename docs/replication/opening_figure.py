"""The picture on the manual's first page: python docs/replication/opening_figure.py"""

from pathlib import Path

import numpy as np
from matplotlib import pyplot
from validity_study import FITS, regression

SAMPLES, TRUE_SLOPE = 2000, 1.0
LABELS = {"OLS": "Least squares", "winsorised": "Winsorised at 1%", "default": "robustreg"}

if __name__ == "__main__":
    (draw, _), rng = regression(500), np.random.default_rng(0)
    samples = [draw(rng) for _ in range(SAMPLES)]
    figure, axes = pyplot.subplots(3, sharex=True, figsize=(7, 3.8), layout="constrained")
    for ax, (name, label) in zip(axes, LABELS.items(), strict=True):
        fits = [FITS[name](y + TRUE_SLOPE * X[:, 1], X, None)[1] for y, X, _ in samples]
        slope, lower, upper = np.transpose(fits)
        error = np.mean((slope - TRUE_SLOPE) ** 2)
        coverage = np.mean((lower <= TRUE_SLOPE) & (upper >= TRUE_SLOPE))
        ax.hist(slope, np.arange(-1, 5, 0.06), color="C0" if name == "default" else "0.6")
        ax.axvline(TRUE_SLOPE, color="black", linewidth=1)
        text = f"{label}\nsquared error {error:.2f}\n95% intervals cover {coverage:.0%}"
        ax.text(0.99, 0.95, text, ha="right", va="top", transform=ax.transAxes)
        ax.set_yticks([])
        ax.spines[["top", "left", "right"]].set_visible(False)
    ax.set_xlabel(f"Estimated slope in {SAMPLES:,} samples of 500 rows; the true slope is 1")
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
