"""A workbook's merged headers and typed cells are read as a spreadsheet shows them."""

import io
from datetime import date, datetime, time, timedelta

import pytest
import xlsxwriter

from tests.binary_files import edit_sheet_xml, read_frame, serialize_ods
from tests.tables import FIT_OPTIONS, serialize_workbook

DATA_ROWS = [[1, 2, 3, 4, 0], [5, 6, 7, 8, 1]]
GROUPS = {"A1:B1": "Before", "C1:D1": "After"}
# Each case has the header rows, the merged ranges and the expected names.
HEADER_CASES = {
    "spanning target": ([[], ["a", "b", "c", "d"]], GROUPS | {"E1:E2": "y"}, "Before a,Before b,After c,After d,y"),
    "unmerged target": ([[None] * 4 + ["y"], ["a", "b", "c", "d"]], GROUPS, "Before a,Before b,After c,After d,y"),
    "repeated names": ([[], ["a", "b", "a", "b", "y"]], GROUPS, "Before a,Before b,After a,After b,y"),
    "years": ([[], [2023, 2024] * 2], GROUPS | {"E1:E2": "y"}, "Before 2023,Before 2024,After 2023,After 2024,y"),
    "grouped target": ([[], [None, "a", "b", "c", "y"]], {"A1:A2": "n", "B1:E1": "G"}, "n,G a,G b,G c,y"),
    "title above": (
        [[], [], ["a", "b", "c", "d"]],
        {"A1:E1": "Report", "A2:D2": "G", "E2:E3": "y"},
        "G a,G b,G c,G d,y",
    ),
    "three rows": (
        [[], [], ["a", "b", "a", "b"]],
        {"A1:D1": "T", "A2:B2": "L", "C2:D2": "R", "E1:E3": "y"},
        "T L a,T L b,T R a,T R b,y",
    ),
    "complete distinct names": ([[], ["a", "b", "c", "d", "y"]], GROUPS, "a,b,c,d,y"),
    "one row": ([[None, None, "c", "d", "y"]], {"A1:B1": "a"}, "a,unnamed2,c,d,y"),
}


def serialize_merged_workbook(rows, merged_ranges):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        for row_index, row in enumerate(rows):
            sheet.write_row(row_index, 0, row)
        for cell_range, label in merged_ranges.items():
            sheet.merge_range(cell_range, label)
    return buffer.getvalue()


def serialize_column(cells, number_format):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("B3", "x")
        sheet.write_column("B4", cells, workbook.add_format({"num_format": number_format}))
    return buffer.getvalue()


@pytest.mark.parametrize(("header_rows", "merged_ranges", "expected_names"), HEADER_CASES.values(), ids=HEADER_CASES)
def test_merged_header_names_every_column(header_rows, merged_ranges, expected_names):
    frame = read_frame(serialize_merged_workbook(header_rows + DATA_ROWS, merged_ranges), known_names={"y"})
    assert frame.columns == expected_names.split(",")
    assert list(map(list, frame.rows())) == DATA_ROWS


def test_model_names_select_the_names_of_a_merged_header():
    workbook = serialize_merged_workbook([[], ["a", "b"], [1, 2]], {"A1:B1": "Before"})
    assert read_frame(workbook, known_names={"before a", "before b"}).columns == ["Before a", "Before b"]
    assert read_frame(workbook, known_names={"a", "b"}).columns == ["a", "b"]


@pytest.mark.parametrize(
    ("cells", "number_format", "expected_values"),
    [
        ([0, 0.5625, "N/A", 0.25], "hh:mm", [time(0), time(13, 30), time(6)]),
        ([0.75, 1, 1.25], "h:mm AM/PM", [time(18), time(0), time(6)]),
        ([0.5625, "late"], "hh:mm", ["13:30:00", "late"]),
        ([0.5, 1.5], "[h]:mm", [timedelta(hours=12), timedelta(hours=36)]),
        ([45366], "d mmm yyyy", [date(2024, 3, 15)]),
        ([45366, 45366.5], "d mmm yyyy hh:mm", [datetime(2024, 3, 15), datetime(2024, 3, 15, 12)]),
        ([True, 2.5], "General", [1, 2.5]),
        ([892, "x", 0.1 + 0.2, True], "General", ["892", "x", "0.3", "true"]),
    ],
)
def test_cells_are_read_by_type(cells, number_format, expected_values):
    assert read_frame(serialize_column(cells, number_format), known_names={"x"})["x"].to_list() == expected_values


def test_header_is_detected_above_times_of_day():
    assert read_frame(serialize_column([0.25, 0.5], "hh:mm")).columns == ["x"]


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#BLOCKED!", "#DIV/0!", "Err:502"])
def test_error_cell_is_missing(error):
    workbook = serialize_workbook([["x", "g", "y"], [1, "a", 0], [9, 9, 1]])
    workbook = edit_sheet_xml(workbook, "><v>9</v>", f' t="e"><v>{error}</v>')
    assert read_frame(workbook).rows() == [(1, "a", 0), (None, None, 1)]


def test_ods_cells_are_read_by_type():
    time_cell = '<table:table-cell office:value-type="time" office:time-value="PT13H30M00S"/>'
    number_cell = '<table:table-cell office:value-type="float" office:value="3"/>'
    workbook = serialize_ods(f"<table:table-row>{time_cell}{number_cell}</table:table-row>")
    assert read_frame(workbook, header=False).rows() == [(time(13, 30), 3)]


def test_scored_file_has_the_whole_numbers_of_a_workbook_as_integers(server):
    model = server.train("x,y\n1,0\n2,1\n3,0\n4,1\n", **FIT_OPTIONS)
    workbook = serialize_workbook([["ticket", "x"], [892, 8], [None, -7.25]])
    response = server.post("/predict", workbook, {"accept": "text/csv"}, model=model["id"])
    assert [line.split(",")[:2] for line in response.text.splitlines()[1:]] == [["892", "8"], ["", "-7.25"]]
