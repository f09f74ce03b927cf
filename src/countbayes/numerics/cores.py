"""How many cores this process may keep busy."""

import functools
import math
import os
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Those that it may run on, or fewer under a CPU quota, as in a container."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_quotas()])


@functools.cache
def _quotas() -> list[int]:
    """In whole cores: of the process's Linux control group, and of each group above it."""
    try:
        entries = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()]
    except OSError:
        return []
    quotas = []
    for _, controllers, path in entries:
        if not controllers:
            root = _CONTROL_GROUPS
            files = ["cpu.max"]
        elif "cpu" in controllers.split(","):  # version 1 has a tree for each controller
            root = _CONTROL_GROUPS / "cpu"
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        quotas += [_quota(root / folder, files) for folder in (group, *group.parents)]
    return [quota for quota in quotas if quota > 0]


def _quota(folder: Path, files: list[str]) -> int:
    """0 if there is none, which the files spell "max" or -1."""
    try:
        allowed, period = " ".join((folder / name).read_text() for name in files).split()
        return math.ceil(int(allowed) / int(period))
    except (OSError, ValueError):
        return 0
