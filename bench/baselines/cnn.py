"""The baseline of CNNClassifier: the same layers in PyTorch, with max pooling."""

from typing import Any

import numpy as np
import torch
from torch import nn

from pcanet import CNNClassifier


class TorchCNN:
    """Is initialized with the weights of a fitted model that uses valid padding."""

    def __init__(self, model: CNNClassifier, channels_last: bool) -> None:
        self.model: Any = model
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        layers: list[nn.Module] = []
        weights = iter(model.layer_weights())
        for layer in [*model.layers.split("-"), "output"]:
            if layer.endswith("S"):  # ReLU commutes with max pooling, and is cheaper after it.
                layers.insert(len(layers) - 1, nn.MaxPool2d(int(layer.removesuffix("S"))))
                continue
            kernel, bias = (torch.tensor(array) for array in next(weights))
            if "C" in layer:
                layers.append(nn.Conv2d(kernel.shape[1], len(kernel), kernel.shape[2]))
            else:
                layers += [nn.Flatten(), nn.Linear(kernel.shape[1], len(kernel))]
            layers[-1].load_state_dict({"weight": kernel, "bias": bias})
            layers.append(nn.ReLU(inplace=True))
        self.network = nn.Sequential(*layers[:-1]).to(memory_format=self.layout)

    def _standardize(self, images: np.ndarray) -> torch.Tensor:
        x = torch.from_numpy(images).reshape(len(images), *self.model.image_shape_).float()
        mean, scale = (torch.tensor(a).float() for a in (self.model.mean_, self.model.scale_))
        return (
            x.sub(mean).div_(scale).permute(0, 3, 1, 2).to(torch.float32, memory_format=self.layout)
        )

    def fit(self, images: np.ndarray, labels: np.ndarray) -> None:
        targets = torch.from_numpy(labels).long()
        optimizer = torch.optim.AdamW(self.network.parameters(), fused=True)
        for _ in range(self.model.epochs):
            for indices in torch.split(torch.randperm(len(images)), self.model.batch_size):
                optimizer.zero_grad()
                logits = self.network(self._standardize(images[indices.numpy()]))
                torch.autograd.backward(nn.functional.cross_entropy(logits, targets[indices]))
                optimizer.step()

    @torch.inference_mode()
    def predict(self, images: np.ndarray, batch_size: int) -> np.ndarray:
        batches = (images[i : i + batch_size] for i in range(0, len(images), batch_size))
        labels = [self.network(self._standardize(batch)).argmax(1) for batch in batches]
        return torch.cat(labels).numpy()
