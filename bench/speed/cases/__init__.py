"""Test cases of speed.random-shapes: a random input, a pcanet call and its baselines."""
