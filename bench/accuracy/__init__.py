"""Benchmarks of accuracy, for docs/accuracy.md."""
