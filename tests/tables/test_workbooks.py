"""A workbook is read as a person sees it."""

import pytest
import xlsxwriter

import countbayes as cb


@pytest.fixture
def read(tmp_path):
    def read(rows, merged=(), hidden=None, **options):
        path = tmp_path / "book.xlsx"
        with xlsxwriter.Workbook(path) as book:
            if hidden:
                old = book.add_worksheet("old")
                old.write_column("A1", hidden)
                old.hide()
            sheet = book.add_worksheet("new")
            sheet.activate()
            for cells in merged:
                sheet.merge_range(cells, "")
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if str(cell).startswith("#"):
                        sheet.write_formula(row, column, "=1/0", None, cell)
                    elif cell is not None:
                        sheet.write(row, column, cell)
        return cb.read_table(path, **options).to_dict("list")

    return read


def test_merged_cells_all_hold_the_value(read):
    rows = [["region", "men", "women"], ["north", 1, 2], [None, 3, 4], ["south", 0]]
    assert read(rows, ["A2:A3", "B4:C4"]) == {
        "region": ["north", "north", "south"],
        "men": [1, 3, 0],
        "women": [2, 4, 0],
    }


def test_a_merged_title_or_note_is_not_data(read):
    rows = [["Cases in 2024"], [], ["region", "cases"], ["north", 1], ["south", 2], ["A survey"]]
    with pytest.warns(cb.FitWarning, match="Row 6 holds only the text 'A survey'"):
        found = read(rows, ["A1:B2", "A6:B7"])
    assert found == {"region": ["north", "south"], "cases": [1, 2]}


def test_a_name_merged_over_two_header_rows(read):
    rows = [["region", "2024"], [None, "men", "women"], ["north", 1, 2], ["south", 3, 4]]
    found = read(rows, ["A1:A2", "B1:C1"], text="region", numbers=["men", "women"])
    assert found == {"region": ["north", "south"], "men": [1, 3], "women": [2, 4]}


def test_cells_merged_for_their_size_repeat_no_row_or_column(read):
    rows = [["region", None, "cases"], ["north", None, 1], [], ["south", None, 2]]
    found = read(rows, ["A1:B1", "A2:B3", "C2:C3", "A4:B4"])
    assert found == {"region": ["north", "south"], "cases": [1, 2]}


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#VALUE!"])
@pytest.mark.parametrize("rest", [1.5, "north"])
def test_a_failed_formula_is_named(read, error, rest):
    rows = [["cases", "x"], [1, rest], [2, error], [4, error]]
    with pytest.raises(cb.InputError, match=f"'x' has '{error}' in row 3 .* formula failed"):
        read(rows)
    assert read(rows, text="x")["x"] == [str(rest), error, error]


def test_not_available_is_a_missing_value(read):
    assert str(read([["cases", "x"], [1, 1.5], [2, "#N/A"]])["x"]) == "[1.5, nan]"


def test_numbers_typed_as_text_share_one_decimal_mark(read):
    rows = [["cases", "years", "dose"], ["1.500", "1,5", 0.125], [7, "2,5", None], [2, 1.125, 2.5]]
    expected = {"cases": [1500, 7, 2], "years": [1.5, 2.5, 1.125], "dose": [0.125, 0.125, 2.5]}
    assert read(rows, ["C2:C3"]) == expected
    assert read(rows, ["C2:C3"], decimal=",") == expected


def test_a_hidden_sheet_is_read_only_by_name(read):
    rows = [["cases"], [1], [2]]
    assert read(rows, hidden=["cases", 8, 9], numbers="cases") == {"cases": [1, 2]}
    assert read(rows, hidden=["cases", 8, 9], sheet="old") == {"cases": [8, 9]}
