"""The manual's code runs, its links lead somewhere, and its reference matches the interface."""

import dataclasses
import inspect
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt
from matplotlib.image import imread

import countbayes as cb
from countbayes.cli.app import app
from countbayes.predictive import CountDistribution
from countbayes.regression.families import FAMILIES
from countbayes.regression.methods.choice import METHODS
from countbayes.results import Result
from countbayes.shrinkage.results.posterior import RatePosterior

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def text(page):
    return page.read_text(encoding="utf-8")


def tokens(page):
    return MarkdownIt().enable("table").parse(text(page))


def is_exempt(command):
    """Installing and the Makefile's own targets are the only commands that are not run here."""
    targets = re.search(r"^\.PHONY: (.*)", text(ROOT / "Makefile"), re.M)[1].split()
    return command[:2] in [["pip", "install"], *(["make", target] for target in targets)]


def run_shell(source):
    lines = source.replace("\\\n", " ").splitlines()
    for command in filter(None, (shlex.split(line, comments=True) for line in lines)):
        if is_exempt(command):
            continue
        assert command[0] == "countbayes", f"The tests cannot run {shlex.join(command)}"
        environment = os.environ | {"PYTHONPATH": str(Path(cb.__file__).parents[1])}
        done = subprocess.run(
            [sys.executable, "-m", *command], capture_output=True, encoding="utf-8", env=environment
        )
        assert done.returncode == 0 and done.stdout and "Warning" not in done.stderr, done.stderr


def run_page(page):
    """Blocks run in order and share their names and folder. `text` is output or mathematics."""
    names = {"__name__": "__main__"}
    for block in (token for token in tokens(page) if token.type in ("fence", "code_block")):
        line = block.map[0] + 1
        assert block.info in ("python", "sh", "text"), f"Label line {line} python, sh or text"
        if block.info == "python":
            exec(compile("\n" * line + block.content, str(page), "exec"), names)
        elif block.info == "sh":
            run_shell(block.content)


