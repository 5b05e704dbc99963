"""Scenes, labels and maps as files: readers, georeferencing, band matching and the writer."""
