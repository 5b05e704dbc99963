"""The estimator base classes, targets, PCA, calibration and the training loop."""
