from contextlib import contextmanager

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

# A cluster's watch on itself would take much of these tests' time.
UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.disk": False,
    "distributed.worker.memory.monitor-interval": "1s",
}


@contextmanager
def start_cluster():
    with dask.config.set(UNWATCHED), two_workers() as started:
        yield started


def two_workers():
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False}, memory_limit="2GB", silence_logs=50,
    )  # fmt: skip


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback."""
    with start_cluster() as started:
        yield started


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        yield connected


def shipped(value):
    return cloudpickle.loads(cloudpickle.dumps(value))


def shipping_scheduler(graph, keys, **options):
    """In this process, but tasks and results travel by pickle, as they do to and from workers."""
    return shipped(dask.get(shipped(graph), keys, **options))


@pytest.fixture
def workers(request):
    """The processes for each test's first case. They cost eight times the fits themselves."""
    case = getattr(request.node, "callspec", None)
    if case is None or not any(case.indices.values()):
        request.getfixturevalue("client")
        yield
    else:
        with dask.config.set(scheduler=shipping_scheduler):
            yield


@pytest.fixture
def spare_cluster():
    """One whose workers a test may stop."""
    with start_cluster() as started:
        yield started


@pytest.fixture(scope="session")
def rows():
    """Sorted by `g`, so that most partitions lack most of its levels, the first one included."""
    rng, size = np.random.default_rng(1), 6000
    table = pd.DataFrame(
        {
            "x": rng.normal(size=size),
            "year": 2000 + rng.gamma(4, 3, size),
            "g": np.sort(rng.choice(list("abcd"), size))[::-1],
            "k": rng.integers(0, 3, size),
            "t": rng.lognormal(0, 0.7, size),
            "w": rng.integers(0, 4, size),
            "unit": rng.integers(0, 300, size),
        }
    )
    effects = rng.gamma(5, 1 / 5, 300)[table["unit"]] * rng.gamma(3, 1 / 3, size)
    means = table["t"] * effects * np.exp(0.5 + 0.3 * table["x"] + 0.4 * (table["g"] == "b"))
    return table.assign(y=rng.poisson(means) * (rng.random(size) > 0.2))


@pytest.fixture(scope="session")
def split():
    def split(table):
        """Uneven partitions: the first and one more are empty, and one has a single row."""
        edges = (np.array([0, 0, 0.2, 0.2, 0.2, 0.55, 1]) * len(table)).astype(int)
        edges[4] += 1
        return dd.from_map(lambda a, b: table.iloc[a:b], edges[:-1], edges[1:], meta=table.iloc[:0])

    return split
