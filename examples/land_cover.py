"""Classifies a synthetic scene from a few labeled strokes, and plots it as land_cover.png."""

import numpy as np
from scipy.ndimage import gaussian_filter

from pcanet import PixelClassifier
from pcanet.plotting import plot_map

rng, size = np.random.default_rng(0), (360, 480)
rows, columns = np.indices(size)


def generate_noise(sigma: float) -> np.ndarray:
    field = gaussian_filter(rng.standard_normal(size), sigma)
    return field / field.std()


# Water, and three classes of one color that differ in texture: forest, plowed fields and meadow.
ground_truth = 1 + np.argmax([generate_noise(28) for _ in range(4)], axis=0)
textures = [generate_noise(5) / 4, generate_noise(1.5), np.sin(rows + columns), generate_noise(0.3)]
colors = np.array([[50, 80, 130], *[[85, 120, 70]] * 3])
scene = colors[ground_truth - 1] + 18 * np.choose(ground_truth - 1, textures)[..., None]
scene += rng.normal(0, 4, scene.shape)
scene[rows + columns < 90] = np.nan  # no-data

labels = np.where((rows % 90 == 45) & (columns % 60 < 40), ground_truth, 0)
model = PixelClassifier().fit(scene, labels)
print(f"{np.count_nonzero(labels)} labeled pixels; accuracy {model.score(scene, ground_truth):.3f}")
plot_map(model, scene).savefig("land_cover.png", dpi=80)
