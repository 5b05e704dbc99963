"""Rigid registration of a frame to the mean of the normal frames, on band-pass thumbnails.

Cross-correlation finds the best shift and angle on a coarse grid, and inverse-compositional
Gauss-Newton steps refine them.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
import scipy.ndimage

from ..._images.resolution import resample_images
from ..._images.warping import make_rigid_matrix, warp_image
from ..._runtime.types import Array, Pair
from .frames import resize_mask

BAND_PASS_SIDES = 3, 15  # of two box filters, in thumbnail pixels
N_REFINEMENTS, MAX_STEPS = 4, (0.05, 1.0, 1.0)  # in radians and thumbnail pixels

_THUMBNAIL_SIDE, _N_ANGLES = 64, 72
_MAX_SHIFT_FRACTION = 0.25
_FAR_SHIFT_PENALTY = 0.2  # Among the equal matches of a periodic texture, the nearest wins.
_DAMPING = 0.02  # Limits the steps along a direction in which the template is symmetric.
_N_TEMPLATE_PASSES = 3
# Below this correlation, the errors of registration cost more accuracy than it gains.
_MIN_CORRELATION, _MAX_ROTATED_RESIDUAL_RATIO = 0.8, 0.6
_MIN_PERIODIC_CORRELATION = 0.7
_MAX_CORNER_ENERGY = 0.5  # Relative to the mean. A rotation moves the corners out of the frame.


def get_thumbnail_size(size: Pair) -> Pair:
    """Return `size` divided by a power of 2. A side that is a multiple of 16 stays even."""
    exponent = round(math.log2(math.sqrt(size[0] * size[1]) / _THUMBNAIL_SIDE))
    factor = 2 ** min(max(exponent, 0), 3)
    return size[0] // factor, size[1] // factor


def make_thumbnail(frame: Array, roi: Array | None) -> Array:
    """Return the band-pass mean of the bands of `frame` within `roi`, with unit norm."""
    size = get_thumbnail_size(frame.shape[:2])
    gray = np.einsum("ijk->ij", resample_images(frame[None], size)[0])
    gray = scipy.ndimage.uniform_filter(gray, BAND_PASS_SIDES[0], mode="nearest")
    gray -= scipy.ndimage.uniform_filter(gray, BAND_PASS_SIDES[1], mode="nearest")
    if roi is not None:
        gray *= resize_mask(roi, size)
    return _normalize_thumbnail(gray)


@dataclass(frozen=True, eq=False)
class Registration:
    template: Array  # the float32 mean of the registered thumbnails
    allows_rotation: bool

    @classmethod
    def fit(cls, thumbnails: list[Array], allows_rotation: bool) -> Registration:
        """Alternate between registering the thumbnails and averaging them."""
        size, registration = thumbnails[0].shape, cls(thumbnails[0], allows_rotation)
        for _ in range(_N_TEMPLATE_PASSES):
            poses = np.array([registration.find_pose(thumbnail) for thumbnail in thumbnails])
            # The template takes the typical position, so that little is shifted out of the frame.
            pose_matrices = [make_rigid_matrix(size, *pose) for pose in poses]
            shifts = [x[:2, :2].T @ pose[1:] for x, pose in zip(pose_matrices, poses, strict=True)]
            centering = make_rigid_matrix(size, 0, *-np.median(shifts, axis=0))
            matrices = [matrix @ centering for matrix in pose_matrices]
            template = np.mean(list(map(warp_image, thumbnails, matrices, strict=True)), axis=0)
            registration = cls(template, allows_rotation)
        return registration

    def find_matrix(self, frame: Array, roi: Array | None) -> Array:
        """Return the warp that registers `frame`. A mere shift is whole, so that it cannot blur."""
        thumbnail = make_thumbnail(frame, roi)
        angle, *shift = self.find_pose(thumbnail)
        shifts = np.array(shift) * (len(frame) // len(thumbnail))
        return make_rigid_matrix(
            frame.shape[:2], angle, *(shifts if self.allows_rotation else shifts.round())
        )

    def find_pose(self, thumbnail: Array) -> Array:
        """Return the angle and the two shifts that register `thumbnail`."""
        rows, columns = self.shifts
        spectra = self._spectra * scipy.fft.rfft2(halve_thumbnail(thumbnail))
        correlations = scipy.fft.irfft(
            scipy.fft.ifft(spectra, axis=1)[:, rows], thumbnail.shape[1] // 2
        )
        scores = correlations[..., columns] * self.shift_weights
        index, row, column = np.unravel_index(scores.argmax(), scores.shape)
        pose = np.array([self.angles[index], 2 * rows[row], 2 * columns[column]])
        for _ in range(N_REFINEMENTS):
            matrix = make_rigid_matrix(thumbnail.shape, *pose)
            residuals = warp_image(thumbnail, matrix) - self.unit_template
            steps = np.einsum("kij,ij->k", self.step_weights, residuals)
            steps = steps.clip(np.negative(MAX_STEPS), MAX_STEPS)
            pose -= [steps[0], *(matrix[:2, :2] @ steps[1:])]
        return pose

    def measure_correlation(self, thumbnail: Array) -> float:
        matrix = make_rigid_matrix(thumbnail.shape, *self.find_pose(thumbnail))
        return float(
            (_normalize_thumbnail(warp_image(thumbnail, matrix)) * self.unit_template).sum()
        )

    @property
    def is_periodic(self) -> bool:
        """Whether the template matches itself at separate shifts, as a woven texture does."""
        spectrum = abs(scipy.fft.rfft2(self.unit_template)) ** 2
        autocorrelation = scipy.fft.irfft2(spectrum, self.template.shape)
        rows, columns = (np.arange(2 * x[0], 2 * x[-1] + 1) for x in self.shifts)
        is_peak = autocorrelation[np.ix_(rows, columns)] > _MIN_PERIODIC_CORRELATION
        return bool(scipy.ndimage.label(is_peak, np.ones((3, 3)))[1] > 1)

    @cached_property
    def unit_template(self) -> Array:
        return _normalize_thumbnail(self.template)

    @cached_property
    def angles(self) -> Array:
        return np.linspace(0, 2 * np.pi, _N_ANGLES if self.allows_rotation else 1, endpoint=False)

    @cached_property
    def shifts(self) -> list[Array]:
        """The shifts of the halved thumbnail that are tried, along each axis."""
        limits = (int(_MAX_SHIFT_FRACTION * side / 2) for side in self.template.shape)
        return [np.arange(-limit, limit + 1) for limit in limits]

    @cached_property
    def shift_weights(self) -> Array:
        distances = np.hypot(*np.meshgrid(*self.shifts, indexing="ij", copy=False))
        return np.asarray(1 - _FAR_SHIFT_PENALTY * distances / distances.max(), np.float32)

    @cached_property
    def rotated_templates(self) -> Array:
        """The halved template at each angle."""
        matrices = (make_rigid_matrix(self.template.shape, -angle, 0, 0) for angle in self.angles)
        return np.stack([halve_thumbnail(warp_image(self.unit_template, x)) for x in matrices])

    @cached_property
    def step_weights(self) -> Array:
        """The (3, h, w) weights that map residuals to a Gauss-Newton step of the pose."""
        height, width = self.template.shape
        rows, columns = np.ogrid[:height, :width]
        row_gradients, column_gradients = np.gradient(self.unit_template.astype(np.float64))
        tangents = column_gradients * (rows - (height - 1) / 2) - row_gradients * (
            columns - (width - 1) / 2
        )
        units = np.array([self.allows_rotation * 4 / math.sqrt(height * width), 1, 1])[
            :, None, None
        ]
        jacobian = units * np.stack([tangents, row_gradients, column_gradients])
        hessian = np.einsum("kij,lij->kl", jacobian, jacobian)
        inverse = np.linalg.inv(hessian + (_DAMPING * hessian.trace() or 1) * np.eye(3))
        return np.asarray(units * np.einsum("kl,lij->kij", inverse, jacobian), np.float32)

    @cached_property
    def _spectra(self) -> Array:
        return np.asarray(scipy.fft.rfft2(self.rotated_templates).conj())


def select_mode(thumbnails: list[Array]) -> str:
    """Select by how well a template from half of the normal images matches the other half."""
    registrations = [Registration.fit(thumbnails[::2], x) for x in (False, True)]
    aligned, rotated = (
        np.median(list(map(x.measure_correlation, thumbnails[1::2]))) for x in registrations
    )
    needs_rotation = 1 - rotated < _MAX_ROTATED_RESIDUAL_RATIO * (1 - aligned)
    if needs_rotation and rotated >= _MIN_CORRELATION and _has_plain_corners(thumbnails):
        return "rotating"
    is_aligned = aligned >= _MIN_CORRELATION and not registrations[0].is_periodic
    return "aligned" if is_aligned else "texture"


def halve_thumbnail(thumbnail: Array) -> Array:
    rows = thumbnail[::2] + thumbnail[1::2]
    return np.asarray(rows[:, ::2] + rows[:, 1::2])


def _normalize_thumbnail(thumbnail: Array) -> Array:
    return np.asarray(thumbnail / (math.sqrt(np.square(thumbnail).sum()) + 1e-6))


def _has_plain_corners(thumbnails: list[Array]) -> bool:
    energies = np.square(thumbnails).mean(axis=0)
    rows, columns = (np.arange(side) - (side - 1) / 2 for side in energies.shape)
    is_corner = np.hypot(rows[:, None], columns) > min(energies.shape) / 2
    return bool(energies[is_corner].mean() <= _MAX_CORNER_ENERGY * energies.mean())
