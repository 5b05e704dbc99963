"""A PyTorch network that starts from PCA filters and pools with the matrix 2-norm."""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from pcanet import PCANet
from pcanet.torch import SpectralPool2d

torch.manual_seed(0)
digits = load_digits()
splits = train_test_split(
    digits.images[:, None].astype("float32") / 16, digits.target, random_state=0
)
train, test, labels, test_labels = map(torch.from_numpy, splits)

convolution = nn.Conv2d(1, 8, 3, padding="same")
(bank,) = PCANet(n_filters=[8], patch_size=3, channel_axis=1).fit(train.numpy()).filters_
convolution.weight.data.copy_(torch.from_numpy(bank))
network = nn.Sequential(convolution, nn.ReLU(), SpectralPool2d(2), nn.Flatten(), nn.Linear(128, 10))

optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
for _ in range(10):
    for batch_indices in torch.randperm(len(train)).split(64):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(train[batch_indices]), labels[batch_indices]).backward()
        optimizer.step()
print(f"accuracy {(network(test).argmax(1) == test_labels).float().mean():.3f}")
