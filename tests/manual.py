"""Run the manual's code, and compare or rewrite the output and the plots that it shows.

    python tests/manual.py [PAGE ...]

A `text` block straight after a `python` or `sh` block is that block's output. A Python block that
prints must have one. A plot that a page saves as NAME.png is shown as images/PAGE-NAME.png.
"""

import contextlib
import io
import math
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

from countbayes.cli.app import app
from countbayes.results import format_number

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
IMAGES = DOCS / "images"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

# Other machines and other random streams give other digits. The manual's first page states these.
RELATIVE_TOLERANCE = 0.05
SD_TOLERANCE = 0.5
"""In a row that has an `sd`. With an ESS of 1,000, two runs' bounds differ by about 0.12 SD."""
SPREAD_TOLERANCE = 0.25
"""Relative, for an `sd` and a test's `statistic`, which rest on the tails of the draws."""
PROBABILITY_TOLERANCE = 0.15
CHECK_TOLERANCE = 0.01
"""For a check's statistics, some of which are randomised and lie near 0."""
PICTURE_TOLERANCE = 0.015
"""The mean difference in brightness, from 0 to 1, between two plots' thumbnails."""
THUMBNAIL = (32, 32)
"""Coarse enough that fonts and single points do not matter."""

SPREADS = {"sd", "statistic"}
PROBABILITIES = {"probability", "p_value", "q_value"}
CHECK_COLUMNS = {"observed", "expected"}
CHAIN_COLUMNS = {"ess", "r_hat"}
CHAIN_WORDS = re.compile(r"\b(chains?|draws|accept\w*|ESS|R-hat)\b")
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?")
DISPLAY = {"display.width": 120, "display.max_columns": None, "display.float_format": format_number}


class Block(NamedTuple):
    """A block of code that has run. Its output belongs in the lines from `start` to `end`."""

    start: int
    end: int
    shown: str
    printed: str


def text(page):
    return page.read_text(encoding="utf-8")


def tokens(page):
    return MarkdownIt().enable("table").parse(text(page))


def is_exempt(command):
    """Installing and the Makefile's own targets are the only commands that are not run here."""
    targets = re.search(r"^\.PHONY: (.*)", text(ROOT / "Makefile"), re.M)[1].split()
    return command[:2] in [["pip", "install"], *(["make", target] for target in targets)]


def run_shell(source):
    printed = ""
    lines = source.replace("\\\n", " ").splitlines()
    for command in filter(None, (shlex.split(line, comments=True) for line in lines)):
        if is_exempt(command):
            continue
        assert command[0] == "countbayes", f"The tests cannot run {shlex.join(command)}"
        done = CliRunner().invoke(app, command[1:], catch_exceptions=False)
        assert done.exit_code == 0 and done.stdout and "Warning" not in done.stderr, done.stderr
        printed += done.stdout
    return printed


def run_python(code, names):
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        pd.option_context(DISPLAY),
        np.printoptions(precision=4, suppress=True, linewidth=100),
        matplotlib.rc_context({"savefig.dpi": 100}),
    ):
        exec(code, names)
    return printed.getvalue()


def run_page(page):
    """Run the blocks in order, in the current folder. They share their names."""
    names = {"__name__": "__main__"}
    found = tokens(page)
    blocks = []
    for block, following in zip(found, [*found[1:], None], strict=True):
        if block.type not in ("fence", "code_block"):
            continue
        first, last = block.map
        assert block.info in ("python", "sh", "text"), f"Label line {first + 1} python, sh or text"
        has_output = following is not None and following.info == "text"
        if block.info == "python":
            code = compile("\n" * (first + 1) + block.content, str(page), "exec")
            printed = run_python(code, names)
        elif block.info == "sh":
            printed = run_shell(block.content)
        if has_output and block.info != "text":
            blocks.append(Block(last, following.map[1], following.content, printed))
        elif block.info == "python":
            blocks.append(Block(last, last, "", printed))
    return blocks


