"""Estimators that resist wrong rows: LAD, LTS, LMS, S and MM, and the covariate filter."""
