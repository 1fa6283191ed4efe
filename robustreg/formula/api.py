"""All of ``statsmodels.formula.api``, and robustreg's formula functions.

Importing robustreg also adds them to statsmodels' module, so either can serve as ``smf``.
"""

import statsmodels.formula.api as _statsmodels
from statsmodels.formula.api import *  # noqa: F403

from robustreg.models.adaptive_huber.model import AdaptiveHuberRLM
from robustreg.models.filtered.model import FilteredRLM
from robustreg.models.glm.model import AdaptiveHuberGLM
from robustreg.models.resistant.model import LAD, LTS, MM

adaptive_glm = AdaptiveHuberGLM.from_formula
adaptive_huber = AdaptiveHuberRLM.from_formula
filtered_rlm = FilteredRLM.from_formula
lad = LAD.from_formula
lts = LTS.from_formula
mm = MM.from_formula

__all__ = ["adaptive_glm", "adaptive_huber", "filtered_rlm", "lad", "lts", "mm"]
for _name in __all__:
    vars(_statsmodels).setdefault(_name, globals()[_name])
__all__ += _statsmodels.__all__
