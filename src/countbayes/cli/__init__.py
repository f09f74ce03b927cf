"""The `countbayes` command."""

import gc

from countbayes.cli.app import app


def main() -> None:
    # Most of a short run is imports, whose objects the collector would scan again and again.
    gc.set_threshold(200_000)
    try:
        app(prog_name="countbayes")
    finally:
        gc.freeze()
