"""The labels of WebDataset samples: the .cls and .json members that share an image's key."""

import json
from collections.abc import Callable

from ..._images.sources import normalize_column_name
from ..tables import LABEL_HEADERS

SIDECAR_SUFFIXES = (".cls", ".json")

_MAX_SIDECAR_BYTES = 1 << 20
_DEFAULT_FIELDS = ("cls", *LABEL_HEADERS, "labels")


class SidecarValues:
    """Collects the value of `field` for each sample of one archive. None is the label's field."""

    def __init__(self, field: str | None) -> None:
        self._fields = _DEFAULT_FIELDS if field is None else (normalize_column_name(field),)
        self._values: dict[str, object] = {}

    def add(self, name: str, size: int, read: Callable[[], bytes]) -> None:
        """Parse the member `name`. An error is kept as its value, since it may be no label."""
        key, _, suffix = name.rpartition(".")
        is_class_file = suffix.lower() == "cls"
        if is_class_file and "cls" not in self._fields:
            return
        value: object
        try:
            if size > _MAX_SIDECAR_BYTES:
                raise ValueError(f"it has over {_MAX_SIDECAR_BYTES:,} bytes")
            value = _parse_class(read()) if is_class_file else self._parse_json(read())
        except (ValueError, RecursionError) as error:
            value = ValueError(f"cannot read {name}: {error}")
        if value is not None and (is_class_file or key not in self._values):
            self._values[key] = value

    def get_value(self, image_name: str) -> object:
        """Find a sample by its name without the suffix, or else up to the first dot."""
        key = image_name.rpartition(".")[0]
        if key not in self._values:
            key = image_name[: image_name.index(".", image_name.rfind("/") + 1)]
        return self._values.get(key)

    def _parse_json(self, content: bytes) -> object:
        document = json.loads(content)
        if not isinstance(document, dict):
            return document if self._fields == _DEFAULT_FIELDS else None
        values = {normalize_column_name(key): value for key, value in document.items()}
        return next((values[field] for field in self._fields if field in values), None)


def _parse_class(content: bytes) -> int | str | None:
    text = content.decode().strip()
    is_integer = text.removeprefix("-").isdecimal() and str(int(text)) == text
    return int(text) if is_integer else text or None
