"""What the words after `--errors` stand for."""

from typing import Any

import countbayes as cb
from countbayes.cli.specs import choice
from countbayes.errors import InputError, check_choice
from countbayes.tables.files.cells import Kind

_FORMS = "clustered:COLUMN, clustered:COLUMN,COLUMN, serial:COLUMN or serial:COLUMN,LAGS"


def parse_errors(spec: str) -> tuple[Any, dict[str, Kind]]:
    """The value for `errors=`, and the columns that it needs from the file."""
    name, _, given = spec.partition(":")
    name = check_choice("errors", choice(name), ["auto", "model", "robust", "clustered", "serial"])
    match [name, *(part.strip() for part in given.split(",") if given)]:
        case ["auto" | "model" | "robust"]:
            return name, {}
        case ["clustered", *columns] if len(columns) in (1, 2):
            return cb.Clustered(*columns), dict.fromkeys(columns, "category")
        case ["serial", column]:
            return cb.Serial(column), {column: "any"}
        case ["serial", column, lags] if lags.isdecimal():
            return cb.Serial(column, int(lags)), {column: "any"}
    raise InputError(f"Cannot read the errors {spec!r}. Write auto, model, robust, {_FORMS}.")
