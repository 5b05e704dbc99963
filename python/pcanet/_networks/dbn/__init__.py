"""Restricted Boltzmann machines and a deep belief network, in NumPy and SciPy."""
