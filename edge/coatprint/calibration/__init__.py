"""Fits an embedder's thresholds: on simulated herds for its bundle, and on a farm's own crops."""
