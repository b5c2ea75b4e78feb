"""The coatprint runtime: barn cameras in, cow identities out."""
