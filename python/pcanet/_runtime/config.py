"""Report the build configuration of the compiled core."""

import platform
from importlib.metadata import version

from .native import ISA, core
from .threads import resolve_thread_count


def show_config() -> dict[str, object]:
    """Print and return the configuration of the compiled core that is in use.

    Returns
    -------
    config : dict of str to object
        The package ``version``, the ``machine`` architecture, the instruction set ``isa`` and its
        ``vector_bits``, the ``compiler`` version, whether the core has ``openmp``, and the default
        number of ``threads``.
    """
    config = {
        "version": version("pcanet"),
        "machine": platform.machine(),
        "isa": ISA,
        "vector_bits": 8 * core.vector_bytes,
        "compiler": core.compiler,
        "openmp": core.has_openmp,
        "threads": resolve_thread_count(None),
    }
    for name, value in config.items():
        print(f"{name}: {value}")
    return config
