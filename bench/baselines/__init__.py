"""Implementations in other libraries. Benchmarks import these modules lazily."""
