"""Feature extractors: PCANet, MomentNet, per-pixel features and their combinations."""
