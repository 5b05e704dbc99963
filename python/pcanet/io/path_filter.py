"""Selection of files by glob patterns."""

import fnmatch
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._images.sources import ImageSource
from .encoded import BytesSource, EncodedSource


class PathFilter(NamedTuple):
    """The compiled `include` and `exclude` patterns; None where there are none."""

    include: re.Pattern[str] | None
    exclude: re.Pattern[str] | None

    @classmethod
    def from_globs(cls, include: str | Sequence[str], exclude: str | Sequence[str]) -> PathFilter:
        return cls(_compile_globs(include), _compile_globs(exclude))

    def accepts(self, name: str) -> bool:
        if self.exclude and self.exclude.match(f"/{name}/"):
            return False
        return not self.include or bool(self.include.match(f"/{name}/"))

    def filter_source(self, source: ImageSource) -> ImageSource:
        if not (self.include or self.exclude):
            return source
        if not isinstance(source, EncodedSource) or isinstance(source, BytesSource):
            raise ValueError("include and exclude apply to files, but data is an array")
        indices = np.flatnonzero([self.accepts(source.name(index)) for index in range(len(source))])
        if len(indices) == 0:
            raise ValueError("the include and exclude patterns select no images")
        return source.select(indices)


def _compile_globs(patterns: str | Sequence[str]) -> re.Pattern[str] | None:
    """Compile `patterns` to one regex. Each may match any consecutive components of a path."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    globs = (pattern.replace("\\", "/").removeprefix("./").strip("/") for pattern in patterns)
    expression = "|".join(fnmatch.translate(f"*/{glob}/*") for glob in globs)
    return re.compile(expression, re.IGNORECASE) if expression else None
