"""Huber regression with tau chosen from the data."""
