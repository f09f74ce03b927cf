"""Row 13, and a Dask fit of more data than its workers can hold."""

import logging
import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import countbayes as cb
from benchmarks import problems
from benchmarks.measure import Line, figure, python, require, timed, warm_median

ROWS = 10_000_000
WORKER_BYTES = 600_000_000
FILES, FILE_ROWS = 240, 100_000


def _require_true_slopes(summary, slopes: np.ndarray) -> None:
    found = summary[1 : 1 + len(slopes)]
    require(abs(found["estimate"] - slopes) < 5 * found["sd"], "The true slopes were missed")


def ten_million(_: bool) -> Iterator[Line]:
    table, slopes = problems.tall(ROWS)
    size = table.memory_usage().sum() / 1e9
    mle, point = warm_median(
        lambda rows=table: cb.regress("y ~ .", rows, family="poisson", method="mle").summary()
    )
    auto, summary = warm_median(lambda rows=table: cb.regress("y ~ .", rows).summary())
    del table
    _require_true_slopes(summary, slopes)
    gap = abs(summary["estimate"][: len(point)] - point["estimate"]) / point["sd"]
    require(gap < 0.1, "The posterior is not centred at the MLE")
    work, ratio = "Default posterior and family, 10,000,000 × 20", auto / mle
    peer = f"our Poisson MLE {figure(mle, 's')}"
    yield Line(work, figure(auto, "s"), peer, f"{ratio:.1f}× its time", "≤ 2×", bool(ratio <= 2))
    peak = float(python("-m", "benchmarks.memory", "tall").split()[1])
    work = "The same: peak memory of the process, the data included"
    ours, data = figure(peak, "GB"), f"the data {figure(size, 'GB')}"
    yield Line(work, ours, data, f"{peak / size:.1f}× their size", "≤ 2×", bool(peak <= 2 * size))


def _fit_on_workers(folder: str, workers: int) -> tuple[float, object, list[int]]:
    """Seconds, the summary, and the bytes that each pass brought back."""
    import dask.dataframe as dd
    from distributed import Client

    from countbayes.tables.partitions import Partitions

    sizes, reduce = [], Partitions.reduce

    def counted(*arguments):
        result = reduce(*arguments)
        sizes.append(len(pickle.dumps(result)))
        return result

    with Client(
        n_workers=workers, threads_per_worker=1, memory_limit=WORKER_BYTES, host="127.0.0.1",
        dashboard_address="127.0.0.1:0", silence_logs=logging.ERROR,
    ) as client:  # fmt: skip
        started = client.nthreads()
        cb.regress("y ~ .", dd.read_parquet(folder).partitions[:4])  # imports, on the workers too
        with mock.patch.object(Partitions, "reduce", counted):
            seconds, summary = timed(lambda: cb.regress("y ~ .", dd.read_parquet(folder)).summary())
        require(client.nthreads() == started, "A worker ran out of memory and was restarted")
    return seconds, summary, sizes


def beyond_memory(_: bool) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            table, slopes = problems.tall(FILE_ROWS, seed=number)
            table.to_parquet(f"{folder}/part.{number}.parquet", use_dictionary=["y"])
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        require(size >= 3 * 2 * WORKER_BYTES, "The data are not three times the workers' memory")
        (one, alone, _), (two, shared, passes) = (_fit_on_workers(folder, n) for n in (1, 2))
    _require_true_slopes(shared, slopes)
    require(alone.equals(shared), "One worker and two gave different digits")
    work = (
        f"Default posterior, {FILES * FILE_ROWS:,} × 20 in {size / 1e9:.1f} GB of Parquet, on two "
        f"workers of {WORKER_BYTES / 1e9} GB: {len(passes)} passes, each returning at most "
        f"{max(passes) / 1e3:.0f} kB"
    )
    yield Line(work, figure(two, "s"), f"one worker {figure(one, 's')}", f"{one / two:.1f}×")
