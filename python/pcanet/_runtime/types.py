"""Type aliases that every layer uses."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Pair = tuple[int, int]  # height, width
type PairLike = int | Pair
type Shape = tuple[int, int, int]  # height, width, channels
type Seed = int | np.random.RandomState | None
type PathLike = str | os.PathLike[str]

INT32_MAX = 2**31 - 1
