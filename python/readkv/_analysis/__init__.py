"""Size, traffic and error bounds of a cache."""
