"""Regression with a log link, for costs and counts."""
