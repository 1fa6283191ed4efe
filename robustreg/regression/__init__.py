"""statsmodels models and results: data handling, a solver call, a summary."""
