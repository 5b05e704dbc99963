"""Anomaly detection from normal images alone."""
