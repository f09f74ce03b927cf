"""The manual shows what its code gives, its links lead somewhere, and its reference is whole."""

import inspect
import re
import runpy

import griffe
import pytest
import typer
import yaml
from manual import (
    DOCS,
    IMAGES,
    PAGES,
    ROOT,
    check_page,
    differing_lines,
    links,
    pictures_agree,
    rewrite_page,
    text,
    tokens,
)

import countbayes as cb
from countbayes.cli.app import app
from countbayes.predictive import CountDistribution
from countbayes.regression.families import FAMILIES
from countbayes.regression.methods.choice import METHODS
from countbayes.results import Result
from countbayes.shrinkage.priors import NAMED
from countbayes.shrinkage.results.posterior import RatePosterior
from countbayes.sklearn import CountRegressor

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    found = tokens(page)
    titles = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def check_links(page):
    for path, anchor in links(page):
        assert path.exists(), f"No file {path}"
        assert not anchor or anchor in anchors(path), f"No heading #{anchor} in {path}"


@every_page
@pytest.mark.filterwarnings("error")
def test_every_block_runs_without_warnings_and_gives_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_page(page)


@every_page
def test_links_lead_somewhere(page):
    check_links(page)


def test_every_page_and_image_can_be_reached():
    reached = {
        path for page in (DOCS / "index.md", DOCS / "reference.md") for path, _ in links(page)
    }
    assert set(PAGES[1:]) - {DOCS / "index.md"} <= reached
    assert set(IMAGES.iterdir()) <= {path for page in PAGES for path, _ in links(page)}


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("```\n1\n```", "Label line 1"),
        ("Text\n\n    indented", "Label line 3"),
        ("- item\n\n  ~~~bash\n  ls\n  ~~~", "Label line 3"),
        ("```sh\nmake nothing\n```", "cannot run make nothing"),
        ("```sh\ncountbayes shrink absent.csv --count y\n```", "absent.csv"),
        ("```python\nprint(1)\n```", "stale"),
        ("```python\nprint(1)\n```\n\n```text\n2\n```", "stale"),
        ("```python\nopen('a.png', 'w').close()\n```", "does not show page-a.png"),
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
        check_page(page)


@pytest.mark.parametrize(
    ("row", "agrees"),
    [
        ("age -0.001 0.11 0.45 2500", True),
        ("age 0.08 0.1 0.5 1000", False),
        ("age 0.01 0.2 0.5 1000", False),
        ("age 0.01 0.1 0.7 1000", False),
        ("sex 0.01 0.1 0.5 1000", False),
        ("age NaN 0.1 0.5 1000", False),
    ],
)
def test_outputs_may_differ_by_monte_carlo_error_alone(row, agrees):
    header = "    mean  sd probability  ess\n"
    shown = "age 0.01 0.1         0.5 1000"
    assert bool(differing_lines(header + shown, header + row)) != agrees


def test_another_plot_is_caught():
    assert not pictures_agree(IMAGES / "plots-age.png", IMAGES / "terms-warmth.png")


def test_rewriting_adds_replaces_and_removes_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "```python\n{}\n```\n\n".format
    output = "```text\n{}\n```\n\n".format
    page = tmp_path / "page.md"
    page.write_text(code("print(1)") + code("print(2)") + output(9) + code("3") + output(3) + "End")
    rewrite_page(page)
    assert text(page) == (
        code("print(1)") + output(1) + code("print(2)") + output(2) + code("3") + "End\n"
    )


def test_the_picture_can_be_drawn_again(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["picture.py", str(tmp_path / "picture.png")])
    runpy.run_path(str(DOCS / "picture.py"))
    assert pictures_agree(tmp_path / "picture.png", DOCS / "picture.png")


def public_values():
    """What users call or receive. The public modules count as their contents."""
    found = [CountDistribution, RatePosterior, CountRegressor]
    for value in (getattr(cb, name) for name in cb.__all__):
        is_module = inspect.ismodule(value)
        found += [getattr(value, name) for name in value.__all__] if is_module else [value]
    found += descendants(Result)
    found = [value for value in found if inspect.isclass(value) or inspect.isfunction(value)]
    return [value for value in found if value.__module__.startswith("countbayes.")]


def descendants(cls):
    return {found for child in cls.__subclasses__() for found in (child, *descendants(child))}


@pytest.fixture(scope="module")
def reference():
    """What the reference's pages ask mkdocstrings for, read as it does, by where it is defined."""
    handlers = yaml.safe_load(text(ROOT / "mkdocs.yml"))["plugins"][-1]["mkdocstrings"]["handlers"]
    extensions = [str(ROOT / path) for path in handlers["python"]["options"]["extensions"]]
    package = griffe.load(
        "countbayes", search_paths=[ROOT / "src"], extensions=griffe.load_extensions(*extensions)
    )
    pages = "".join(map(text, PAGES))
    listed = [package[path] for path in re.findall(r"^::: countbayes\.(\S+)", pages, re.M)]
    return {entry.canonical_path: entry for entry in listed}


def test_the_reference_has_every_public_name_and_member_with_a_docstring(reference):
    missing = []
    for value in public_values():
        path = f"{value.__module__}.{value.__name__}"
        entry = reference.get(path)
        if entry is None or not entry.docstring:
            missing.append(path)
        elif inspect.isclass(value):
            missing += [f"{path}.{name}" for name in undocumented_members(value, entry)]
    assert not missing


def undocumented_members(cls, entry):
    """Those with no docstring, nor a line among the class's Parameters or Attributes."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("countbayes.")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    listed = re.findall(r"^\*?(\w+(?:, \w+)*)(?: :.*)?$", "\n".join(map(docstring, own)), re.M)
    names -= set(", ".join(listed).split(", "))
    members = entry.all_members
    return [
        name
        for name in sorted(names)
        if not name.startswith("_") and name in members and not members[name].docstring
    ]


def docstring(value):
    return inspect.getdoc(value) or ""


def test_every_choice_is_named_where_users_choose():
    for choice in (*FAMILIES, *METHODS, *NAMED):
        assert f'`"{choice}"`' in text(DOCS / "choosing.md")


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
