"""Load the compiled core for the fastest instruction set that this CPU supports."""

import importlib.util
import os
from typing import TYPE_CHECKING

from .. import _core_baseline


def _get_module_name(isa: str) -> str:
    return f"pcanet._core_{isa.removesuffix('-plain')}"


# A build from source on a CPU without AVX-512 has no AVX-512 module.
SUPPORTED_ISAS = [
    isa
    for isa in _core_baseline.get_supported_isas()
    if importlib.util.find_spec(_get_module_name(isa))
]
ISA = os.environ.get("PCANET_ISA") or SUPPORTED_ISAS[-1]
if ISA not in SUPPORTED_ISAS:
    raise ImportError(
        f"PCANET_ISA={ISA} cannot run with this CPU and this build of pcanet; "
        f"unset it or choose from {SUPPORTED_ISAS}"
    )

if TYPE_CHECKING:
    from .. import _core_baseline as core
else:
    core = importlib.import_module(_get_module_name(ISA))

if ISA.endswith("-plain"):
    core.disable_extensions()

__all__ = ["ISA", "SUPPORTED_ISAS", "core"]
