"""Full disks, pipes, signals and Windows: output is whole, or its failure is told."""

import io
import json
import ntpath
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import typer.core
from typer.testing import CliRunner

import countbayes as cb
from countbayes.cli import app, main
from countbayes.tables.files import writing

SHRINK = ["shrink", "units.csv", "--count", "n", "--prior", "gamma:2,1"]
PRIOR = cb.GammaMixture(weights=[1], shapes=[2], rates=[3])
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's pipes, signals and limits")


@pytest.fixture(autouse=True)
def _units(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"n": [0, 3, 9, 2] * 25}).to_csv("units.csv", index=False)


def files():
    return sorted(path.name for path in Path().iterdir())


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def python(code, *arguments, stdout=subprocess.DEVNULL, **variables):
    variables["PYTHONPATH"] = str(Path(cb.__file__).parents[1])
    return subprocess.run(
        [sys.executable, "-B", "-c", code, *arguments],
        stdout=stdout, stderr=subprocess.PIPE, text=True, env=os.environ | variables, timeout=120,
    )  # fmt: skip


# To a program, a limit on the size of its files looks like a disk that fills up.
ON_A_SMALL_DISK = """
import resource
from countbayes.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
main()
"""


@posix
@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [([*SHRINK, "--format", "csv"], "1"), (SHRINK, ""), (["--help"], "1"), (["--help"], "")],
)
def test_standard_output_on_a_full_disk(arguments, unbuffered):
    with Path("printed").open("wb") as printed:
        result = python(ON_A_SMALL_DISK, *arguments, stdout=printed, PYTHONUNBUFFERED=unbuffered)
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Cannot write to standard output: File too large")
    assert result.stderr.count("\n") == 1


@posix
@pytest.mark.parametrize("option", [["--out", "kept.xlsx"], ["--save", "kept.cb"]])
def test_a_file_on_a_full_disk(option):
    Path(option[1]).write_text("earlier")
    result = python(ON_A_SMALL_DISK, *SHRINK, *option)
    assert result.returncode == 2
    assert result.stderr == f"Error: Cannot write {option[1]!r}: File too large.\n"
    assert Path(option[1]).read_text() == "earlier"
    assert files() == [option[1], "units.csv"]


@posix
def test_a_reader_that_leaves_early_causes_no_message():
    reading, writing_end = os.pipe()
    os.close(reading)
    result = python("from countbayes.cli import main; main()", "--help", stdout=writing_end)
    os.close(writing_end)
    assert result.stderr == ""


@posix
@pytest.mark.parametrize(
    ("option", "name"), [("--save", "fit.cb"), ("--out", "rates.csv"), ("--report", "page.html")]
)
def test_a_pipe_is_sent_the_file(option, name):
    os.mkfifo(name)
    # While the test holds the pipe open, neither of its ends can wait for the other forever.
    held = os.open(name, os.O_RDWR)
    with Path(name).open("rb") as pipe, ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read)
        try:
            assert run(*SHRINK, option, name).exit_code == 0
        finally:
            os.close(held)
        Path("copy").write_bytes(received.result())
    assert Path(name).is_fifo()
    if option == "--save":
        assert cb.load("copy").posterior.mean()[1] == 2.5
    elif option == "--out":
        assert pd.read_csv("copy")["estimate"][1] == 2.5
    else:
        assert Path("copy").read_bytes().rstrip().endswith(b"</html>")


@posix
def test_a_device_is_written_to():
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb"):
        cb.save(PRIOR, os.ttyname(terminal))
        assert shown.read(2) == b"PK"
        assert Path(os.ttyname(terminal)).is_char_device()


@posix
def test_a_socket_is_refused():
    with socket.socket(socket.AF_UNIX) as unused:
        unused.bind("fit.cb")
        assert "it is a disk or a socket" in run(*SHRINK, "--save", "fit.cb").stderr
        with pytest.raises(cb.InputError, match="it is a disk or a socket"):
            cb.save(PRIOR, "fit.cb")
    assert Path("fit.cb").is_socket()


def test_the_file_of_standard_output_is_not_replaced():
    Path("log.csv").write_text("earlier")
    with Path("log.csv").open("ab") as log:
        code = "from countbayes.cli import main; main()"
        result = python(code, *SHRINK, "--out", "log.csv", stdout=log)
    assert "--out names standard output" in result.stderr
    assert Path("log.csv").read_text() == "earlier"


