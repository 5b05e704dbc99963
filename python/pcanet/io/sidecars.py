"""The side-car files in which GIS programs store metadata beside an image."""

import os
import re
from pathlib import Path

from .._runtime.types import PathLike

# A .aux.xml file without any of these holds only statistics, which a viewer wrote.
_DECLARATIONS = re.compile(
    rb"<(NoDataValue|GeoTransform|SRS|GCPList|Scale|Offset|Description|ColorTable|CategoryNames)\b"
    rb'|domain="RPC"|NODATA_VALUES'
)


def has_metadata_sidecar(path: PathLike) -> bool:
    """Check for a mask file, or a .aux.xml file that declares values or georeferencing."""
    name = os.fspath(path)
    if os.path.exists(f"{name}.msk"):
        return True
    auxiliary = f"{name}.aux.xml"
    return os.path.exists(auxiliary) and bool(_DECLARATIONS.search(Path(auxiliary).read_bytes()))


def has_georeferencing_sidecar(path: Path) -> bool:
    """Check for a world file, a MapInfo file or an RPC file."""
    suffix = path.suffix.lower()
    endings = (f".{suffix[1:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".tab", ".rpb", "_rpc.txt")
    return any(
        path.with_name(path.stem + variant).exists()
        for ending in endings
        for variant in (ending, ending.upper())
    )
