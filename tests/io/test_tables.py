import csv
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError
from bagwise.io import limits
from bagwise.io.tables.numbers import decimal_mark, to_numbers
from bagwise.io.tables.table import find_column, read_table
from bagwise.io.tables.writing import guard, unguard, write_csv

ROWS = [["scan", "label", "note"], ["007", "1", "a, b; c"], ["12E3", "0", ""], ["NA", "1", "1.10"]]
TITLES = [[], [["Head CT"]], [["Head CT", "March"], []], [[], ["Export"], ["by", "ward", "3"], []]]


@given(
    separator=st.sampled_from(",;\t|"),
    title=st.sampled_from(TITLES),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    padding=st.sampled_from([[], ["", ""]]),
    empty=st.sampled_from([[], [[]], [["", "", ""]], [ROWS[0]]]),
)
def test_a_table_is_the_same_however_it_was_saved(
    tmp_path_factory, separator, title, ending, encoding, padding, empty
):
    rows = [*title, *ROWS[:2], *empty, *ROWS[2:], *empty]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(
        r + padding for r in rows
    )
    path = tmp_path_factory.mktemp("sheet") / "sheet.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    table = read_table(path, expect=["scan"])
    assert [list(table.columns), *table.to_numpy().tolist()] == ROWS
    assert table.index[0] == len(title) + 2


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("cp1252", word) for word in ("ä", "não", "Sørensen", "geprüft – 5 °C", "€")),
        *(("utf-8", word) for word in ("ä", "✓", "−1", "脑", "👩‍🔬")),
        *((encoding, "Müller") for encoding in ("utf-16", "utf-32", "utf-8-sig")),
    ],
)
def test_excels_text_formats_are_decoded(tmp_path, encoding, word, rows):
    text = "scan\tlabel\r\n" + "a\t0\r\n" * (rows - 1) + f"{word}\t1\r\n"
    (tmp_path / "sheet.txt").write_bytes(text.encode(encoding))
    assert read_table(tmp_path / "sheet.txt").iloc[-1].to_dict() == {"scan": word, "label": "1"}


