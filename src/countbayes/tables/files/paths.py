"""File names as users type them."""

import os
from pathlib import Path


def expanded(path: str | os.PathLike[str]) -> Path:
    """With a leading ~ as the home folder.

    `Path.expanduser` would raise for a name that only starts with one, such as ~old.csv.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111
