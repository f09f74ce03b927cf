"""The `countbayes` command."""

import gc
import sys

from countbayes.cli.app import app
from countbayes.cli.standard_output import check_writes
from countbayes.cli.terminal import BAD_INPUT, tell
from countbayes.errors import InputError


def main() -> None:
    """Run the command that `sys.argv` names, and exit."""
    # Most of a short run is imports, whose objects the collector would scan again and again.
    gc.set_threshold(200_000)
    check_writes()
    try:
        # On Windows, Typer would expand the ~ and * of a formula as if it named files.
        app(prog_name="countbayes", windows_expand_args=False)
    except InputError as error:  # from printing the help or the version
        tell(f"Error: {error}")
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()