def anchors(page):
    found = tokens(page)
    titles = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each relative link or image."""
    for token in (child for parent in tokens(page) for child in parent.children or ()):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def check_links(page):
    for path, anchor in links(page):
        assert path.exists(), f"No file {path}"
        assert not anchor or anchor in anchors(path), f"No heading #{anchor} in {path}"


@every_page
@pytest.mark.filterwarnings("error")
def test_every_block_runs_without_warnings(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@every_page
def test_links_lead_somewhere(page):
    check_links(page)


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("```\n1\n```", "Label line 1"),
        ("Text\n\n    indented", "Label line 3"),
        ("- item\n\n  ~~~bash\n  ls\n  ~~~", "Label line 3"),
        ("```sh\nmake nothing\n```", "cannot run make nothing"),
        ("```sh\ncountbayes shrink absent.csv --count y\n```", "absent.csv"),
        ("![a](absent.png)", "No file"),
        ("# Here\n[a](#there)", "No heading"),
    ],
)
def test_a_faulty_page_is_caught(source, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.md"
    page.write_text(source)
    with pytest.raises(AssertionError, match=complaint):
        check_links(page)
        run_page(page)


def test_the_picture_can_be_drawn_again(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["picture.py", str(tmp_path / "picture.png")])
    runpy.run_path(str(DOCS / "picture.py"))
    assert imread(tmp_path / "picture.png").shape == imread(DOCS / "picture.png").shape


def signature(name, value):
    """As the reference writes it: no types, no self, and a bare name for what is not called."""
    is_options = dataclasses.is_dataclass(value) and inspect.isclass(value)
    if not (inspect.isfunction(value) or is_options):
        return name
    is_method = inspect.isfunction(value) and not name.startswith("cb.")
    parameters = list(inspect.signature(value).parameters.values())[is_method:]
    bare = [p.replace(annotation=p.empty) for p in parameters]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def public_names():
    found = {"cb.__version__": cb.__version__}
    for name in cb.__all__:
        value = getattr(cb, name)
        if inspect.ismodule(value):
            found |= {f"cb.{name}.{inner}": getattr(value, inner) for inner in value.__all__}
        else:
            found[f"cb.{name}"] = value
    return found


def descendants(cls):
    return {found for child in cls.__subclasses__() for found in (child, *descendants(child))}


def members(cls):
    names = {*dir(cls), *getattr(cls, "__dataclass_fields__", ())} - {"heading"}
    return {name: getattr(cls, name, None) for name in names if not name.startswith("_")}


def signatures(values):
    return {signature(name, value) for name, value in values.items()}


def reference_tables():
    """By heading and by the table's first title, the code in the first column of each row.

    A signature on a line of its own counts as a "Name". What is internal needs only its name.
    """
    listed, internal = {}, {}
    heading = kind = None
    lines = text(DOCS / "reference.md").splitlines()
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line.startswith("#"):
            heading = line.lstrip("# ")
        elif following.startswith("| ---"):
            kind = line.split("|")[1].strip()
        elif line.startswith("| `"):
            table = internal if line.endswith("| internal |") else listed
            entries = re.findall("`(.+?)`", line.split("|")[1])
            table.setdefault((heading, kind), set()).update(entries)
        elif re.fullmatch(r"`cb\.[^`]+`", line):
            listed.setdefault((heading, "Name"), set()).add(line.strip("`"))
    return listed, internal


def of_kind(tables, kind):
    return {entry for key, entries in tables.items() if key[1] == kind for entry in entries}


def test_the_reference_has_exactly_the_public_names_with_their_signatures():
    listed, internal = reference_tables()
    names = public_names()
    for name in of_kind(internal, "Name"):
        del names[name]
    # The fits' classes are never called by users; each has a section of its own.
    sections = {f"cb.{heading}" for heading, kind in listed if kind == "Member"}
    called = {name: names[name] for name in names.keys() - (sections - {"cb.GammaMixture"})}
    called["cb.rate_priors.RatePrior"] = None
    assert of_kind(listed, "Name") == signatures(called)


def test_the_reference_has_exactly_the_members_of_every_result():
    public_names()  # imports every result's class
    listed, internal = reference_tables()
    classes = {CountDistribution, RatePosterior, *descendants(Result)}
    classes = {cls for cls in classes if cls.__module__.startswith("countbayes.")}
    assert {heading for heading, kind in listed if kind == "Member"} <= {
        cls.__name__ for cls in classes
    }
    for cls in classes:
        key, actual = (cls.__name__, "Member"), members(cls)
        for name in internal.get(key, ()):
            del actual[name]
        inherited = signatures(members(cls.__base__)) if cls.__base__ in classes else set()
        documented = listed.get(key, set())
        assert signatures(actual) - inherited <= documented <= signatures(actual), cls.__name__


def test_the_reference_explains_only_real_options_and_names_every_choice():
    listed, _ = reference_tables()
    for (heading, kind), options in listed.items():
        if kind == "Option":
            assert options <= set(re.findall(r"[( ](\w+)", " ".join(listed[heading, "Name"])))
    for page in ("reference.md", "choosing.md"):
        for choice in (*FAMILIES, *METHODS, *cb.rate_priors.NAMED):
            assert f'`"{choice}"`' in text(DOCS / page), page


@every_page
def test_every_name_that_a_page_mentions_exists(page):
    for dotted in re.findall(r"(?<![\w.])cb\.([\w.]*\w)", text(page)):
        value = cb
        for name in dotted.split("."):
            value = getattr(value, name)


def test_the_command_line_page_has_exactly_the_options():
    root = typer.main.get_command(app)
    parameters = [p for command in (root, *root.commands.values()) for p in command.params]
    names = (name for p in parameters for name in (*p.opts, *p.secondary_opts))
    options = {name for name in names if name.startswith("--")}
    documented = set(re.findall(r"--[a-z][a-z-]*", text(DOCS / "command-line.md")))
    assert documented == options | {"--help"}
