"""All of ``statsmodels.formula.api``, and robustreg's formula functions.

Importing robustreg also adds them to statsmodels' module, so either can serve as ``smf``.
"""

import statsmodels.formula.api as _statsmodels
from statsmodels.formula.api import *  # noqa: F403

from robustreg.regression.adaptive_huber import AdaptiveHuberRLM

adaptive_huber = AdaptiveHuberRLM.from_formula

__all__ = ["adaptive_huber"]
for _name in __all__:
    vars(_statsmodels).setdefault(_name, globals()[_name])
__all__ += _statsmodels.__all__
