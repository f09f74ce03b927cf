"""Real tables, saved in the ways that people save them, give the clean file's numbers."""

import gzip
import io

import pandas as pd
import pytest
from typer.testing import CliRunner

from countbayes.cli import app

JOBS = {
    "ebay.dat": ["regress", "nBids ~ 0 + Const + Sealed + MinBidShare", "--method", "mle"],
    "Insurance.csv": [
        "regress",
        "Claims ~ C(District) + Group + Age",
        "--exposure",
        "Holders",
        "--method",
        "mle",
    ],
    "scotland_lip.csv": [
        "shrink",
        "--count",
        "observed",
        "--exposure",
        "expected",
        "--id",
        "district",
    ],
}


def csv(table, **options):
    return table.to_csv(index=False, **options).encode()


def workbook(table):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="xlsxwriter") as writer:
        table.to_excel(writer, index=False, startrow=2)
        writer.sheets["Sheet1"].write(0, 0, "A title")
    return buffer.getvalue()


FORMS = {
    "semicolons": lambda table: csv(table, sep=";", decimal=","),
    "tabs": lambda table: csv(table, sep="\t", lineterminator="\r\n"),
    "byte order mark": lambda table: b"\xef\xbb\xbf" + csv(table),
    "aligned": lambda table: table.to_string(index=False).encode(),
    "title and gaps": lambda table: b"Survey, 2020\n\n" + csv(table).replace(b"\n", b"\n\n"),
    "capitals and spaces": lambda table: csv(table.rename(columns=str.upper)).replace(b",", b" , "),
    "gzip": lambda table: gzip.compress(csv(table)),
    "xlsx": workbook,
    "parquet": lambda table: table.to_parquet(),
}


def run(name, content, *options):
    command, *rest = JOBS[name]
    return CliRunner().invoke(
        app, [command, "-", *rest, *options, "--format", "csv"], input=content
    )


@pytest.mark.parametrize("name", JOBS)
def test_every_form_gives_the_same_numbers(name, data):
    table = pd.read_csv(data / name, sep=r"\s+" if name.endswith("dat") else ",")
    wanted = pd.read_csv(io.StringIO(run(name, (data / name).read_bytes()).stdout))
    results = {form: run(name, save(table)) for form, save in FORMS.items()}
    wide = csv(table).decode().encode("utf-16")
    results["utf-16"] = run(name, wide, "--encoding", "utf-16")
    for form, result in results.items():
        assert result.exit_code == 0, (form, result.stderr)
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(result.stdout)), wanted, obj=form)
    assert "--encoding" in run(name, wide).stderr
