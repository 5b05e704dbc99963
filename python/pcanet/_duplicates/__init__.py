"""Near-duplicate detection: image signatures, a candidate index and the matching rule."""
