"""A small CNN with a choice of pooling."""
