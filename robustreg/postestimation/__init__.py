"""What is asked of a fit afterwards: hypotheses, predictions and diagnostics."""
