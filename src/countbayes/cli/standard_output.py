"""Standard output that takes every byte, or says that it could not."""

import io
import sys
from typing import Any

from countbayes.errors import InputError


class _Checked(io.FileIO):
    """Reports its first failure. What is still buffered then is dropped, and not tried again."""

    has_failed = False

    def write(self, content: Any) -> int:
        if self.has_failed:
            return len(content)
        try:
            return super().write(content)
        except BrokenPipeError:  # a reader such as `head` has seen enough
            raise
        except OSError as error:
            self.has_failed = True
            raise InputError(
                f"Cannot write to standard output: {error.strerror}. The output is incomplete."
            ) from None


def check_writes() -> None:
    """Replace `sys.stdout`, unless it is a terminal.

    Under PYTHONUNBUFFERED, a write that a full disk cuts short raises nothing. A buffer goes on
    to write the rest, and so meets the error.
    """
    original = sys.__stdout__
    if original is None or sys.stdout is not original or original.isatty():
        return
    buffer = io.BufferedWriter(_Checked(original.fileno(), "w", closefd=False))
    sys.stdout = io.TextIOWrapper(buffer, original.encoding, original.errors, line_buffering=True)
