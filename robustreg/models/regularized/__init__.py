"""Penalised Huber regression, which AdaptiveHuberRLM.fit_regularized gives."""
