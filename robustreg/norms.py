"""Huber's loss, with the rules that choose its threshold tau from the data.

Pass a norm to :class:`~robustreg.AdaptiveHuberRLM` as ``M``. Unlike statsmodels' norms, these act
on residuals in the response's own units. A norm never changes: calibrating it returns a new one.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.robust.norms import RobustNorm

from robustreg._arguments import Seed, check_count, check_positive, generator, lasting_seed
from robustreg._data.arrays import as_sample
from robustreg._data.limits import check_expansion
from robustreg._solvers.huber import rules
from robustreg._solvers.huber.censored import censored_level, censored_root
from robustreg._solvers.huber.crossval import CrossValidated, assign_folds
from robustreg._solvers.huber.default import level_for
from robustreg._solvers.huber.lepski import Lepski
from robustreg._solvers.linalg.columns import Columns
from robustreg._solvers.linalg.design import Design
from robustreg._storage import Stored
from robustreg._typing import Floats, State

__all__ = [
    "AdaptiveHuber",
    "CrossValidatedHuber",
    "FixedHuber",
    "HuberNorm",
    "LepskiHuber",
    "MADHuber",
    "MeanHuber",
    "censored_tau",
]


def censored_tau(resid: ArrayLike, level: float) -> float:
    """Solve the censored equation ``sum(min(resid**2 / tau**2, 1)) = level``.

    Parameters
    ----------
    resid : array_like
        Residuals, in one dimension.
    level : float
        The right-hand side. No more than this many residuals exceed the root.

    Returns
    -------
    float
        The root, or 0 if no more than `level` residuals differ from zero.

    Examples
    --------
    >>> from robustreg.norms import censored_tau
    >>> censored_tau([3, -4, 100], level=2)
    5.0
    """
    return censored_root(as_sample(resid, "resid"), check_positive("level", level))


class HuberNorm(RobustNorm, Stored):
    """Huber's loss: quadratic up to `tau` and linear beyond. The base of the norms here.

    Attributes
    ----------
    tau : float or None
        The threshold, in the response's units. None until the norm is calibrated.
    """

    tau: float | None = None
    # Whether tau stays near the errors' spread, so that the slopes do not aim at the mean.
    is_classical = False

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.state().items())
        return f"{type(self).__name__}({settings})"

    def calibrate(self, resid: ArrayLike, n_slopes: int = 0) -> Self:
        """A copy of this norm with the `tau` that its rule gives for these residuals.

        Parameters
        ----------
        resid : array_like
            Residuals, in one dimension.
        n_slopes : int
            How many coefficients the fit had, not counting its constant.

        Examples
        --------
        >>> from robustreg.norms import MADHuber
        >>> round(MADHuber().calibrate([-1, 0, 1, 2, 50]).tau, 3)
        1.994
        """
        values = as_sample(resid, "resid")
        n_slopes = check_count("n_slopes", n_slopes, 0, len(values) - 1)
        return self.with_tau(self._residual_rule(len(values), n_slopes).calibrate(values, None))

    def rho(self, z: ArrayLike) -> Floats:
        """The loss of residuals `z`."""
        psi = self.psi(z)
        return psi * (np.asarray(z) - psi / 2)

    def psi(self, z: ArrayLike) -> Floats:
        """The loss's derivative: `z` clipped to plus or minus `tau`."""
        return np.clip(np.asarray(z, dtype=float), -self.threshold, self.threshold)

    def psi_deriv(self, z: ArrayLike) -> Floats:
        """1 inside the threshold and 0 beyond."""
        return (np.abs(z) <= self.threshold).astype(float)

    def weights(self, z: ArrayLike) -> Floats:
        """``psi(z) / z``: the weights under which least squares gives the same fit."""
        size = np.abs(np.asarray(z, dtype=float))
        clipped = ~(size <= self.threshold)
        return np.divide(self.threshold, size, out=np.ones_like(size), where=clipped)[()]

    @property
    def threshold(self) -> float:
        if self.tau is None:
            raise ValueError(
                f"{self!r} has no tau yet. Use calibrate(resid), or the `norm` of a fitted result."
            )
        return self.tau

    def state(self) -> State:
        return {key: value for key, value in vars(self).items() if key != "tau"}

    def with_tau(self, tau: float) -> Self:
        norm = object.__new__(type(self))
        norm.__dict__.update(vars(self), tau=tau)
        return norm

    def _residual_rule(self, nobs: float, n_slopes: int) -> rules.Rule:
        raise TypeError(
            f"{type(self).__name__} chooses tau by refitting, which takes more than residuals. "
            "Pass it to AdaptiveHuberRLM as M, and read `norm` from the result."
        )

    def rule(self, design: Design, y: Floats, counts: Floats | None) -> rules.AnyRule:
        return self._residual_rule(float(design.total), design.n_slopes)

    def sparse_rule(self, nobs: float) -> rules.AnyRule:
        return self._residual_rule(nobs, 0)


class MeanHuber(HuberNorm):
    """The default: tau from the censored equation at level ``log n``, whatever the number of slopes.

    Where most responses share one value, n counts only the others. In a fit, the norm acts on
    residuals times their sampling weights, and rows in a widely spread part of the design get a
    threshold above tau to match. No second step is then needed.

    Examples
    --------
    >>> from robustreg.norms import MeanHuber
    >>> MeanHuber().calibrate([0, 0, 0, 0, 0, 1]).psi([1])
    array([1.])
    """

    def calibrate(self, resid: ArrayLike, n_slopes: int = 0) -> Self:
        """A copy of this norm with the `tau` for these residuals, which `n_slopes` does not change."""
        values = as_sample(resid, "resid")
        check_count("n_slopes", n_slopes, 0, len(values) - 1)
        return self.with_tau(censored_root(values, float(level_for(values, None, None))))

    def sparse_rule(self, nobs: float) -> rules.AnyRule:
        return rules.Censored()


