"""Regression that resists wrong rows: LAD, LTS and MM."""
