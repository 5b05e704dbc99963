"""MomentNet: PCA filter stages with second-order pooling."""
