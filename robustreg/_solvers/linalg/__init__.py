"""Designs, and the sums over their rows that every solver needs."""
