"""The accuracy of anomaly scores and maps, and the box of a map's worst region."""

import math
from dataclasses import dataclass, field

import numpy as np
import scipy.ndimage
from sklearn.metrics import roc_auc_score

from ..._runtime.types import Array

_N_BINS, _MAX_PRO_FALSE_POSITIVE_RATE = 1 << 14, 0.3
_MIN_BOX_LEVEL, _MAX_BOX_LEVEL = 0.5, 0.8  # relative to the peak
_EIGHT_NEIGHBORS = np.ones((3, 3))


def compute_image_metrics(
    normal_scores: Array, defect_scores: Array, threshold: float
) -> dict[str, float]:
    """Return the AUROC, and the rates at `threshold`. Each is NaN if its images are missing."""
    is_defective = np.repeat([False, True], [len(normal_scores), len(defect_scores)])
    scores, auroc = np.concatenate([normal_scores, defect_scores]), math.nan
    if len(normal_scores) and len(defect_scores):
        auroc = float(roc_auc_score(is_defective, scores))
    false_positive_rate, recall = (
        float(np.mean(x > threshold)) if len(x) else math.nan
        for x in (normal_scores, defect_scores)
    )
    return {"image_auroc": auroc, "recall": recall, "false_positive_rate": false_positive_rate}


def get_verdict(score: float, threshold: float) -> str:
    return "anomalous" if score > threshold else "normal"


def find_worst_region(anomaly_map: Array, threshold: float) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the region around the peak. Ends are exclusive."""
    peak = np.unravel_index(anomaly_map.argmax(), anomaly_map.shape)
    level = np.clip(
        threshold, _MIN_BOX_LEVEL * anomaly_map[peak], _MAX_BOX_LEVEL * anomaly_map[peak]
    )
    regions = scipy.ndimage.label(anomaly_map >= level, _EIGHT_NEIGHBORS)[0]
    rows, columns = scipy.ndimage.find_objects(regions, regions[peak])[-1]
    return columns.start, rows.start, columns.stop, rows.stop


@dataclass
class PixelHistograms:
    """Accumulates the pixel metrics of any number of maps, in constant memory."""

    # The normal pixels, the defective ones, and those weighted so that each region sums to 1.
    counts: Array = field(default_factory=lambda: np.zeros((3, _N_BINS)))

    def add_map(self, anomaly_map: Array, mask: Array) -> None:
        """Count the pixels of one map, which `mask` marks as defective or not."""
        bins = np.minimum(_N_BINS * anomaly_map / (1 + anomaly_map), _N_BINS - 1).astype(np.intp)
        regions = scipy.ndimage.label(mask, _EIGHT_NEIGHBORS)[0][mask]
        self.counts[0] += np.bincount(bins[~mask], minlength=_N_BINS)
        self.counts[1] += np.bincount(bins[mask], minlength=_N_BINS)
        self.counts[2] += np.bincount(bins[mask], 1 / np.bincount(regions)[regions], _N_BINS)

    def compute_metrics(self) -> dict[str, float]:
        """Return the pixel AUROC, and the area under the per-region overlap curve (AUPRO)."""
        if not self.counts.any(axis=1).all():
            return {"pixel_auroc": math.nan, "aupro": math.nan}
        totals = np.pad(self.counts[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
        false_positive_rates, recalls, overlaps = totals / totals[:, -1:]
        limit = _MAX_PRO_FALSE_POSITIVE_RATE
        is_below = false_positive_rates < limit
        last_overlap = np.interp(limit, false_positive_rates, overlaps)
        area = np.trapezoid(
            [*overlaps[is_below], last_overlap], [*false_positive_rates[is_below], limit]
        )
        return {
            "pixel_auroc": float(np.trapezoid(recalls, false_positive_rates)),
            "aupro": float(area / limit),
        }
