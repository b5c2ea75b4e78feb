"""Procedural cows and barns, for training, tests and the demo. Needs only numpy and OpenCV."""
