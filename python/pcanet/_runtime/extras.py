"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Add the command that installs `extra` to any ModuleNotFoundError in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        hint = f'{error.name} is required; run pip install ".[{extra}]" in the pcanet checkout'
        raise ModuleNotFoundError(hint, name=error.name) from None
