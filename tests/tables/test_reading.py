import gzip
import io

import numpy as np
import pandas as pd
import pytest

import countbayes as cb

CLEAN = pd.DataFrame(
    {
        "unit": ["007", "Köln", "NA", "012", "=1+1", "東京"],
        "cases": [3, 0, 12, 7, 1500, 9],
        "years": [1.5, 0.25, 10.0, 4.0, 1234.5, 2.75],
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")
LINES = CSV.splitlines(keepends=True)
NAMED = {"numbers": ["cases", "years"], "text": "unit"}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cb.read_table(path, **options)

    return read


def assert_clean(table):
    assert table.to_dict("list") == CLEAN.to_dict("list")
    assert table["cases"].dtype == np.int64


def workbook(**sheets):
    buffer = io.BytesIO()
    plain = {"options": {"strings_to_formulas": False}}
    with pd.ExcelWriter(buffer, engine="xlsxwriter", engine_kwargs=plain) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


FORMS = {
    "csv": CSV,
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", " | "),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands": CSV.replace("1500", '"1,500"').replace("1234.5", '"1,234.5"'),
    "aligned": CLEAN.to_string(index=False),
    "aligned decimal commas": CLEAN.to_string(index=False, decimal=","),
    "titles": "Cases by unit, 2024\nExported,yesterday\n\n" + CSV,
    "empty rows": "".join([*LINES[:3], "\n,,\n  \n", *LINES[3:], ",,\n"]),
    "trailing separators": CSV.replace("\n", ",\n"),
    "gzip": gzip.compress(CSV.encode(), mtime=0),
    "xlsx": workbook(data=CLEAN),
    "parquet": CLEAN.to_parquet(),
    "parquet with an index": CLEAN.set_index("unit").to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(read, form):
    assert_clean(read(FORMS[form], **NAMED))
    unnamed = read(FORMS[form])
    assert unnamed[["cases", "years"]].to_dict("list") == CLEAN[["cases", "years"]].to_dict("list")
    assert unnamed["unit"].iloc[0] == "007"


def test_names_match_in_any_case_and_spacing(read):
    assert_clean(read(CSV.replace("unit,cases,years", " Unit ,CASES, Years"), **NAMED))


@pytest.mark.parametrize("form", ["titles", "xlsx"])
def test_rows_are_numbered_as_in_the_file(read, form):
    assert read(FORMS[form]).index[0] == {"titles": 5, "xlsx": 4}[form]


def test_empty_rows_keep_the_numbering(read):
    assert list(read(FORMS["empty rows"]).index) == [2, 3, 7, 8, 9, 10]


def test_another_encoding_is_read_once_named(read):
    with pytest.raises(cb.InputError, match="--encoding"):
        read(CSV.encode("utf-16"))
    assert_clean(read(CSV.encode("utf-16"), encoding="utf-16", **NAMED))


def test_padded_codes_stay_text_without_being_named(read):
    table = read("fips,share,ok\n01001,0.05,TRUE\n48113,1.05,false\n")
    assert table.to_dict("list") == {
        "fips": ["01001", "48113"],
        "share": [0.05, 1.05],
        "ok": [True, False],
    }


def test_a_doubtful_mark_is_asked_about(read):
    text = "unit;people\na;1.680\nb;950\n"
    with pytest.raises(cb.InputError, match=r"'1\.680' in row 2.*--decimal"):
        read(text)
    assert list(read(text, decimal=",")["people"]) == [1680, 950]
    assert list(read(text, decimal=".")["people"]) == [1.68, 950]


@pytest.mark.parametrize(
    ("extra", "warning"),
    [("Total,1531,1253\n", "Row 8 is the total"), ("\nSource: a survey\n", "Row 9 holds only")],
)
def test_totals_and_notes_are_left_out_aloud(read, extra, warning):
    with pytest.warns(cb.FitWarning, match=warning):
        assert_clean(read(CSV + extra, **NAMED))


@pytest.mark.parametrize("extra", ["Scotland,1531,1253\n", ",1531,\n", "Subtotal,15,11.75\n"])
def test_a_doubtful_total_is_refused_unless_kept(read, extra):
    with pytest.raises(cb.InputError, match="Row 8 looks like a total"):
        read(CSV + extra, **NAMED)
    assert len(read(CSV + extra, keep_totals=True)) == 7


def test_small_counts_may_add_up_by_chance(read):
    assert list(read("n\n1\n0\n2\n0\n3\n")["n"]) == [1, 0, 2, 0, 3]


def test_row_numbers_from_r_are_left_out(read):
    with pytest.warns(cb.FitWarning, match="Column 1 .* has no name"):
        table = read('"y" "x"\n"1" 4 0.5\n"2" 6 0.7\n')
    assert table.to_dict("list") == {"y": [4, 6], "x": [0.5, 0.7]}


def test_the_sheet_is_found_by_its_columns_or_its_name(read):
    content = workbook(notes=pd.DataFrame({"about": ["nothing"]}), data=CLEAN)
    assert_clean(read(content, **NAMED))
    assert list(read(content, sheet="notes")["about"]) == ["nothing"]
    with pytest.warns(cb.FitWarning, match="Read sheet 'notes', not 'data'"):
        read(content)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CSV.replace(",12,", ",<5,"), {}, "'cases' has '<5' in row 4"),
        (CSV.replace(",12,", ",<5,"), NAMED, "'cases' has '<5' in row 4"),
        (CSV, {"numbers": "caess"}, "Did you mean 'cases'"),
        (CSV.replace("0.25", "0,25"), {}, "Row 3 has more cells"),
        ("a,b\n" + "1,2\n" * 300 + "1,2,3\n", {}, "Row 302 has more cells"),
        ("a,b\n1,2,5\n3,4,5\n", {}, "Row 2 has more cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', {}, "quote opens in row 3"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", {}, "Row 3 has fewer cells"),
        ("a,a\n1,2\n", {}, "several columns named 'a'"),
        ("1,2\n3,4\n", {}, "names the columns"),
        ("", {}, "no rows"),
        ("a,b", {}, "no rows"),
        (gzip.compress(CSV.encode(), mtime=0)[:30], {}, "damaged"),
        (b"PK\x03\x04 broken", {}, "not a workbook"),
        (b"PAR1 broken", {}, "Parquet"),
        (CSV, {"encoding": "klingon"}, "Unknown encoding"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_messages_name_the_cause(read, content, options, message):
    with pytest.raises(cb.InputError, match=message):
        read(content, **options)


def test_real_files_equal_their_plain_reading(data):
    ebay = cb.read_table(data / "ebay.dat")
    np.testing.assert_allclose(ebay, np.loadtxt(data / "ebay.dat", skiprows=1), rtol=1e-15)
    for name in ("scotland_lip.csv", "Insurance.csv", "kidney_cancer.csv"):
        table = cb.read_table(data / name).reset_index(drop=True)
        pd.testing.assert_frame_equal(table, pd.read_csv(data / name))


def test_matrix_market(tmp_path):
    (tmp_path / "m.mtx").write_text(
        "%%MatrixMarket matrix coordinate integer general\n2 3 1\n2 3 7\n"
    )
    assert cb.read_table(tmp_path / "m.mtx").toarray().tolist() == [[0, 0, 0], [0, 0, 7]]
    (tmp_path / "m.mtx").write_text("a,b\n")
    with pytest.raises(cb.InputError, match="Matrix Market"):
        cb.read_table(tmp_path / "m.mtx")


def test_a_label_inside_a_long_column_is_found_and_a_word_that_holds_one_is_not(read):
    rows = ["Sumatra,1\n", " Totana ,2\n", "Totana,3\n"] * 400
    assert set(read("unit,cases\n" + "".join(rows))["unit"]) == {"Sumatra", "Totana"}
    rows[700] = "  North SUB-TOTAL: ,5\n"
    with pytest.raises(cb.InputError, match="Row 702 looks like a total"):
        read("unit,cases\n" + "".join(rows))


def test_the_word_in_a_dropped_totals_row_does_not_make_its_column_text(read):
    with pytest.warns(cb.FitWarning, match="Row 5 is the total"):
        table = read("year,cases\n2001,3\n2002,4\n2003,6\nTotal,13\n")
    assert table["year"].tolist() == [2001, 2002, 2003]


@pytest.mark.parametrize("shift", range(4))
def test_a_padded_code_is_noticed_deep_in_a_file(read, shift):
    """The code falls on each side of the 65,536th byte, where the search changes blocks."""
    text = "id" + "x" * shift + "\n" + "11\n" * 21_843 + "07\n"
    assert read(text).iloc[-1, 0] == "07"


@pytest.mark.parametrize(
    "text",
    [
        "y\tx\nMazda RX4\t4\t0.5\n007\t6\t0.7\n",
        '"y"\t"x"\n"Mazda RX4"\t4\t0.5\n"007"\t6\t0.7\n',
        '"y" "x"\n"Mazda RX4" 4 0.5\n"007" 6 0.7\n',
        '"y";"x"\n"Mazda RX4";4;0,5\n"007";6;0,7\n',
    ],
)
@pytest.mark.parametrize("named", [[], ["y"]])
def test_row_names_from_r_label_the_rows(read, text, named):
    table = read(text, numbers=named)
    assert table.to_dict("index") == {"Mazda RX4": {"y": 4, "x": 0.5}, "007": {"y": 6, "x": 0.7}}


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("y\tx\n1\t4\t0.5\n1\t6\t0.7\n", 2),
        ("y unit\n3 New York\n4 San Diego\n", 2),
        ("y\tx\n" + "".join(f"u{row % 300}\t4\t0.5\n" for row in range(301)), 302),
    ],
    ids=["repeated", "spaces in labels", "repeated late"],
)
def test_an_extra_cell_that_is_no_row_name_is_refused(read, text, row):
    with pytest.raises(cb.InputError, match=f"Row {row} has more cells"):
        read(text, numbers="y")


@pytest.mark.parametrize(
    "content",
    [
        "coordinate integer general\n% 1,5\n1 2 2\n1 1 1e+05\n1 2 7",
        "array INTEGER general\n1 2\n1e5\n7.0",
    ],
)
def test_matrix_market_integers_with_an_exponent(tmp_path, content):
    (tmp_path / "m.mtx").write_text(f"%%MatrixMarket matrix {content}\n")
    matrix = cb.read_table(tmp_path / "m.mtx")
    assert matrix.dtype == np.int64
    assert list(matrix.sum(axis=0)) == [100_000, 7]


@pytest.mark.parametrize(
    ("field", "entry", "message"),
    [
        ("integer", "1 1 2.5", "holds 2.5"),
        ("real", "1 1 2,5", "line 3 holds ','"),
        ("real", "1 1 1D+05", "line 3 holds 'D'"),
        ("pattern", "1 1e+05", "line 3 holds 'e'"),
    ],
)
def test_a_matrix_market_entry_is_never_cut_short(tmp_path, field, entry, message):
    banner = f"%%MatrixMarket matrix coordinate {field} general"
    (tmp_path / "m.mtx").write_text(f"{banner}\n1 100000 1\n{entry}\n")
    with pytest.raises(cb.InputError, match=message):
        cb.read_table(tmp_path / "m.mtx")
