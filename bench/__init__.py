"""Benchmarks of pcanet. `python -m bench list` lists them."""
