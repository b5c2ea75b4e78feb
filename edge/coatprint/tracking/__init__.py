"""Torso geometry, the tracker and the choice of crops: torsos in, tracks out."""
