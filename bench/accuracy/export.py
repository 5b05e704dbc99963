"""Agreement of an exported model with the original."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
lazy import openvino as ov
lazy import torch

from pcanet import presets, save
lazy from pcanet.torch import to_module

from ..datasets.images import open_directory, split_directory
from ..registry import RunOptions, register_benchmark
from ..tables import print_header, print_row
lazy from ..baselines.int8_resnet import resize_image


@register_benchmark("accuracy.export")
def compare_exports(options: RunOptions) -> None:
    """The PyTorch module, and the ONNX file in OpenVINO, against the model on UC Merced."""
    images = open_directory(options, "UC Merced")
    train, test = (images[indices] for indices in split_directory("UC Merced", images))
    model = presets.get("moments").fit(train, train.labels)
    frames = np.stack([resize_image(image, 256) for image in test])
    with tempfile.TemporaryDirectory() as directory:
        save(model, path := Path(directory, "model.pcanet"))
        command = [sys.executable, "-m", "pcanet", "export", path, "--size", "256"]
        subprocess.run([*command, "-o", path.with_suffix(".onnx")], check=True)
        precision = {"INFERENCE_PRECISION_HINT": "f32"}
        network = ov.compile_model(path.with_suffix(".onnx"), "CPU", precision)
    module, expected = to_module(model), model.predict_proba(frames)
    batches = np.array_split(frames, max(1, len(frames) // 4))
    outputs = {
        "PyTorch": np.concatenate([module(torch.from_numpy(batch)).numpy() for batch in batches]),
        "OpenVINO": np.concatenate([network(batch)[0] for batch in batches]),
    }
    print_header("Runtime", "Largest difference", "Same label")
    for name, actual in outputs.items():
        agreement = np.mean(actual.argmax(axis=1) == expected.argmax(axis=1))
        print_row(name, f"{abs(actual - expected).max():.4f}", f"{agreement:.1%}")
