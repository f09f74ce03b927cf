"""The `countbayes` command."""

from countbayes.cli.app import app


def main() -> None:
    app(prog_name="countbayes")
