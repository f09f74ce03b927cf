"""Messages, progress and exit status. Standard output carries nothing but the result."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unicodedata import normalize

import typer

from countbayes import progress
from countbayes.errors import FitWarning, InputError

BAD_INPUT = 2
NOT_CONVERGED = 3
INTERRUPTED = 130
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and join accents to letters."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], normalize("NFC", text))


def tell(message: str) -> None:
    """Print a message on standard error."""
    print(printable(message), file=sys.stderr)


@contextmanager
def guarded() -> Iterator[None]:
    """Turn warnings, bad input and Ctrl-C into one line each."""

    def show(message: Any, *_: Any, **__: Any) -> None:
        tell(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("default", FitWarning)
        warnings.showwarning = show
        try:
            yield
        except InputError as error:
            tell(f"Error: {error}")
            raise typer.Exit(BAD_INPUT) from None
        except KeyboardInterrupt:
            tell("Interrupted.")
            raise typer.Exit(INTERRUPTED) from None


def working(activity: str) -> AbstractContextManager[None]:
    """A bar with the time so far, for a person who is watching."""
    return progress.shown(activity, delay=0)
