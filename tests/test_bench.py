"""The benchmark registry, and the benchmark commands in the documentation."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OPTIONAL_PACKAGES = (
    "torch skimage matplotlib rasterio dask distributed cpuinfo huggingface_hub safetensors "
    "faiss webdataset transformers"
)
LIST_BENCHMARKS = f"""
import sys
from bench.__main__ import main
main(["list"], standalone_mode=False)
imported = sys.modules.keys() & {OPTIONAL_PACKAGES!r}.split()
assert not imported, imported
"""


@pytest.mark.spawns
def test_documented_benchmarks_are_listed_without_optional_packages():
    listing = subprocess.check_output([sys.executable, "-c", LIST_BENCHMARKS], cwd=ROOT, text=True)
    registered_names = {line.split()[0] for line in listing.splitlines()}
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    documented_names = set(
        re.findall(r"(?:bench\s+run\s+|`)((?:speed|accuracy)\.[\w-]+)[\s`]", text)
    )
    assert documented_names
    assert documented_names - {"accuracy.md", "speed.png"} <= registered_names
