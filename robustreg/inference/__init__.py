"""Influence rows in; covariances, intervals and bootstrap draws out. Shared by every model."""
