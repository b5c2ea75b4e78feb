"""The checks of `coatprint doctor`."""
