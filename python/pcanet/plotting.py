"""Figures of models and of their results. Each function returns a Matplotlib ``Figure``."""

from ._runtime.extras import require_extra

with require_extra("plot"):
    from ._plots.anomalies import plot_anomalies
    from ._plots.features import plot_filters, plot_stages
    from ._plots.maps import plot_map
    from ._plots.networks import plot_feature_maps, plot_history, plot_weights
    from ._plots.results import plot_confusion, plot_mistakes

__all__ = [
    "plot_anomalies",
    "plot_confusion",
    "plot_feature_maps",
    "plot_filters",
    "plot_history",
    "plot_map",
    "plot_mistakes",
    "plot_stages",
    "plot_weights",
]
