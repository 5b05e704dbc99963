"""Image preprocessing: transformers whose output is images."""
