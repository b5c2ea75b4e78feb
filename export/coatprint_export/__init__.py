"""Compiles training runs into a verified bundle."""
