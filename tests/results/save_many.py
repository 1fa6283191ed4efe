"""Wrote many_0_1_0.pickle, with release 0.1.0 on the path: a result, and the p-values it showed."""

import pickle
from pathlib import Path

import robustreg as rr

assert rr.__version__ == "0.1.0"
boston = rr.datasets.load_boston().assign(const=1)
fits = rr.adaptive_huber_many(
    boston[["crime", "tax"]].to_numpy(), boston[["const", "rooms"]].to_numpy()
)
Path(__file__).with_name("many_0_1_0.pickle").write_bytes(pickle.dumps((fits, fits.pvalues)))
