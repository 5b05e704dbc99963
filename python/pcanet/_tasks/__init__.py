"""Models that put a head on features: classification, model selection and segmentation."""