class AdaptiveHuber(HuberNorm):
    """The paper's tau: from the censored equation, at level ``(n - d)(d + z) / n`` for d slopes.

    Tau grows with n, so the fit tends to the conditional mean. With many slopes, rare events or
    unequal spreads it can be far from it in samples of ordinary size.

    Parameters
    ----------
    z : float, optional
        The confidence parameter, ``log n`` by default. A larger one clips more rows.

    Examples
    --------
    >>> from robustreg.norms import AdaptiveHuber
    >>> AdaptiveHuber(z=2).calibrate([3, -4, 100]).psi([1, 100])
    array([1., 5.])
    """

    def __init__(self, z: float | None = None) -> None:
        self.z = None if z is None else check_positive("z", z)

    def _residual_rule(self, nobs: float, n_slopes: int) -> rules.Rule:
        if self.z is not None and censored_level(nobs, n_slopes, self.z) >= nobs - n_slopes:
            raise ValueError(
                f"z must be below {nobs - n_slopes:g} for these data, or every row is clipped; "
                f"it is {self.z:g}"
            )
        return rules.Censored(n_slopes, self.z)


class MADHuber(HuberNorm):
    """Tau as a multiple of the residuals' median absolute deviation: the classical choice.

    Parameters
    ----------
    c : float
        The multiple. The default gives 95% efficiency under normal errors.

    Examples
    --------
    >>> from robustreg.norms import MADHuber
    >>> MADHuber(c=2)
    MADHuber(c=2.0)
    """

    is_classical = True

    def __init__(self, c: float = 1.345) -> None:
        self.c = check_positive("c", c)

    def _residual_rule(self, nobs: float, n_slopes: int) -> rules.Rule:
        return rules.Mad(self.c)


class FixedHuber(HuberNorm):
    """A tau that you give.

    Parameters
    ----------
    tau : float
        The threshold, in the response's units. A very large one gives least squares.

    Examples
    --------
    >>> from robustreg.norms import FixedHuber
    >>> FixedHuber(2).rho([1, 10])
    array([ 0.5, 18. ])
    """

    def __init__(self, tau: float) -> None:
        self.tau = check_positive("tau", tau)

    def state(self) -> State:
        return {"tau": self.tau}

    def _residual_rule(self, nobs: float, n_slopes: int) -> rules.Rule:
        return rules.Fixed(self.threshold)


class CrossValidatedHuber(HuberNorm):
    """Tau by cross-validation of the squared prediction error.

    The grid has 13 values, evenly spaced in logarithm, from four times the tau of
    :class:`AdaptiveHuber` down to half the spread of that fit's clipped residuals.

    Parameters
    ----------
    cv : int
        The number of folds, from 2 to 100.
    rng : int, Generator or None
        Draws the folds. The draw is made once, so the norm gives the same fit each time.

    Examples
    --------
    >>> import robustreg as rr
    >>> import robustreg.formula.api as smf
    >>> norm = rr.norms.CrossValidatedHuber(cv=5)
    >>> fit = smf.adaptive_huber("crime ~ rooms", rr.datasets.load_boston(), M=norm).fit()
    >>> fit.norm.tau == fit.tau
    True
    """

    def __init__(self, cv: int = 5, rng: Seed = 0) -> None:
        self.cv = check_count("cv", cv, 2, 100)
        self.rng = lasting_seed(rng)

    def rule(self, design: Design, y: Floats, counts: Floats | None) -> rules.AnyRule:
        if not isinstance(design, Columns):
            raise ValueError(
                "CrossValidatedHuber needs plain columns, for a fold may hold every row of an absorbed "
                "level. Use another norm."
            )
        nobs, n_columns = round(float(design.total)), design.rank
        if nobs < self.cv or nobs * (self.cv - 1) // self.cv <= n_columns:
            raise ValueError(
                f"{nobs} observations are too few for cv={self.cv} folds "
                f"and {n_columns} coefficients"
            )
        check_expansion(counts, "cross-validation")
        return CrossValidated(assign_folds(design, y, counts, self.cv, generator(self.rng)))

    def sparse_rule(self, nobs: float) -> rules.AnyRule:
        raise TypeError(
            "A penalised fit cross-validates alpha and cannot take M=CrossValidatedHuber; leave M "
            "out, and tau is set by held-out residuals."
        )


class LepskiHuber(HuberNorm):
    """Tau by Lepski's method: the smallest on a grid whose fit agrees with those at all larger ones.

    The grid falls by factors of sqrt(2), from sqrt(2) times the MAD of the classical fit's
    residuals to an eighth of that MAD. The result keeps it as ``tau_grid``.

    Examples
    --------
    >>> import robustreg as rr
    >>> import robustreg.formula.api as smf
    >>> norm = rr.norms.LepskiHuber()
    >>> fit = smf.adaptive_huber("value ~ rooms", rr.datasets.load_boston(), M=norm).fit()
    >>> len(fit.tau_grid), fit.tau in fit.tau_grid
    (8, True)
    """

    is_classical = True

    def rule(self, design: Design, y: Floats, counts: Floats | None) -> rules.AnyRule:
        return Lepski()

    def sparse_rule(self, nobs: float) -> rules.AnyRule:
        return Lepski()


# The norms that a model accepts, by name.
NORMS = {
    norm.__name__: norm
    for norm in (MeanHuber, AdaptiveHuber, MADHuber, FixedHuber, CrossValidatedHuber, LepskiHuber)
}
