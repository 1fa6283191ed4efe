"""All of ``statsmodels.formula.api``, and robustreg's formula functions.

Importing robustreg also adds them to statsmodels' module, so either can serve as ``smf``.
"""

import statsmodels.formula.api as _statsmodels
from statsmodels.formula.api import *  # noqa: F403

from robustreg.regression.adaptive_huber import AdaptiveHuberRLM
from robustreg.regression.filtered import FilteredRLM
from robustreg.regression.resistant import LAD, LTS, MM

adaptive_huber = AdaptiveHuberRLM.from_formula
filtered_rlm = FilteredRLM.from_formula
lad = LAD.from_formula
lts = LTS.from_formula
mm = MM.from_formula

__all__ = ["adaptive_huber", "filtered_rlm", "lad", "lts", "mm"]
for _name in __all__:
    vars(_statsmodels).setdefault(_name, globals()[_name])
__all__ += _statsmodels.__all__
