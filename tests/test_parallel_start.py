"""The suite itself starts on a new machine."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import matplotlib
import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder in Linux's way")
@pytest.mark.skipif(not version("arviz").startswith("0."), reason="only ArviZ 0.x has a stamp")
def test_arviz_has_its_stamp_before_the_workers_start(tmp_path):
    new_machine = {"XDG_CACHE_HOME": str(tmp_path), "MPLCONFIGDIR": matplotlib.get_cachedir()}
    subprocess.run(
        [sys.executable, "-c", "import conftest; conftest.pytest_xdist_setupnodes()"],
        cwd=Path(__file__).parent, env=os.environ | new_machine, check=True, capture_output=True,
    )  # fmt: skip
    assert (tmp_path / "arviz" / "daily_warning").is_file()
