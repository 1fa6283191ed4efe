"""Timing beside a yardstick, and the data that the benchmarks share."""

import time
import tracemalloc

import numpy as np

ERRORS = {
    "lognormal": lambda rng, n: rng.lognormal(0, 1.5, n),
    "t2.5": lambda rng, n: rng.standard_t(2.5, n),
}


def simulate(n, d, errors, correlation, seed=0):
    """A constant and d normal columns, every two of which have this correlation."""
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((n, d + 1)) * np.sqrt(1 - correlation)
    design += np.sqrt(correlation) * rng.standard_normal((n, 1))
    design[:, 0] = 1
    return design @ rng.uniform(-2, 2, d + 1) + ERRORS[errors](rng, n), design


def seconds(jobs, budget=1.0, least=5):
    """Each job's median time. The jobs take turns, so a slow spell hits them all alike."""
    times = {name: [] for name in jobs}
    started, rounds = time.perf_counter(), 0
    while rounds < least or time.perf_counter() - started < budget:
        for name, job in jobs.items():
            turn = time.perf_counter()
            while True:
                before = time.perf_counter()
                job()
                after = time.perf_counter()
                times[name].append(after - before)
                if after - turn > 0.02:
                    break
        rounds += 1
    return {name: float(np.median(values)) for name, values in times.items()}


def peak_bytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report(work, ratios, unit, target=None):
    """One line of a Markdown table: the range of `ratios` over the cases."""
    verdict = (
        "" if target is None else f"{target:g}" + (" (missed)" if max(ratios) > target else "")
    )
    print(f"| {work} | {min(ratios):.3g} to {max(ratios):.3g} | {unit} | {verdict} |", flush=True)


def header():
    print("| Work | Measured | In units of | Target |\n|---|---|---|---|")
