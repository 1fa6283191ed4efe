"""Penalised regression for designs with many more columns than rows."""
