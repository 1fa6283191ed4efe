"""Huber's equations, and the rules that choose their threshold."""
