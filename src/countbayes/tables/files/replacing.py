"""Files and folders that appear whole or not at all."""

import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from countbayes.errors import InputError

# Python lets these end the process without running any `finally`. Windows has no SIGHUP.
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
# A shell reports the end by a signal as this plus the signal's number.
_SIGNAL_STATUS = 128


def check_writable(path: Path) -> None:
    """Refuse a path that can take no file. Call it early, before a long fit."""
    if path.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: it is a folder. Name a file.")
    if path.exists() and not (path.is_file() or _is_stream(path)):
        raise InputError(f"Cannot write {str(path)!r}: it is a disk or a socket. Name a file.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {str(path)!r}: its folder does not exist.")


def check_new_folder(path: Path) -> None:
    """Refuse a path at which no new folder can be made."""
    if path.exists():
        raise InputError(f"Cannot write the folder {str(path)!r}: it exists. Name a new one.")
    check_writable(path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name under which to write a file or folder, which becomes `path` only once it is whole.

    A pipe or a device stays what it is, and is sent the finished file.
    """
    try:
        check_writable(path)
        if _is_stream(path):
            with _temporary(Path(tempfile.gettempdir())) as partial:
                partial.touch(0o600, exist_ok=False)  # other users share that folder
                yield partial
                with partial.open("rb") as finished, path.open("wb") as stream:
                    shutil.copyfileobj(finished, stream)
        else:
            target = path.resolve()
            with _temporary(target.parent) as partial:
                yield partial
                if target.exists():
                    shutil.copymode(target, partial)
                partial.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


@contextmanager
def _temporary(folder: Path) -> Iterator[Path]:
    """An unused name in `folder`. What is written there is removed, even after a SIGTERM."""
    partial = folder / f".countbayes-{os.urandom(6).hex()}.partial"

    def remove_and_end(number: int, _: FrameType | None) -> None:
        _remove(partial)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        raise SystemExit(_SIGNAL_STATUS + number)  # a container's first process ignores the signal

    # Only the main thread may handle signals, and a program's own handlers are left alone.
    is_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in _ENDING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, remove_and_end)
        yield partial
    finally:
        _remove(partial)
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _remove(partial: Path) -> None:
    with suppress(OSError):
        if partial.is_dir():
            # Under another name, the folder gets no more files from Dask's workers.
            shutil.rmtree(partial.rename(partial.with_suffix(".removed")))
        else:
            partial.unlink()
