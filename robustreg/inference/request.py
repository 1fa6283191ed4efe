"""What `cov_type` and `cov_kwds` ask for: checked at once, computed when first needed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.stats.sandwich_covariance import kernel_dict

from robustreg._arguments import (
    check_choice,
    check_count,
    check_flag,
    check_keywords,
    generator,
    warn,
)
from robustreg._data.arrays import describe_rows
from robustreg._data.limits import check_expansion
from robustreg._data.observations import Observations
from robustreg._typing import Floats, Ints
from robustreg.exceptions import DataError, InferenceWarning
from robustreg.inference import covariance
from robustreg.inference.bootstrap import Refit, Resampling, Scheme, bootstrap
from robustreg.inference.influence import Influence
from robustreg.inference.intervals import Interval, Uncertainty

CovType = Literal["HC0", "HC1", "HC2", "HC3", "nonrobust", "cluster", "HAC", "bootstrap"]
Kernel = Literal["bartlett", "uniform"]

MAX_REPLICATES = 10**6
SINGLE_CLUSTER = "groups has a single cluster; clustering needs at least two"
_KEYWORDS = {
    "cluster": ("groups", "use_correction", "df_correction"),
    "HAC": ("maxlags", "kernel", "use_correction"),
    "bootstrap": ("scheme", "n_boot", "rng", "n_jobs", "groups", "block_length"),
}


class Request(NamedTuple):
    """`settings` are the plain values in force; `df` replaces the residual degrees of freedom."""

    cov_type: CovType
    settings: Mapping[str, Any] = {}
    df: float | None = None
    groups: tuple[Ints, ...] = ()
    kernel: Callable[[int], Floats] | None = None
    resampling: Resampling | None = None
    n_confined: int = 0


@dataclass(frozen=True)
class Answer:
    """`remarks` counts what the summary should mention."""

    uncertainty: Uncertainty
    remarks: dict[str, int] = field(default_factory=dict)


def check_cov_keywords(cov_type: str, options: Mapping[str, Any]) -> None:
    check_keywords(f"cov_kwds for cov_type={cov_type!r}", options, _KEYWORDS.get(cov_type, ()))


def read_request(
    cov_type: CovType, cov_kwds: Mapping[str, Any] | None, interval: Interval, data: Observations
) -> Request:
    check_choice("cov_type", cov_type, CovType)
    check_choice("interval", interval, Interval)
    if interval == "percentile" and cov_type != "bootstrap":
        raise ValueError('interval="percentile" needs cov_type="bootstrap"')
    if cov_kwds is None and cov_type not in _KEYWORDS:
        return Request(cov_type)
    if not isinstance(options := {} if cov_kwds is None else cov_kwds, Mapping):
        raise TypeError(f"cov_kwds must be a dict, not {type(cov_kwds).__name__}")
    check_cov_keywords(cov_type, options)
    readers: dict[str, Any] = {"cluster": _cluster, "HAC": _hac, "bootstrap": _bootstrap}
    return readers[cov_type](data, **options) if cov_type in readers else Request(cov_type)


def answer(request: Request, influence: Influence, refit: Refit) -> Answer:
    remarks: dict[str, int] = {}
    changes, settings = None, request.settings
    if request.resampling is not None:
        changes, remarks["lost"], remarks["failed"] = bootstrap(
            influence, refit, request.resampling
        )
        if remarks["failed"]:
            message = f"{remarks['failed']} bootstrap replicates did not converge and are left out"
            warn(message, InferenceWarning)
        cov = np.atleast_2d(np.cov(changes.T))
    elif request.cov_type == "cluster":
        cov = covariance.clustered(influence, request.groups, settings["use_correction"])
    elif request.kernel is not None:
        lags, correct = settings["maxlags"], settings["use_correction"]
        cov = covariance.autocorrelated(influence, lags, request.kernel, correct)
    elif request.cov_type == "nonrobust":
        cov = covariance.classical(influence)
    else:
        cov = covariance.heteroskedastic(influence, int(request.cov_type[-1]))
    return checked_answer(request, influence, cov, changes, remarks)


def checked_answer(
    request: Request,
    influence: Influence,
    cov: Floats,
    changes: Floats | None,
    remarks: dict[str, int],
) -> Answer:
    remarks |= {"lone": int(influence.lone.sum()), "thin": int(influence.thin)}
    remarks["uneven"] = int(
        request.cov_type in ("HC0", "HC1")
        and influence.leverage[~influence.lone].max(initial=0) > 0.3
    )
    remarks["confined"] = request.n_confined
    to_user = influence.design.to_user
    basis = influence.unit * (np.eye(len(cov)) if to_user is None else to_user)
    uncertainty = Uncertainty(basis, cov, influence.allowance, changes)
    if request.cov_type in ("cluster", "HAC"):
        remarks["negative"] = int(np.isnan(uncertainty.standard_errors(np.eye(len(cov)))).sum())
        if remarks["negative"]:
            warn(negative_variance_note(remarks["negative"]), InferenceWarning)
    return Answer(uncertainty, remarks)


def negative_variance_note(count: int) -> str:
    return (
        f"The estimated variance of {count} coefficient(s) is negative, so their standard errors "
        "are NaN. Two-way clusters and the uniform kernel can do this; one-way clusters and the "
        "Bartlett kernel cannot."
    )


def cluster_request(
    sizes: list[int], use_correction: bool = True, df_correction: bool = True
) -> Request:
    """`sizes` are the numbers of clusters in each way."""
    if min(sizes) < 2:
        raise DataError(SINGLE_CLUSTER)
    settings = {
        "n_groups": sizes[0] if len(sizes) == 1 else tuple(sizes),
        "use_correction": check_flag("use_correction", use_correction),
        "df_correction": check_flag("df_correction", df_correction),
    }
    return Request("cluster", settings, min(sizes) - 1 if df_correction else None)


def _cluster(data: Observations, groups: Any = None, **options: bool) -> Request:
    codes = _read_groups(data, groups, most=2)
    request = cluster_request([int(way.max()) + 1 for way in codes], **options)
    return request._replace(groups=codes, n_confined=_count_confined(data, codes))


def _hac(
    data: Observations, maxlags: Any = None, kernel: Any = "bartlett", use_correction: bool = False
) -> Request:
    nobs = _count_in_order(data, "HAC")
    if maxlags is None:
        maxlags = min(int(4 * (nobs / 100) ** (2 / 9)), nobs - 1)
    if not callable(kernel):
        check_choice("kernel", kernel, Kernel)
    settings = {
        "maxlags": check_count("maxlags", maxlags, 0, nobs - 1),
        "kernel": getattr(kernel, "__name__", "custom") if callable(kernel) else kernel,
        "use_correction": check_flag("use_correction", use_correction),
    }
    return Request("HAC", settings, kernel=kernel if callable(kernel) else kernel_dict[kernel])


def _bootstrap(
    data: Observations,
    scheme: Any = None,
    n_boot: int = 1000,
    rng: Any = 0,
    n_jobs: int = 1,
    groups: Any = None,
    block_length: Any = None,
) -> Request:
    if scheme is None:
        scheme = "cluster" if groups is not None else "pairs" if block_length is None else "block"
    check_choice("scheme", scheme, Scheme)
    for name, value, owner in (
        ("groups", groups, "cluster"),
        ("block_length", block_length, "block"),
    ):
        if value is not None and scheme != owner:
            raise ValueError(f"{name} belongs to scheme={owner!r}, not to scheme={scheme!r}")
    if check_count("n_jobs", n_jobs, -1) == 0:
        raise ValueError("n_jobs must be a positive whole number, or -1 for every core")
    n_boot = check_count("n_boot", n_boot, 2, MAX_REPLICATES)
    settings, codes, df = {"scheme": scheme, "n_boot": n_boot}, None, None
    if scheme == "cluster":
        (codes,) = _read_groups(data, groups, most=1)
        df = int(codes.max())
        settings["n_groups"] = df + 1
    if scheme == "block":
        nobs = _count_in_order(data, "the block bootstrap")
        length = (
            min(math.ceil(nobs ** (1 / 3)), nobs // 2) if block_length is None else block_length
        )
        settings["block_length"] = check_count("block_length", length, 1, nobs // 2)
    plan = Resampling(
        scheme,
        n_boot,
        int(generator(rng).integers(2**63)),
        n_jobs,
        codes,
        settings.get("block_length", 1),
    )
    confined = 0 if codes is None else _count_confined(data, [codes])
    return Request("bootstrap", settings, df, resampling=plan, n_confined=confined)


def _count_confined(data: Observations, ways: Sequence[Ints]) -> int:
    """How many columns are zero outside a single cluster."""
    some = slice(None, None, len(data.endog) // 200 + 1)

    def is_confined(j: int, codes: Ints, rows: slice) -> bool:
        seen = codes[rows][data.exog[rows, j] != 0]
        return not len(seen) or seen.min() == seen.max()

    return sum(
        any(is_confined(j, codes, some) and is_confined(j, codes, slice(None)) for codes in ways)
        for j in range(data.exog.shape[1])
    )


def _count_in_order(data: Observations, purpose: str) -> int:
    check_expansion(data.weights.counts, purpose)
    return len(data.endog) if data.weights.counts is None else round(data.weights.counts.sum())


def _read_groups(data: Observations, groups: Any, most: int) -> tuple[Ints, ...]:
    if groups is None:
        raise ValueError(
            'Clustering needs cov_kwds={"groups": ...}: a column name, or a label for each row'
        )
    is_list_of_ways = (
        isinstance(groups, (list, tuple))
        and 0 < len(groups) < min(len(data.rows), 4)
        and not isinstance(groups[0], Number)
    )
    columns = []
    for way in groups if is_list_of_ways else [groups]:
        aligned = data.rows.align(way, "groups")
        columns += [column for _, column in pd.DataFrame(aligned).items()]
    if not 0 < len(columns) <= most:
        wanted = "one or two columns" if most == 2 else "one column for the cluster bootstrap"
        raise ValueError(f"groups must be {wanted}, not {len(columns)}")
    ways = tuple(pd.factorize(column)[0] for column in columns)
    for codes in ways:
        if (codes < 0).any():
            raise DataError(
                f"groups is missing in {describe_rows(codes < 0, data.rows.labels)}. "
                "Give those rows a cluster, or drop them before fitting."
            )
        if not codes.any():
            raise DataError(SINGLE_CLUSTER)
    return ways
