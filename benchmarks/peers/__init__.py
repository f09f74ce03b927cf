"""The other software, at its best settings. Nothing here imports countbayes."""

import os

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
