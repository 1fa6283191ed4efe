"""Regression after the covariate filter."""
