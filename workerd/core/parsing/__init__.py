"""Text as people write it, read into values and requests."""
