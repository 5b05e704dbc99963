"""Model selection by validation on the training images."""