def test_formatting_that_stretches_the_used_range_changes_nothing(tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active["AMJ1048576"].number_format = "0.00"
    book.save(tmp_path / "sheet.xlsx")
    assert book.active.dimensions == "A1:AMJ1048576"
    assert read_table(tmp_path / "sheet.xlsx").to_numpy().tolist() == ROWS[1:]


@pytest.mark.parametrize(
    ("header", "headings"),
    [
        ("scan,size,,age\n,left,right,", ["scan", "size > left", "size > right", "age"]),
        ("scan,size,size,age\nscan,left,right,age", ["scan", "size > left", "size > right", "age"]),
        (",before,after,\nscan,size,size,age", ["scan", "before > size", "after > size", "age"]),
        ("Details,Values,,\nscan,left,right,age", ["scan", "left", "right", "age"]),
        ("scan,left,right,age\n,mm,mm,years", ["scan", "left", "right", "age"]),
    ],
)
def test_a_header_of_two_rows(tmp_path, header, headings):
    (tmp_path / "sheet.csv").write_text(f"Title,,,\n{header}\na,1,2,3\nb,4,5,6\n")
    table = read_table(tmp_path / "sheet.csv", expect=["scan"])
    assert (list(table.columns), table["scan"].tolist()) == (headings, ["a", "b"])


def test_an_opendocument_sheet_is_read_unless_cells_are_merged_down(tmp_path):
    def read(attribute):
        cell = (
            '<table:table-cell office:value-type="string"{}><text:p>{}</text:p></table:table-cell>'
        )
        rows = [cell.format("", a) + cell.format(attribute, b) for a, b in (("id", "y"), "a1")]
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        with zipfile.ZipFile(tmp_path / "sheet.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr("content.xml", f'<table:table table:name="a">{body}</table:table>')
        return read_table(tmp_path / "sheet.ods")

    assert read("").to_dict("list") == {"id": ["a"], "y": ["1"]}
    with pytest.raises(BagwiseError, match="merged over several rows"):
        read(' table:number-rows-spanned="2"')


def test_a_first_row_with_blanks_is_no_header(tmp_path):
    (tmp_path / "sheet.csv").write_text(
        "scan;label;;age\na;yes;seen twice;\nb;no;;7\nc;no;;8\nd;no;;9"
    )
    assert read_table(tmp_path / "sheet.csv", expect=["scan"])["scan"].tolist() == list("abcd")


@given(
    values=st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    marks=st.sampled_from([",.", ".,", "\u202f,", " .", "'."]),
)
def test_thousands_are_read_once_the_table_shows_its_decimal_mark(values, marks):
    def column(cells):
        return pd.Series([c.translate(str.maketrans(",.", marks)) for c in cells], dtype=str)

    whole, halves = column(f"{v:,}" for v in values), column(f"{v + 0.5:,}" for v in values)
    decimal = decimal_mark([whole, halves])
    assert to_numbers(whole, path="t.csv", decimal=decimal).tolist() == values
    assert to_numbers(halves, path="t.csv").tolist() == [value + 0.5 for value in values]


def test_a_workbook_gives_its_table_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    book.active.append(["Labels are on the next sheet"])
    sheet = book.create_sheet("labels")
    for row in ([], [None, "Title"], [None, " Scan ", "Label"], [None, 49, True], [None, "007", 0]):
        sheet.append(row)
    book.save(tmp_path / "sheet.xlsx")
    table = read_table(tmp_path / "sheet.xlsx")
    assert table.to_dict("index") == {
        4: {"Scan": "49", "Label": "True"},
        5: {"Scan": "007", "Label": "0"},
    }
    assert find_column(table, "id", "SCAN") == "Scan"
    book.copy_worksheet(sheet)
    book.save(tmp_path / "sheet.xlsx")
    with pytest.raises(BagwiseError, match="several worksheets"):
        read_table(tmp_path / "sheet.xlsx")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no table"),
        (b"scan,label\n", "holds no table"),
        (b'scan,label\n"a,1\nb,0\n', "quotation mark"),
        (b"scan,label\na,1\nb,c,0\nd,1\n", "row 3: there are more cells than headings"),
        (b"PK\x03\x04 half a workbook", "as a workbook"),
    ],
)
def test_what_is_no_table_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "sheet.csv").write_bytes(content)
    with pytest.raises(BagwiseError, match=cause):
        read_table(tmp_path / "sheet.csv")


def test_sheets_past_a_limit_are_refused(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "far apart"
    book.save(tmp_path / "sparse.xlsx")
    with pytest.raises(BagwiseError, match="17,179,869,184 cells"):
        read_table(tmp_path / "sparse.xlsx")
    monkeypatch.setattr(limits, "SHEET_ROWS", 10)
    (tmp_path / "long.csv").write_text("a,b\n" * 11)
    with pytest.raises(BagwiseError, match="11 rows"):
        read_table(tmp_path / "long.csv")


def test_a_heading_given_twice_is_ambiguous(tmp_path):
    (tmp_path / "sheet.csv").write_text("scan,label,label\na,1,0\n")
    with pytest.raises(BagwiseError, match="two columns named 'label'"):
        find_column(read_table(tmp_path / "sheet.csv"), "label")


def test_numbers_take_either_decimal_mark_unless_it_is_ambiguous():
    def numbers(*cells):
        column = pd.Series(cells, index=range(2, 2 + len(cells)), name="x", dtype=str)
        return to_numbers(column, path="t.csv", allow_blank=True)

    np.testing.assert_array_equal(numbers("0,5", "1,250", "", "−2e1"), [0.5, 1.25, np.nan, -20])
    for cells in (["7", "1,250"], ["0.5", "1,25"], ["1", "one"], ["1", "inf"]):
        with pytest.raises(BagwiseError, match="row 3"):
            numbers(*cells)


@given(st.text("'=+-@1a \t", max_size=5))
def test_guarding_can_be_undone(text):
    assert unguard(guard(text)) == text


def test_written_text_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "out.csv", ["=a", "b"], [["=1+1", -0.5], ["@x", np.nan], ["-3", None]])
    assert (tmp_path / "out.csv").read_text() == "'=a,b\n'=1+1,-0.5\n'@x,\n-3,\n"
