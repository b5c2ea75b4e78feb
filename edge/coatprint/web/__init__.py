"""The page, its JSON API, and the endpoints for monitoring."""
