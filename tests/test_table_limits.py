"""A table that exceeds a limit is rejected with that limit's error code."""

import gzip
import io
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from logitd import limits
from logitd.errors import InvalidInputError
from logitd.tables.decoder_process import DecoderLimitError, run_decoder
from tests.binary_files import (
    edit_sheet_xml,
    read_frame,
    serialize_arrow_columns,
    serialize_ods,
    serialize_statistical_file,
    serialize_xls,
    serialize_zip,
)
from tests.server import Server, assert_error_response
from tests.tables import FIT_OPTIONS, serialize_parquet, serialize_workbook

LONG_TEXT = "a" * 30_000
DIMENSION_PATTERN = r"<dimension [^>]*>"


def make_csv(rows):
    return "x,y\n" + "".join(f"{x},{y}\n" for x, y in rows)


OVERSIZED_TABLE_FACTORIES = {
    "too_many_columns": lambda: ",".join(["1"] * (limits.MAX_COLUMNS + 1)) + "\n",
    "cell_too_long": lambda: make_csv([("a" * (limits.MAX_CELL_BYTES + 1), 1), ("b", 0)]),
    "too_many_classes": lambda: make_csv((index, f"c{index // 3}") for index in range(3 * (limits.MAX_CLASSES + 1))),
    "too_many_levels": lambda: make_csv(
        (f"v{index // 2}", index % 2) for index in range(3 * limits.MAX_DISTINCT_VALUES)
    ),
    "json_too_deep": lambda: '{"x": 1, "y": 1}\n{"y": 0, "x": ' + "[" * 5000 + "]" * 5000 + "}\n",
    "unpacks_too_large": lambda: gzip.compress(b"x,y\n") + gzip.compress(b"\n" * limits.MB) * 70,
    "too_many_cells": lambda: serialize_workbook({0: ["x", "y"], 1: [1, 0], 1_000_000: [None] * 16_000 + ["outlier"]}),
}


@pytest.mark.parametrize("expected_code", OVERSIZED_TABLE_FACTORIES)
def test_train_rejects_a_table_that_exceeds_a_limit(server, expected_code):
    table = OVERSIZED_TABLE_FACTORIES[expected_code]()
    error = assert_error_response(server.post("/train", table, **FIT_OPTIONS), 413)
    assert error.startswith(f"{expected_code}:")


def test_train_pools_rare_levels_of_a_high_cardinality_column(server):
    levels = ["a", "b"] * 125 + [f"v{index}" for index in range(250, 400)]
    model = server.train(make_csv((level, index % 3 % 2) for index, level in enumerate(levels)), **FIT_OPTIONS)
    assert model["features"][0]["levels"] == ["a", "b", "(other)"]


def make_distant_cell_workbook():
    return serialize_workbook({0: ["x", "y"], 1: [1, 0], 900_000: [None] * 80 + [1]})


def make_merged_text_workbook():
    workbook = serialize_workbook({0: ["x", "y"], 1: [LONG_TEXT, 0], 2: ["a", 1], 200_000: [None, 1]})
    return edit_sheet_xml(
        workbook, "</sheetData>", '</sheetData><mergeCells><mergeCell ref="A2:A200000"/></mergeCells>'
    )


def make_repeated_cell_ods():
    cell = '<table:table-cell table:number-columns-repeated="90" office:value-type="float" office:value="1"/>'
    return serialize_ods(f'<table:table-row table:number-rows-repeated="900000">{cell}</table:table-row>')


def make_dictionary_array():
    return pa.DictionaryArray.from_arrays(np.zeros(200_000, np.int32), [LONG_TEXT])


def make_long_list_parquet():
    item_count = 80_000_000
    return serialize_arrow_columns({"x": pa.ListArray.from_arrays([0, item_count], np.zeros(item_count, np.int8))})


def make_long_label_stata():
    frame = pl.DataFrame({"x": np.ones(20_000, np.int8)})
    return serialize_statistical_file("dta", frame, variable_value_labels={"x": {1: LONG_TEXT}})


