"""Loaders and splits of the data sets that docs/accuracy.md lists."""
