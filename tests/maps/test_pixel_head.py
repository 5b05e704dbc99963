"""The default head of PixelClassifier: its penalty, its solver and its class priors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import jaccard_score

from pcanet import PixelClassifier
from pcanet._base.targets import Targets
from pcanet._tasks.segment.head import fit_linear_head
from pcanet._tasks.segment.penalty import measure_redundancy
from pcanet._tasks.segment.priors import compute_balance_offsets, estimate_prior_offsets


def test_redundancy_counts_the_pixels_of_one_class_and_scene_in_a_cell():
    stroke = [(0, 0, column) for column in range(8)]
    points = [(0, 1, 0), (1, 1, 0)]
    redundancy = measure_redundancy(np.array(stroke + points), np.repeat([0, 1], [8, 2]), 4)
    assert_allclose(redundancy, (np.array([2, 4, 8, 8]) + 1) / 2)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_solver_matches_scikit_learn(rng, n_classes):
    y = np.arange(400) % n_classes
    X = (rng.normal(size=(400, 6)) + rng.normal(size=(n_classes, 6))[y]).astype(np.float32)
    targets = Targets.for_classification(
        y, len(y), groups=np.zeros(len(y))
    )  # one group: no calibration
    head = fit_linear_head(X, targets, 20 * np.eye(6, dtype=np.float32), None, rng, 1)
    # scikit-learn fits one weight vector to two classes, and it is the difference of our two.
    expected = LogisticRegression(alpha=10 if n_classes == 2 else 20).fit(X, y).predict_proba(X)
    assert_allclose(softmax(X @ head.coef.T + head.intercept, axis=1), expected, atol=0.03)


def test_prior_offsets_move_from_the_label_frequencies_toward_the_scene():
    logits = 30 * np.eye(3)[np.repeat([0, 1, 2], [8999, 899, 99])]
    scene_priors = np.array([0.9, 0.09, 0.01])
    balance_offsets = compute_balance_offsets(scene_priors)
    assert balance_offsets[0] == 0 < balance_offsets[1] < balance_offsets[2]

    from_uniform_sample = estimate_prior_offsets(logits, np.array([900, 90, 10]))
    assert_allclose(from_uniform_sample, balance_offsets, atol=1e-3)
    from_equal_counts = estimate_prior_offsets(logits, np.array([300, 300, 300]))
    assert from_equal_counts[0] > from_equal_counts[1] > from_equal_counts[2]


def make_spotted_scene(seed):
    """Return a noisy image with faint 4x4 spots on 1% of its pixels, and its true classes."""
    rng = np.random.default_rng(seed)
    true_labels = np.ones((256, 256), int)
    for row, column in rng.integers(252, size=(40, 2)):
        true_labels[row : row + 4, column : column + 4] = 2
    return rng.normal(true_labels, 0.9), true_labels


@pytest.mark.parametrize("sampling_rates", [(0.05, 0.05), (0.005, 0.5)], ids=["uniform", "equal"])
def test_a_rare_class_keeps_about_its_area_however_it_is_labeled(rng, sampling_rates):
    image, true_labels = make_spotted_scene(0)
    labels = true_labels * (
        rng.random(true_labels.shape) < np.take(sampling_rates, true_labels - 1)
    )
    test_image, test_truth = make_spotted_scene(1)
    adjusted, unadjusted = (
        PixelClassifier(class_shares=priors).fit(image, labels).predict(test_image).ravel() == 2
        for priors in ("scene", "marks")
    )
    expected = test_truth.ravel() == 2
    assert 0.5 < adjusted.sum() / expected.sum() < 2
    assert jaccard_score(expected, adjusted) > jaccard_score(expected, unadjusted) + 0.05


def test_lines_of_one_pixel_survive_training_on_strokes(rng):
    true_labels = 1 + (np.indices((128, 128))[0] % 16 == 8)
    labels = np.zeros_like(true_labels)
    labels[:, 20:40] = true_labels[:, 20:40]
    image = rng.normal(true_labels, 0.25) + 4 * gaussian_filter(
        rng.normal(size=true_labels.shape), 6
    )
    predictions = PixelClassifier().fit(image, labels).predict(image)
    assert (
        jaccard_score(true_labels[:, 60:].ravel(), predictions[:, 60:].ravel(), pos_label=2) > 0.8
    )
