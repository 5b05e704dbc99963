"""The implementations of the figures that `pcanet.plotting` exports."""
