"""The confusion matrix and the classification metrics derived from it."""

from typing import NamedTuple

import numpy as np

from .._runtime.types import Array


class ConfusionMatrix(NamedTuple):
    """A confusion matrix that can be accumulated over tiles, without a whole scene in memory."""

    classes: Array
    counts: Array  # rows are true classes, and columns predicted ones

    @classmethod
    def from_labels(cls, y_true: Array, y_pred: Array) -> ConfusionMatrix:
        """Count the label pairs in `y_true` and `y_pred`, both of shape (n,)."""
        classes = np.union1d(y_true, y_pred)
        flat_indices = np.searchsorted(classes, y_true) * len(classes) + np.searchsorted(
            classes, y_pred
        )
        return cls(
            classes,
            np.bincount(flat_indices, minlength=len(classes) ** 2).reshape(-1, len(classes)),
        )

    def merge_counts(self, other: ConfusionMatrix) -> ConfusionMatrix:
        """Return the sum of this matrix and `other`, over the union of their classes."""
        classes = np.union1d(self.classes, other.classes)
        counts = np.zeros((len(classes), len(classes)), int)
        for matrix in self, other:
            indices = np.searchsorted(classes, matrix.classes)
            counts[np.ix_(indices, indices)] += matrix.counts
        return ConfusionMatrix(classes, counts)

    def compute_metrics(self) -> dict[str, float | None]:
        """Compute accuracy, balanced accuracy and Cohen's kappa, which is None if undefined."""
        total, support = float(self.counts.sum()), self.counts.sum(axis=1)
        accuracy = float(self.counts.trace() / total)
        chance_agreement = float((support / total) @ (self.counts.sum(axis=0) / total))
        return {
            "accuracy": accuracy,
            "balanced_accuracy": float(self.compute_class_metrics()["recall"][support > 0].mean()),
            "kappa": (accuracy - chance_agreement) / (1 - chance_agreement)
            if chance_agreement < 1
            else None,
        }

    def compute_class_metrics(self) -> dict[str, Array]:
        """Compute precision, recall, F1 and intersection over union, each (n_classes,)."""
        true_positives = self.counts.diagonal()
        support, predicted_counts = self.counts.sum(1), self.counts.sum(0)
        return {
            "precision": true_positives / np.maximum(predicted_counts, 1),
            "recall": true_positives / np.maximum(support, 1),
            "f1": 2 * true_positives / (support + predicted_counts),
            "iou": true_positives / (support + predicted_counts - true_positives),
        }
