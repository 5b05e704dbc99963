"""Image classifiers and regressors: a feature extractor and a head."""
