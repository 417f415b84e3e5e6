"""Parquet files from pandas and Arrow: stored indexes, UTC offsets and extension types."""

import io
import json
import uuid
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logitd.tables.parquet_footer import read_footer
from tests.binary_files import read_frame, serialize_arrow_columns
from tests.server import assert_error_response
from tests.tables import FIT_OPTIONS

FRAME = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [0, 1, 0, 0, 1, 1]})
INDEXES = {
    "repeated integers": [0, 1, 2] * 2,
    "text": list("ababab"),
    "dates": pd.to_datetime(["2024-01-01", "2024-02-01"] * 3),
    "two levels": pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]]),
}
PERIODS = pa.array(pd.period_range("2024-01", periods=6, freq="M"))
OFFSET_TIMESTAMPS = pa.array(range(6), pa.timestamp("ms", "-03:30"))
UNUSUAL_ARRAYS = {
    "period": PERIODS,
    "interval": pa.array(pd.interval_range(0, 6)),
    "interval of dates": pa.array(pd.interval_range(pd.Timestamp("2024-01-01T00:00+05:30"), periods=6)),
    "uuid": pa.array([bytes([index % 2]) * 16 for index in range(6)], pa.uuid()),
    "json": pa.array(["{}", "[]"] * 3, pa.json_()),
    "bool8": pa.array([0, 1] * 3, pa.bool8()),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((6, 2, 2))),
    "half float": pa.array(np.arange(6, dtype=np.float16)),
    "map": pa.array([[("a", 1)]] * 6, pa.map_(pa.string(), pa.int8())),
    "offset": OFFSET_TIMESTAMPS,
    "list of offsets": pa.ListArray.from_arrays(range(7), OFFSET_TIMESTAMPS),
    "map of offsets": pa.MapArray.from_arrays(range(7), list("abcdef"), OFFSET_TIMESTAMPS),
    "struct of extensions": pa.StructArray.from_arrays([PERIODS, OFFSET_TIMESTAMPS], ["a", "b"]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_unnamed_index_is_omitted(index):
    assert read_frame(FRAME.set_axis(index).to_parquet()).columns == ["x", "y"]


def test_named_index_and_a_column_named_index_are_kept():
    assert read_frame(FRAME.set_index("y").to_parquet()).columns == ["x", "y"]
    assert read_frame(FRAME.reset_index().to_parquet()).columns == ["index", "x", "y"]


def test_index_in_the_layout_of_fastparquet_is_omitted():
    table = pa.table({"x": [1], "index": [7]}, metadata={"pandas": json.dumps({"index_columns": ["index"]})})
    assert read_frame(serialize_arrow_columns(table)).columns == ["x"]


def test_index_is_kept_in_a_scored_file_and_where_features_names_it(server):
    content = FRAME.set_axis(INDEXES["text"]).to_parquet()
    model = server.train(content, features="x,__index_level_0__", **FIT_OPTIONS)
    assert len(model["features"]) == 2
    model = server.train(content, **FIT_OPTIONS)
    response = server.post("/predict", content, {"accept": "text/csv"}, model=model["id"])
    assert response.text.startswith("x,y,__index_level_0__,")


@pytest.mark.parametrize("offset", ["+05:30", "-03:30", "+02:00", "+12:45"])
def test_timestamp_with_a_fixed_offset_keeps_its_instant(offset):
    text = f"2024-03-01T10:00{offset}"
    frame = read_frame(pd.DataFrame({"t": pd.to_datetime([text])}).to_parquet())
    assert frame["t"].item().astimezone(UTC) == datetime.fromisoformat(text)


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "15min", "s"])
def test_period_is_read_as_its_start(frequency):
    periods = pd.PeriodIndex(["1965-05-17 10:30", "2024-11-03 23:45", None], freq=frequency)
    actual = read_frame(pd.DataFrame({"p": periods}).to_parquet())["p"].cast(pl.Datetime)
    assert actual.to_list() == [*periods[:2].start_time, None]


def test_intervals_and_uuids_are_read_as_text():
    intervals = pd.interval_range(0, 10, freq=5, closed="left")
    uuids = [uuid.UUID(int=2**127 + index) for index in range(2)]
    columns = {"i": pa.array(intervals), "u": pa.array([value.bytes for value in uuids], pa.uuid())}
    frame = read_frame(serialize_arrow_columns(columns))
    assert frame.to_dict(as_series=False) == {"i": list(map(str, intervals)), "u": list(map(str, uuids))}


@pytest.mark.parametrize("array", UNUSUAL_ARRAYS.values(), ids=UNUSUAL_ARRAYS)
def test_column_of_any_type_trains_and_passes_through_scoring(server, array):
    content = serialize_arrow_columns({"x": FRAME["x"], "y": FRAME["y"], "^other$": array})
    model = server.train(content, **FIT_OPTIONS)
    for media_type, read_file in [("text/csv", pl.read_csv), ("application/vnd.apache.parquet", pl.read_parquet)]:
        response = server.post("/predict", content, {"accept": media_type}, model=model["id"])
        assert response.status_code == 200, response.text
        assert read_file(response.content).to_series(2).alias("").count() == len(FRAME)


def test_decimal_of_over_38_digits_is_rejected_by_name(server):
    content = serialize_arrow_columns({"amount": pa.array([1], pa.decimal256(50, 2))})
    assert "'amount'" in assert_error_response(server.post("/train", content, **FIT_OPTIONS))


def test_footer_sizes_match_pyarrow():
    columns = {f"n{index}": np.arange(50.0) for index in range(20)} | {"list": [[1, 2, 3]] * 50, "s": ["a" * 999] * 50}
    file = io.BytesIO(serialize_arrow_columns(columns, row_group_size=20))
    metadata = pq.read_metadata(file)
    chunks = [metadata.row_group(group).column(column) for group in range(3) for column in range(len(columns))]
    footer = read_footer(file)
    assert footer.value_count == sum(chunk.num_values for chunk in chunks)
    assert footer.text_bytes == 50 * 999
