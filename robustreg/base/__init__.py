"""The model and the results that every estimator shares."""
