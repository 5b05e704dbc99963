"""Inspects synthetic brackets that lie at any angle, and plots the results as inspection.png."""

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.metrics import accuracy_score

from pcanet import AnomalyDetector
from pcanet.plotting import plot_anomalies

rng = np.random.default_rng(0)
rows, columns = np.mgrid[-64:64, -64:64]


def photograph_bracket(defect: str | None = None) -> np.ndarray:
    angle, shift = rng.uniform(0, 2 * np.pi), rng.uniform(-6, 6, 2)
    x = np.cos(angle) * (columns - shift[0]) + np.sin(angle) * (rows - shift[1])
    y = np.cos(angle) * (rows - shift[1]) - np.sin(angle) * (columns - shift[0])
    is_metal = (abs(x) < 44) & (abs(y) < 14) | (abs(x - 32) < 12) & (abs(y - 16) < 20)
    for hole in (-30, 30) if defect == "missing hole" else (-30, 0, 30):
        is_metal &= np.hypot(x - hole, y) > 5
    image = np.where(is_metal, 170 + rng.normal(0, 8, x.shape), 60)
    if defect == "scratch":
        image[is_metal & (abs(x + y - rng.uniform(-20, 20)) < 1) & (abs(y) < 10)] -= 70
    if defect == "stain":
        image[is_metal & (np.hypot(x - 32, y - 22) < 6)] -= 40
    image = rng.uniform(0.9, 1.1) * gaussian_filter(image, 0.7) + rng.normal(0, 2, x.shape)
    return image.clip(0, 255).astype(np.uint8)


detector = AnomalyDetector().fit([photograph_bracket() for _ in range(60)])
defects = [None] * 24 + ["scratch", "stain", "missing hole"] * 2
images = [photograph_bracket(defect) for defect in defects]
y = [-1 if defect else 1 for defect in defects]
print(f"mode {detector.mode_}; accuracy {accuracy_score(y, detector.predict(images)):.3f}")
plot_anomalies(detector, images, y).savefig("inspection.png", dpi=80)
