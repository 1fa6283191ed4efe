"""Absorbed effects beside fixest's least squares on two threads: python tests/benchmarks/panels.py

It needs an Rscript on the path that has fixest. Times are those of the formula call with its errors.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import header, peak_bytes, report, seconds

import robustreg.formula.api as smf

SLOPES = "y ~ x1 + x2 + x3 + x4 + x5"
PANELS = {
    "100,000 units + 10 periods": ("unit + period", 0.5),
    "100,000 workers + 10,000 firms": ("unit + firm", 0.2),
    "100,000 units + 5,000 sites + 10 periods": ("unit + site + period", 0.5),
}
FIXEST = """
d <- read.csv("{path}"); fixest::setFixest_nthreads(2)
for (effects in c({effects})) cat(median(replicate(5, system.time(
  fixest::se(fixest::{function}(as.formula(paste("{slopes} |", effects)), d, cluster = ~unit)))[[3]])), "")
"""


def simulate(n):
    """One row in twenty is at another of the 40 firms nearest to the worker's own."""
    rng, unit, n_firms = np.random.default_rng(0), np.arange(n) // 10, n // 100
    moves = (rng.random(n) < 0.05) * rng.integers(-20, 21, n)
    data = pd.DataFrame(
        {"unit": unit, "period": np.arange(n) % 10, "site": rng.integers(n // 200, size=n)}
    )
    data["firm"] = (rng.integers(n_firms, size=n // 10)[unit] + moves) % n_firms
    shared = sum(rng.normal(size=each.max() + 1)[each] for _, each in data.items())
    for k in range(1, 6):
        data[f"x{k}"] = rng.normal(size=n) + shared / 2
    return data.assign(y=data.x1 - data.x2 + shared + rng.lognormal(0, 1.5, n))


def jobs(data, effects):
    def job(*inference):
        return lambda: (
            smf.adaptive_huber(f"{SLOPES} | {effects}", data).fit("adaptive", *inference).bse
        )

    by_unit = {"groups": "unit"}
    return {"CR1": job("CR1", by_unit), "cluster": job("cluster", by_unit), "HC3": job()}


def fixest_seconds(data, function="feols", effects=None):
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder) / "panel.csv", index=False)
        effects = ", ".join(
            f'"{each}"' for each in effects or [each for each, _ in PANELS.values()]
        )
        script = FIXEST.format(path=path, effects=effects, slopes=SLOPES, function=function)
        printed = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout
    return [float(each) for each in printed.split()]


if __name__ == "__main__":
    header()
    data, large = simulate(10**6), simulate(10**7)
    for (name, (effects, target)), theirs in zip(PANELS.items(), fixest_seconds(data), strict=True):
        times = seconds(jobs(data, effects), least=5)
        report(f"CR1, {name}", [times["CR1"] / theirs], f"fixest's {theirs:.2f} s", target)
        report(
            f"cluster and HC3, {name}",
            [times[k] / times["CR1"] for k in ("cluster", "HC3")],
            "CR1",
            3,
        )
        job = jobs(large, effects)["CR1"]
        report("ten times the rows", [seconds({"": job}, least=2)[""] / times["CR1"]], "CR1", 12)
        used = peak_bytes(job) + large.memory_usage().sum()
        report("memory at 1e7 rows, the frame included", [used / 1e9], "GB", 4)
