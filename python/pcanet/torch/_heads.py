"""The linear layers that follow a MomentNet, and the functions of their outputs."""

import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ._base import FittedModule


class LinearLayer(FittedModule):
    """Computes X @ weights.T + biases. One-dimensional `weights` give one value for each row."""

    weights: Tensor
    biases: Tensor

    def __init__(self, weights: ArrayLike, biases: ArrayLike) -> None:
        super().__init__()
        self.store_arrays(weights=weights, biases=biases)

    def forward(self, features: Tensor) -> Tensor:
        if self.weights.ndim == 1:
            return features @ self.weights + self.biases
        return F.linear(features, self.weights, self.biases)


class UnitNorm(torch.nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors)


class ColumnProbabilities(torch.nn.Module):
    """Normalizes the sigmoids of the classes of each label column."""

    def __init__(self, class_counts: list[int]) -> None:
        super().__init__()
        self.class_counts = class_counts

    def forward(self, logits: Tensor) -> Tensor:
        columns = torch.split(F.logsigmoid(logits), self.class_counts, 1)
        return torch.cat([column.softmax(1) for column in columns], 1)


class Concatenation(torch.nn.ModuleList):
    """Joins the unit vectors of several modules to one unit vector."""

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([module(maps) for module in self], 1).div(len(self) ** 0.5)
