"""Special functions that stay accurate at the extremes, and the blocked, threaded map."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from countbayes.errors import check_whole

Array = NDArray[Any]
Seed = int | np.random.Generator | None


def generator(seed: Seed) -> np.random.Generator:
    """A private random generator; global state is never touched."""
    if seed is not None and not isinstance(seed, np.random.Generator):
        seed = check_whole("seed", seed, 0)
    return np.random.default_rng(seed)
