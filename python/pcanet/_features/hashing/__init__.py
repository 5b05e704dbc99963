"""PCANet: PCA filter banks, binary hashing and block histograms."""
