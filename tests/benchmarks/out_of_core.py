"""The Dask fit from Parquet on two workers of 1.5 GB: python tests/benchmarks/out_of_core.py [rows ...]

The default, 30,000,000 rows of 20 columns, writes 5 GB to a temporary folder.
"""

import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from robustreg.dask import adaptive_huber

ROWS_PER_FILE = 250_000
NAMES = [f"x{j}" for j in range(20)]


def write(path, seed):
    rng = np.random.default_rng(seed)
    part = pd.DataFrame(rng.standard_normal((ROWS_PER_FILE, 20)), columns=NAMES)
    part["y"] = part.sum(axis=1) + rng.lognormal(0, 1.5, ROWS_PER_FILE)
    part.to_parquet(path, use_dictionary=False, compression=None)


def counted(part, log):
    with open(log, "a") as file:
        file.write("." * bool(len(part)))
    return part


if __name__ == "__main__":
    sizes = [int(float(size)) for size in sys.argv[1:]] or [3_000_000, 30_000_000]
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(**options, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        paths = [Path(folder, f"{k}.parquet") for k in range(max(sizes) // ROWS_PER_FILE)]
        client.gather(client.map(write, paths, range(len(paths))))
        workers = set(client.scheduler_info()["workers"])
        print(
            "| Rows | Seconds | Passes | Largest error in a slope, in standard errors |\n|---|---|---|---|"
        )
        for run, size in enumerate([sizes[0], *sizes]):  # the first run loads the workers' imports
            log, frame = Path(folder, f"{run}.log"), dd.read_parquet(paths[: size // ROWS_PER_FILE])
            frame = frame.map_partitions(counted, str(log), meta=frame._meta)
            started = time.perf_counter()
            fit = adaptive_huber("y ~ " + " + ".join(NAMES), frame).fit()
            elapsed, passes = (
                time.perf_counter() - started,
                len(log.read_text()) / frame.npartitions,
            )
            error = ((fit.params - 1) / fit.bse)[1:].abs().max()
            if run:
                print(f"| {fit.nobs:,.0f} | {elapsed:.1f} | {passes:g} | {error:.1f} |", flush=True)
        print("Workers restarted:", len(workers - set(client.scheduler_info()["workers"])))
