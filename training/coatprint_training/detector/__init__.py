"""The head-oriented rotated torso detector."""
