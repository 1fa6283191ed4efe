"""Summaries and tables, as text, HTML and LaTeX."""
