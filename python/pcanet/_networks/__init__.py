"""The networks that are trained by gradient descent."""
