"""PyTorch modules: spectral pooling, and fitted models for any device."""

from .._runtime.extras import require_extra

with require_extra("torch"):
    from ._conversion import to_module
    from ._pooling import SpectralPool2d

__all__ = ["SpectralPool2d", "to_module"]
