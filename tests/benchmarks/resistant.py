"""LTS, MM and LAD beside R, or beside OLS where R is absent: python tests/benchmarks/resistant.py

R needs the packages robustbase and quantreg. Its times leave out starting up and reading the data.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from timing import header, peak_bytes, report, seconds, simulate

import robustreg as rr

R_SCRIPT = """
suppressMessages({library(robustbase); library(quantreg)})
args <- commandArgs(TRUE); n <- as.integer(args[2])
data <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), n)
y <- data[, 1]; X <- data[, -1]; runs <- if (n < 10000) 30 else 1
time <- function(job) median(replicate(3, system.time(for (i in 1:runs) job())[[3]])) / runs
suppressWarnings(cat(
  time(function() lmrob(y ~ X)),
  time(function() ltsReg(X, y, mcd = FALSE)),
  time(function() rq(y ~ X, method = "pfn"))
))
"""
PEERS = {"MM with errors": "lmrob", "LTS": "ltsReg", "LAD": "rq"}


def contaminated(n, d, errors, share):
    y, design = simulate(n, d, errors, 0.5)
    rows = np.random.default_rng(2).random(n) < share
    design[rows, 1:] += 5
    return y - 50 * rows, design


def jobs(y, design):
    return {
        "MM with errors": lambda: rr.MM(y, design).fit().bse,
        "LTS": lambda: rr.LTS(y, design).fit(),
        "LAD": lambda: rr.LAD(y, design).fit(),
        "filtered Huber": lambda: rr.FilteredRLM(y, design).fit(),
    }


def seconds_in_r(y, design):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        np.column_stack([y, design[:, 1:]]).T.tofile(path)
        command = ["Rscript", "-e", R_SCRIPT, str(path), str(len(y))]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return dict(zip(PEERS.values(), map(float, output.split()), strict=True))


def report_growth():
    sizes = {n: jobs(*contaminated(n, 20, "t2.5", 0.1)) for n in (100_000, 250_000, 1_000_000)}
    for job in sizes[1_000_000]:
        times = seconds({n: each[job] for n, each in sizes.items()}, least=2)
        memory = {n: peak_bytes(each[job]) for n, each in sizes.items()}
        for base in (100_000, 250_000):
            growth = [cost[1_000_000] / cost[base] for cost in (times, memory)]
            work = f"{job}, time and memory at 1,000,000 x 20"
            report(work, growth, f"those at {base:,}", 1_200_000 / base)


if __name__ == "__main__":
    header()
    for n, d in [(500, 5), (100_000, 20)]:
        runs = []
        for case in [("t2.5", 0), ("lognormal", 0), ("t2.5", 0.1)]:
            y, design = contaminated(n, d, *case)
            ols = {"sm.OLS": lambda y=y, design=design: sm.OLS(y, design).fit()}
            runs.append(seconds(jobs(y, design) | ols, least=3))
            runs[-1] |= seconds_in_r(y, design) if shutil.which("Rscript") else {}
        for job in jobs(y, design):
            peer = PEERS[job] if PEERS.get(job) in runs[0] else "sm.OLS"
            target = 0.5 if peer != "sm.OLS" and (job != "LAD" or n > 500) else None
            report(f"{job}, {n:,} x {d}", [run[job] / run[peer] for run in runs], peer, target)
    report_growth()
