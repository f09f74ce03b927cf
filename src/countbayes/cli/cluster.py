"""`--scheduler`: the connection to a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager

from countbayes.errors import InputError

_PATIENCE = 10


@contextmanager
def connected(address: str | None, source: str) -> Iterator[None]:
    """Within this, Dask's work goes to the cluster at `address`, if one is given."""
    if address is None:
        yield
        return
    from countbayes.tables.files.formats import require
    from countbayes.tables.files.paths import expanded

    if not expanded(source).is_dir():
        raise InputError(
            "--scheduler needs a folder of Parquet files that the workers can read, and "
            f"{source!r} is no folder. Name one, or drop the option."
        )
    require("distributed", "--scheduler")
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=_PATIENCE)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r}, as in tcp://HOST:8786: {error}"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _PATIENCE)
        except TimeoutError:
            raise InputError(f"The scheduler at {address!r} has no workers. Start one.") from None
        try:
            yield
        except KilledWorker:
            raise InputError(
                "Workers died again and again on one partition. Give them more memory, or write "
                "the Parquet files with smaller row groups."
            ) from None