ENDED_WHILE_WRITING = """
import signal, sys
from pathlib import Path
from countbayes.tables.files.replacing import replacing
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with replacing(Path(sys.argv[1])) as partial:
    if sys.argv[1] == "folder":
        partial.mkdir()
        partial /= "part.0.parquet"
    partial.write_text("half")
    signal.raise_signal(getattr(signal, sys.argv[2]))
"""


@posix
@pytest.mark.parametrize(("target", "name"), [("units.csv", "SIGTERM"), ("folder", "SIGHUP")])
def test_a_signal_in_mid_write_leaves_nothing(target, name):
    assert python(ENDED_WHILE_WRITING, target, name).returncode == -getattr(signal, name)
    assert files() == ["units.csv"]
    assert len(pd.read_csv("units.csv")) == 100


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_saving_leaves_the_signal_handlers_as_they_were(handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        cb.save(PRIOR, "main.cb")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(cb.save, PRIOR, "thread.cb").result()
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, before)
    assert files() == ["main.cb", "thread.cb", "units.csv"]


def test_windows_leaves_a_formula_as_typed(monkeypatch, capsys):
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(os.path, "expanduser", ntpath.expanduser)
    monkeypatch.setattr("countbayes.cli.gc", SimpleNamespace(set_threshold=id, freeze=list))
    monkeypatch.setenv("USERPROFILE", r"C:\Users\ann")
    monkeypatch.setenv("USERNAME", "ann")
    model = ["n ~ 1", "--family", "hurdle_poisson", "--zeros", "~ 1", "--method", "mle"]
    monkeypatch.setattr(sys, "argv", ["countbayes", "regress", "units.csv", *model])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == 0, capsys.readouterr().err


def test_a_tilde_in_a_path_is_the_home_folder(monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert run(*SHRINK, "--out", "~/rates.csv", "--save", "~/fit.cb").exit_code == 0
    assert files() == ["fit.cb", "rates.csv", "units.csv"]
    assert "Cannot read '~$units.csv'" in run("shrink", "~$units.csv", "--count", "n").stderr


@pytest.mark.parametrize("extension", ["csv", "tsv", "csv.gz", "json", "xlsx", "parquet"])
@pytest.mark.parametrize(
    "days",
    [
        ["2024-01-02", None, "2024-01-13"],
        ["2024-01-02", None, "2024-01-13 10:30:00"],
        ["1854-08-31", None, "1900-02-28"],
        ["2024-01-02 10:30:00+01:00", None, "2024-01-13 00:00:00+01:00"],
    ],
    ids=["dates", "times", "old", "zone"],
)
def test_dates_and_long_ids_in_every_format(extension, days):
    ids = [2**60 + 1, 2**60 + 2, 2**60 + 3]
    path = Path(f"out.{extension}")
    table = pd.DataFrame({"day": pd.to_datetime(days, format="ISO8601"), "id": ids})
    writing.write_table(table, path)
    if extension == "json":
        found = pd.DataFrame(json.loads(path.read_text()))
    else:
        found = cb.read_table(path, text=["day", "id"])
    assert list(found["day"].fillna("")) == [day or "" for day in days]
    assert list(map(int, found["id"])) == ids


def test_a_date_is_printed_as_typed_unless_the_model_reads_it():
    Path("days.csv").write_text("day,n\n02/01/2024,3\n13/01/2024,9\n")
    cb.save(cb.regress("n ~ 1", {"n": [3, 9]}, family="poisson", method="mle"), "fit.cb")
    printed = run("predict", "fit.cb", "days.csv", "--id", "day", "--format", "csv").stdout
    assert list(pd.read_csv(io.StringIO(printed))["day"]) == ["02/01/2024", "13/01/2024"]
    run("regress", "days.csv", "n ~ C(day)", "--family", "poisson", "--save", "fit.cb")
    printed = run("predict", "fit.cb", "days.csv", "--id", "day", "--format", "json").stdout
    assert [row["day"] for row in json.loads(printed)] == ["2024-01-02", "2024-01-13"]