BOMB_FACTORIES = {
    "xlsx with a distant cell": make_distant_cell_workbook,
    "xlsx without a dimension": lambda: edit_sheet_xml(make_distant_cell_workbook(), DIMENSION_PATTERN, ""),
    "xlsx with a false dimension": lambda: edit_sheet_xml(
        make_distant_cell_workbook(), DIMENSION_PATTERN, '<dimension ref="A1:B2"/>'
    ),
    "xlsx with a repeated shared string": lambda: serialize_workbook([["x", "y"], *[[LONG_TEXT] * 2] * 30_000]),
    "xlsx with merged text": make_merged_text_workbook,
    "xls with a distant cell": lambda: serialize_xls({0: ["x", "y"], 1: [1, 0], 65_535: [None] * 255 + [1]}),
    "ods with a repeated cell": make_repeated_cell_ods,
    "parquet dictionary": lambda: serialize_arrow_columns({"x": make_dictionary_array()}),
    "parquet dictionary of plain strings": lambda: serialize_arrow_columns(
        {"x": make_dictionary_array()}, store_schema=False
    ),
    "parquet dictionary in a list": lambda: serialize_arrow_columns(
        {"x": pa.ListArray.from_arrays([0, 200_000], make_dictionary_array())}
    ),
    "parquet dictionary from polars": lambda: serialize_parquet(
        pl.select(x=pl.repeat(LONG_TEXT, 200_000, dtype=pl.Categorical))
    ),
    "parquet list": make_long_list_parquet,
    "stata value label": make_long_label_stata,
    "zip": lambda: serialize_zip({"t.csv": b"1" * 100 * limits.MB}),
    "zip of gzip": lambda: serialize_zip({"t.csv.gz": gzip.compress(b"1,0\n" * limits.MB) * 2000}),
}


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    """A server whose processes fail at 1 GB of memory or 60 seconds of CPU time."""
    if sys.platform != "linux":
        pytest.skip("prlimit requires Linux")
    # Thread stacks count toward the memory limit.
    thread_limits = {"OPENBLAS_NUM_THREADS": 1, "POLARS_MAX_THREADS": 2, "MALLOC_ARENA_MAX": 2}
    command_prefix = ["prlimit", f"--data={1024 * limits.MB}", "--cpu=60"]
    with Server(tmp_path_factory.mktemp("limited"), prefix=command_prefix, **thread_limits) as server:
        yield server


@pytest.mark.parametrize("make_file", BOMB_FACTORIES.values(), ids=BOMB_FACTORIES)
def test_small_file_that_decodes_to_a_large_table_is_rejected_at_bounded_cost(limited_server, make_file):
    content = make_file()
    assert len(content) < limits.MB
    error = assert_error_response(limited_server.post("/train", content, **FIT_OPTIONS), 413)
    assert error.startswith(("too_many_cells:", "unpacks_too_large:"))


def test_decoder_is_killed_at_its_cpu_limit(monkeypatch):
    monkeypatch.setattr(limits, "DECODER_BASE_SECONDS", 1)
    with pytest.raises(DecoderLimitError, match="1 seconds"):
        list(run_decoder(0, sum, range(10**15)))


def test_cells_that_are_only_formatted_do_not_count_toward_a_limit():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2])
        bold_format = workbook.add_format({"bold": True})
        sheet.write_blank("XFD2", None, bold_format)
        sheet.write_blank("XFD1000000", None, bold_format)
    assert read_frame(file.getvalue()).rows() == [(1,), (2,)]


@pytest.mark.parametrize("reference", ["B", "B2x"])
def test_read_rejects_a_sheet_with_an_invalid_cell_reference(reference):
    workbook = edit_sheet_xml(serialize_workbook([["x", "y"], [1, 0]]), 'r="B2"', f'r="{reference}"')
    with pytest.raises(InvalidInputError) as error_info:
        read_frame(workbook)
    assert error_info.value.code == "not_a_table"
