"""Means, covariances, tests and filters of many columns."""