def links(page):
    """The file and the anchor of each relative link or image."""
    for token in (child for parent in tokens(page) for child in parent.children or ()):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def pictures(page):
    """Each plot that the page has just drawn in the current folder, with its stored copy."""
    return {drawn: IMAGES / f"{page.stem}-{drawn.name}" for drawn in Path().glob("*.png")}


def differing_lines(shown, printed):
    """The pairs of lines whose words differ, or whose numbers do by more than the tolerance."""
    old_lines = shown.strip("\n").splitlines()
    new_lines = printed.strip("\n").splitlines()
    if len(old_lines) != len(new_lines):
        return [(shown, printed)]
    differing = []
    header = ""
    for old, new in zip(old_lines, new_lines, strict=True):
        if (SPREADS | PROBABILITIES) & set(old.split()) and not NUMBER.search(old):
            header = old
        if not lines_agree(old, new, header):
            differing.append((old, new))
    return differing


def lines_agree(old, new, header):
    if words(old) != words(new):
        return False
    if CHAIN_WORDS.search(old):
        return True
    # A table's cell ends where its column's title does. A line of a series starts with its name.
    titles = {title.end(): title[0] for title in re.finditer(r"\S+", header)}
    labels = [titles.get(found.end(), old.split()[0]) for found in NUMBER.finditer(old)]
    sd = dict(zip(labels, numbers(old), strict=True)).get("sd", 0)
    cells = zip(numbers(old), numbers(new), labels, strict=True)
    return all(numbers_agree(*cell, sd) for cell in cells)


def words(line):
    return NUMBER.sub("#", line).replace(" ", "")


def numbers(line):
    return [float(found.replace(",", "")) for found in NUMBER.findall(line)]


def numbers_agree(old, new, label, sd):
    if label in CHAIN_COLUMNS:
        return True
    if label in PROBABILITIES:
        return abs(old - new) <= PROBABILITY_TOLERANCE
    if label in SPREADS:
        return math.isclose(old, new, rel_tol=SPREAD_TOLERANCE)
    margin = CHECK_TOLERANCE if label in CHECK_COLUMNS else SD_TOLERANCE * abs(sd)
    return math.isclose(old, new, rel_tol=RELATIVE_TOLERANCE, abs_tol=margin)


def pictures_agree(first, second):
    with Image.open(first) as one, Image.open(second) as other:
        small = [image.convert("L").resize(THUMBNAIL, Image.BOX) for image in (one, other)]
        difference = np.abs(np.subtract(*small, dtype=float)).mean() / 255
        return one.size == other.size and difference <= PICTURE_TOLERANCE


def check_page(page):
    """Run the page in the current folder, and require that it shows what its code gives."""
    cure = "If the change is meant, run: make outputs"
    for block in run_page(page):
        differing = differing_lines(block.shown, block.printed)
        report = "\n".join(f"shown:   {old}\nprinted: {new}" for old, new in differing)
        assert not differing, f"The output after line {block.start} is stale. {cure}\n{report}"
    linked = {path for path, _ in links(page)}
    for drawn, stored in pictures(page).items():
        assert stored in linked, f"The page does not show {stored.name}"
        assert pictures_agree(drawn, stored), f"{stored.name} is stale. {cure}"


def rewrite_page(page):
    """Run the page in the current folder, and store what it printed and drew."""
    lines = text(page).splitlines()
    for block in reversed(run_page(page)):
        printed = [line.rstrip() for line in block.printed.strip("\n").splitlines()]
        lines[block.start : block.end] = ["", "```text", *printed, "```"] if printed else []
    page.write_text("\n".join(lines) + "\n", encoding="utf-8")
    for drawn, stored in pictures(page).items():
        shutil.copyfile(drawn, stored)


if __name__ == "__main__":
    for chosen in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            rewrite_page(chosen)
