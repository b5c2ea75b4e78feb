"""Scores and figures for trained models, and the paper's tables."""
