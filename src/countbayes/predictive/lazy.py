"""Distributions of rows that lie in Dask partitions. Their methods give lazy series and frames."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, tail_probabilities
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.shards import Shards
from countbayes.numerics.threads import numerical
from countbayes.predictive.distribution import CountDistribution, total
from countbayes.tables.frames import refuse_dask


@dataclass(frozen=True, eq=False, repr=False)
class LazyDistribution:
    """A scalar argument gives a series; a sequence gives a frame with a column for each entry."""

    _parts: Shards[tuple[pd.Index, Any]]
    """Each partition's row labels and distribution."""

    def _call(self, method: str, *points: Any, **options: Any) -> Any:
        refuse_dask(
            f"{method}() takes a number or a short sequence, each entry of which is applied "
            "to every row. It cannot take a Dask series.",
            *points,
        )

        def call(part: tuple[pd.Index, Any]) -> Any:
            return _labelled(getattr(part[1], method)(*points, **options), part[0], method, *points)

        return self._parts.table(call)

    def mean(self) -> Any:
        """The mean of each row."""
        return self._call("mean")

    def std(self) -> Any:
        """The SD of each row."""
        return self._call("std")

    def cdf(self, at: Any, **options: Any) -> Any:
        """Each row's probability of a value of at most `at`."""
        return self._call("cdf", at, **options)

    def sf(self, at: Any) -> Any:
        """Each row's probability of a value above `at`."""
        return self._call("sf", at)

    def ppf(self, q: Any) -> Any:
        """Each row's quantiles at the probabilities `q`."""
        return self._call("ppf", q)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The (lower, upper) ends of each row's equal-tailed interval."""
        both = self.ppf(tail_probabilities(level))
        lower, upper = both.columns
        return both[lower].rename("lower"), both[upper].rename("upper")

    def rvs(self, size: int | None = None, seed: Seed = None) -> Any:
        """Each column is one joint draw for the rows of all partitions."""
        root = int(generator(seed).integers(2**63))

        def draw(job: tuple[tuple[pd.Index, Any], int]) -> Any:
            (labels, part), number = job
            # Dask calls a partition number 0 when it is computed alone, so its rows count too.
            content = zlib.crc32(part.mean().astype(np.float32).tobytes())
            place = zlib.crc32(pd.util.hash_pandas_object(labels[:1]).to_numpy().tobytes())
            shared = np.random.default_rng(root)
            own = np.random.default_rng([root, number + 1, content, place])
            counts = isinstance(part, CountDistribution)
            draws = part._rvs(size, shared, own) if counts else part.rvs(size, own)
            # Floats in every partition, since one with a missing value could not hold integers.
            return _labelled(draws.astype(float), labels, "draw", range(size or 1))

        return self._parts.numbered().table(draw)


class LazyCounts(LazyDistribution):
    """The distribution of each future count in a Dask frame."""

    def pmf(self, k: Any) -> Any:
        """P(count = k) in each row."""
        return self._call("pmf", k)

    def log_probability(self, counts: Any) -> Any:
        """Refused, as nothing ties a separate series of counts to these rows."""
        raise InputError(
            "log_probability() cannot match counts to the rows of a Dask frame. Use "
            "data.map_partitions(lambda part: fit.predict(part).log_probability(part['count']))."
        )

    def summary(self, *, level: float = 0.95) -> Any:
        """The table of `CountDistribution.summary`, as a lazy frame with the rows' labels."""
        return self._parts.table(lambda part: part[1].summary(level=level).set_axis(part[0]))

    @numerical
    def total(self) -> CountDistribution:
        """The distribution of the sum over all partitions. This is computed at once."""
        return total(self._parts.derive(lambda part: part[1]))

    def __repr__(self) -> str:
        return "Predictive distribution of the counts in a Dask frame"


def _labelled(values: Array, labels: pd.Index, name: str, points: Any = ()) -> Any:
    if values.ndim == 1:
        return pd.Series(values, labels, name=name)
    # Parquet wants text for column names.
    return pd.DataFrame(values, labels, [f"{name}({point:.12g})" for point in points])
