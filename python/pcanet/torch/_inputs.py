"""The preprocessing of a model: layout, intensity scale, color and resolution."""

import torch
from torch import Tensor

from .._images.intensity import OVERSHOOT
from .._images.pixels import LUMA_WEIGHTS
from .._images.schema import InputSchema
from .._prepare.resizing import PrepareImages
from .._runtime.checks import check_pair
from ._resizing import resize_maps


class InputLayer(torch.nn.Module):
    """Maps (n, h, w[, c]) images to float32 (n, c, h, w) maps, as a model's extractor gets them."""

    def __init__(self, preparations: list[PrepareImages], schema: InputSchema) -> None:
        super().__init__()
        first_schema = preparations[0].input_ if preparations else schema
        intensity = first_schema.intensity
        self.shape, self.resolution = first_schema.shape, schema.resolution
        self.white_level = intensity.white_level if intensity else None
        self.is_8_bit = intensity is not None and intensity.dtype_name == "uint8"
        self.conversions = [
            (step.grey, None if step.size is None else check_pair("size", step.size))
            for step in preparations
        ]
        self.luma_weights, self.max_unit_value = LUMA_WEIGHTS.tolist(), OVERSHOOT

    def forward(self, images: Tensor) -> Tensor:
        images = images[..., None] if images.ndim == 3 and self.shape[2] == 1 else images
        if images.ndim != 4 or images.shape[3] != self.shape[2]:
            raise ValueError(
                f"the images must have shape (n, h, w, {self.shape[2]}), not {tuple(images.shape)}"
            )
        maps = self._convert_scale(images).permute(0, 3, 1, 2)
        for is_gray, size in self.conversions:
            if is_gray:
                maps = self._convert_to_gray(maps)
            if size:
                maps = resize_maps(maps, size, is_8_bit=self.is_8_bit)
        if self.resolution is None:
            return maps
        size = self.resolution.get_target_size((maps.shape[2], maps.shape[3]))
        return resize_maps(maps, size, is_lanczos=True, is_8_bit=self.is_8_bit)

    def _convert_scale(self, images: Tensor) -> Tensor:
        """A float batch is on the model's scale, or is from 0 to 1, or from 0 to 255."""
        values, white_level = images.float(), self.white_level
        if white_level and images.dtype == torch.uint8:
            return values if white_level == 255 else values * (white_level / 255)
        if not (white_level and images.is_floating_point()):
            return values
        if white_level == 1:
            return torch.where(values.max() > 2, values / 255, values)
        return torch.where(values.max() <= self.max_unit_value, values * white_level, values)

    def _convert_to_gray(self, maps: Tensor) -> Tensor:
        n_bands = maps.shape[1]
        weights = maps.new_tensor(self.luma_weights if n_bands == 3 else [1 / n_bands] * n_bands)
        gray = (maps * weights[:, None, None]).sum(1, keepdim=True)
        return gray.round() if self.is_8_bit else gray
