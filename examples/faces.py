"""Aligned faces of one size, in one subdirectory per person: python faces.py DIRECTORY"""

import sys

from sklearn.model_selection import train_test_split

from pcanet import ChiSquareNeighbors, WhitenedCosineNeighbors, presets
from pcanet.io import open_images

faces = open_images(sys.argv[1])
gallery_indices, probe_indices = train_test_split(
    list(range(len(faces))), test_size=0.5, stratify=faces.labels, random_state=0
)
features = presets.get("faces").features.fit(faces[gallery_indices]).transform(faces)
for model in (ChiSquareNeighbors(), WhitenedCosineNeighbors()):
    model.fit(features[gallery_indices], faces.labels[gallery_indices])
    accuracy = model.score(features[probe_indices], faces.labels[probe_indices])
    print(f"{type(model).__name__}: accuracy {accuracy:.3f}")
