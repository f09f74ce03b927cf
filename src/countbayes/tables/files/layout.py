"""Where a table starts in a file and how its cells are separated, judged from the first rows."""

import csv
import unicodedata
from collections.abc import Collection, Mapping
from statistics import median_low
from typing import NamedTuple

from countbayes.errors import InputError
from countbayes.tables.files.cells import Kind, looks_numeric

SAMPLE_ROWS = 200
"""The header must be among these rows, which is far more than titles take."""
SPACES = " "

Rows = list[list[str]]


class TextLayout(NamedTuple):
    """`lines` lines of text, which hold `header` + 1 rows, come before the `body`.

    With `row_names`, the first column holds R's names for the rows.
    """

    separator: str
    header: int
    lines: int
    names: list[str]
    body: Rows
    row_names: bool = False


def folded(name: str) -> str:
    """A column name without the differences that people do not see or mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def matches(row: list[str], wanted: Collection[str]) -> int:
    """How many of the `wanted` names a row holds."""
    if not wanted:
        return 0
    return len({folded(cell) for cell in row} & {folded(name) for name in wanted})


def kinds_by_position(names: list[str], kinds: Mapping[str, Kind]) -> list[Kind | None]:
    """How each of a file's columns is to be read; None for one that was not named."""
    declared = {folded(name): kind for name, kind in kinds.items()}
    return [kinds.get(name) or declared.get(folded(name)) for name in names]


def extent(row: list[str]) -> int:
    """The number of cells up to the last filled one."""
    return max((position + 1 for position, cell in enumerate(row) if cell), default=0)


def find_header(rows: Rows, wanted: Collection[str]) -> int:
    """The row with the most wanted names, or else the first that is as full as the data."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        return 0
    hits = [matches(row, wanted) for row in rows]
    usual = median_low(count for count in filled if count)
    first = max(range(len(rows)), key=lambda i: (hits[i], filled[i] >= usual, -i))
    # A header that leaves some column unnamed is less full than the numbers under it.
    if first and not hits[first] and any(map(looks_numeric, rows[first])):
        return first - (filled[first - 1] >= max(2, usual / 2))
    return first


def find_layout(text: str, wanted: Collection[str], separator: str | None) -> TextLayout:
    """Try each usual separator; keep the one that gives a header above even rows of numbers."""
    if separator is not None:
        separator = {"tab": "\t", "\\t": "\t", "space": SPACES}.get(separator, separator)
        if len(separator) != 1 or separator in '"\n\r' or not separator.isascii():
            raise InputError(f"separator must be one character, tab or space, not {separator!r}.")
    end = 0
    for _ in range(SAMPLE_ROWS):
        end = text.find("\n", end) + 1 or len(text)
    lines = [line + "\n" for line in text[:end].split("\n")]
    layouts = [_split(lines, wanted, mark) for mark in separator or (",", "\t", ";", "|", SPACES)]
    return max(layouts, key=lambda layout: _merit(layout, wanted))


def _split(lines: list[str], wanted: Collection[str], separator: str) -> TextLayout:
    if separator == SPACES:
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    ends = []
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    except csv.Error:  # a line too long to be one cell: this is not the separator
        return TextLayout(separator, 0, 1, [], [])
    header = find_header(rows, wanted)
    names = rows[header]
    body = rows[header + 1 :]
    layout = TextLayout(separator, header, ends[header], names, body)
    return _with_row_names(layout, lines[layout.lines :])


def _with_row_names(layout: TextLayout, lines: list[str]) -> TextLayout:
    """R's write.table starts each row with its name, and gives those no cell in the header."""
    rows = [row for row in layout.body if any(row)]
    width = len(layout.names) + 1
    full_rows = sum(extent(row) == width for row in rows)
    if 2 * full_rows <= len(rows) or any(len(row) < width or extent(row) > width for row in rows):
        return layout
    firsts = [row[0] for row in rows]
    if firsts == [str(number + 1) for number in range(len(rows))]:
        return layout._replace(names=["", *layout.names])
    # An extra cell could also be half of a decimal comma, or of a label with a space in it.
    quoted = all(line.startswith('"') for line in lines if line)
    may_be_half = layout.separator == "," or (layout.separator == SPACES and not quoted)
    if may_be_half or len(set(firsts)) < len(firsts):
        return layout
    return layout._replace(names=["", *layout.names], row_names=True)


def _merit(layout: TextLayout, wanted: Collection[str]) -> tuple[int, ...]:
    body = [row for row in layout.body if any(row)]
    even = sum(len(row) > 1 and extent(row) <= len(layout.names) for row in body)
    return (
        matches(layout.names, wanted),
        len(layout.names) > 1 and even >= 0.5 * len(body),
        not any(map(looks_numeric, layout.names)),
        sum(looks_numeric(cell) for row in body[-20:] for cell in row),
    )
