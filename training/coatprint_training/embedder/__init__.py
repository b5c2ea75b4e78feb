"""The coat embedder."""
