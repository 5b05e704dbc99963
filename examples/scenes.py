"""Land use classification, from one subdirectory per class: python scenes.py DIRECTORY"""

import sys

import numpy as np
from sklearn.model_selection import train_test_split

from pcanet import AutoClassifier, save
from pcanet.io import open_images

images = open_images(sys.argv[1])  # Files are decoded on demand.
split_indices = train_test_split(np.arange(len(images)), stratify=images.labels, random_state=0)
train_images, test_images = (images[indices] for indices in split_indices)

model = AutoClassifier().fit(train_images, train_images.labels)
print(f"selected {model.chosen_}, with validation score {model.validation_score_:.3f}")
print(f"accuracy {model.score(test_images, test_images.labels):.3f}")
save(model, "scenes.pcanet")  # for: pcanet predict scenes.pcanet NEW_IMAGES -o labels.csv
