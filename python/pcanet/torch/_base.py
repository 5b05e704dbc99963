"""The base class of the modules that hold a fitted model's arrays."""

import numpy as np
import torch
from numpy.typing import ArrayLike


class FittedModule(torch.nn.Module):
    def store_arrays(self, **arrays: ArrayLike) -> None:
        """Register each array as a buffer, so that it follows the module to a device."""
        for name, values in arrays.items():
            array = np.asarray(values)
            dtype = np.int64 if array.dtype.kind in "iu" else np.float32
            self.register_buffer(name, torch.from_numpy(array.astype(dtype, order="C")))
