"""PixelClassifier: a class for each pixel of a scene."""
