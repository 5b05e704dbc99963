"""Conversion of any supported input to validated batches of images."""
