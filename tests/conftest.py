import importlib.util
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Import ArviZ before the workers start.

    Each day's first import of ArviZ 0.x writes a stamp file through a fixed temporary name, which
    fails in one of two processes that do it at once.
    """
    if importlib.util.find_spec("arviz"):
        importlib.import_module("arviz")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets, which is not part of the repository."""
    folder = SHARED / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    return folder
