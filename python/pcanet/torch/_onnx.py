"""Writes a model as ONNX, and checks the result against the model."""

import json
import logging
import statistics
import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnxscript  # noqa: F401  The exporter would report its absence without the extra's name.
import torch
from onnx.reference import ReferenceEvaluator
from scipy.ndimage import gaussian_filter
from sklearn.base import BaseEstimator

from .._images.batches import ImageBatches
from .._images.inputs import InputLayout
from .._images.pixels import resize
from .._images.schema import InputSchema
from .._images.sources import ImageSource
from .._runtime.types import Array, Pair
from .._tasks.classify.pipelines import get_resolved_steps
from ..io import open_images
from ._conversion import convert_model

_N_SAMPLE_IMAGES, _OPSET = 4, 18


def export_onnx(
    model: BaseEstimator, size: Pair | None, source: ImageSource | None
) -> tuple[bytes, dict[str, object]]:
    """Return the file and its description, after a check on `source` or on synthetic images."""
    conversion, first_step = convert_model(model), get_resolved_steps(model)[0]
    schema = getattr(first_step, "features_", first_step).input_
    images = _read_sample(source, schema, size) if source else _generate_sample(schema, size)
    with warnings.catch_warnings(action="ignore"):
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        program = torch.onnx.export(
            conversion.module,
            (torch.from_numpy(images),),
            input_names=["images"],
            output_names=conversion.output_names,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with the paths of this installation.
    metadata = {name: json.dumps(value) for name, value in conversion.metadata.items()}
    onnx.helper.set_model_props(proto, metadata)
    content = proto.SerializeToString()

    outputs = ReferenceEvaluator(content).run(None, {"images": images})
    assert isinstance(outputs, list)
    actual = outputs[0]
    expected = conversion.compute_reference(open_images(list(images))._with_channels_last(3))
    error = float(abs(actual - expected).max())
    if not np.allclose(
        actual, expected, conversion.relative_tolerance, conversion.absolute_tolerance
    ):
        raise ValueError(
            f"the exported {conversion.output_names[0]} differ from the model's by {error:.3g} on "
            "sample images, so nothing was written"
        )
    shape = ", ".join(map(str, images.shape[1:]))
    return content, {
        "input": f"images: {images.dtype} of shape (batch, {shape})",
        "outputs": conversion.output_names,
        "largest_difference": error,
    }


def _get_input_dtype(schema: InputSchema) -> type:
    return np.uint8 if schema.intensity and schema.intensity.dtype_name == "uint8" else np.float32


def _read_sample(source: ImageSource, schema: InputSchema, size: Pair | None) -> Array:
    """Read evenly spaced images, at `size` or else at their most frequent size."""
    batches = ImageBatches.for_model(source, InputLayout(), replace(schema, resolution=None))
    images = [image for batch in batches.sample(_N_SAMPLE_IMAGES) for image in batch]
    size = size or statistics.mode(image.shape[:2] for image in images)
    stack = np.concatenate([resize(image[None], size) for image in images])
    return np.resize(stack.astype(_get_input_dtype(schema)), (_N_SAMPLE_IMAGES, *stack.shape[1:]))


def _generate_sample(schema: InputSchema, size: Pair | None) -> Array:
    """Return smooth random images that span the training intensities."""
    shape = _N_SAMPLE_IMAGES, *(size or schema.shape[:2]), schema.shape[2]
    noise = np.random.default_rng(0).standard_normal(shape)
    noise += 3 * noise.mean(axis=3, keepdims=True)  # Real bands are correlated.
    values = sum(sigma * gaussian_filter(noise, sigma, axes=(1, 2)) for sigma in (1, 3, 9))
    low, high = 0.0, 1.0
    if schema.intensity:
        low, high = schema.intensity.robust_minimum, schema.intensity.robust_maximum
    values = low + (high - low) * (values - np.min(values)) / np.ptp(values)
    return np.asarray(values, _get_input_dtype(schema))
