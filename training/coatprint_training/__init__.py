"""Trains the torso detector and the coat embedder."""
