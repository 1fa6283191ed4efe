"""Models from formulas; see :mod:`robustreg.formula.api`."""
