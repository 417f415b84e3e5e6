"""The value labels, missing values and dates of Stata, SPSS and SAS files."""

import io
import sys
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from logitd.errors import InvalidInputError
from tests.binary_files import read_frame, serialize_statistical_file
from tests.tables import FIT_OPTIONS, get_coefficients

CODES = pl.DataFrame(
    {"age": [20, 30, 90, 40, 50, 60] * 2, "sex": [1, 2] * 6, "y": [0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0, 1]}
)
VALUE_LABELS = {"age": {90: "90 or older"}, "sex": {1: "male", 2: "female"}, "y": {0: "survived", 1: "died"}}
LABELS = CODES.with_columns(pl.col(name).replace_strict(VALUE_LABELS[name]) for name in ("sex", "y"))


def serialize_labeled_file(frame, writer_suffix="dta", value_labels=VALUE_LABELS):
    return serialize_statistical_file(writer_suffix, frame, variable_value_labels=value_labels)


@pytest.mark.parametrize("writer_suffix", ["dta", "sav"])
def test_labeled_file_trains_like_a_csv_of_its_labels_with_code_1_positive(server, writer_suffix):
    model = server.train(serialize_labeled_file(CODES, writer_suffix), **FIT_OPTIONS)
    expected_model = server.train(LABELS, positive="died", **FIT_OPTIONS)
    assert model["positive"] == "died"
    assert get_coefficients(model) == pytest.approx(get_coefficients(expected_model))


@pytest.mark.parametrize("training_table", [CODES, LABELS], ids=["codes", "labels"])
def test_scoring_reads_each_variable_as_the_model_has_it(server, training_table):
    model = server.train(training_table, **FIT_OPTIONS)
    only_labeled_age = serialize_labeled_file(CODES[2])
    assert server.predict(model, only_labeled_age) == server.predict(model, training_table[2])

    with_unlabeled_sex = serialize_labeled_file(CODES[:2].with_columns(sex=pl.Series([1, 3])))
    assert server.predict(model, with_unlabeled_sex)[0] == server.predict(model, training_table[:2])[0]


def test_numeric_option_selects_the_codes(server):
    model = server.train(serialize_labeled_file(CODES), numeric="sex", **FIT_OPTIONS)
    assert [feature["type"] for feature in model["features"]] == ["numeric", "numeric"]


def test_codes_with_the_same_label_stay_distinct():
    content = serialize_labeled_file(pl.DataFrame({"g": [1, 2, 3]}), value_labels={"g": {1: "a", 2: "b", 3: "b"}})
    assert read_frame(content)["g"].to_list() == ["a", "b (2)", "b (3)"]


def test_user_defined_missing_values_are_missing():
    frame = pl.DataFrame({"x": [1, 98, 99, -1, 2]})
    missing_ranges = {"x": [{"lo": 98, "hi": 99}, -1]}
    spss_file = serialize_statistical_file("sav", frame, missing_ranges=missing_ranges, compress=True)
    assert read_frame(spss_file)["x"].to_list() == [1, None, None, None, 2]
    stata_file = serialize_statistical_file("dta", pd.DataFrame({"x": [1, "a", 2]}), missing_user_values={"x": ["a"]})
    assert read_frame(stata_file)["x"].to_list() == [1, None, 2]


@pytest.mark.parametrize("writer_suffix", ["dta", "sav", "por", "sas7bdat", "xport"])
def test_dates_and_times_are_read_by_type(writer_suffix):
    rows = [(date(1955, 3, 15), datetime(2024, 3, 15, 13, 30, 5), time(13, 30)), (None, None, None)]
    frame = pl.DataFrame(rows, schema=["D", "DT", "T"], orient="row")
    assert read_frame(serialize_statistical_file(writer_suffix, frame)).rows() == rows


@pytest.mark.parametrize(
    ("writer_suffix", "display_format", "number", "expected_value"),
    [
        ("dta", "%tdDD/NN/CCYY", 366, date(1961, 1, 1)),
        ("dta", "%tcCCYY.NN.DD_HH:MM", 86_400_000, datetime(1960, 1, 2)),
        ("dta", "%ty", 2024, 2024),
        ("sav", "TIME8", 90_000, timedelta(hours=25)),
        ("sas7bdat", "MONYY7.", 31, date(1960, 2, 1)),
        ("sas7bdat", "DOLLAR8.", 31, 31),
    ],
)
def test_display_format_determines_the_type(writer_suffix, display_format, number, expected_value):
    frame = pl.DataFrame({"x": [float(number)]})
    content = serialize_statistical_file(writer_suffix, frame, variable_format={"x": display_format})
    assert read_frame(content).item() == expected_value


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_file_from_pandas_is_read(version):
    frame = pd.DataFrame({"g": pd.Categorical(["é", "b"]), "x": np.float32([0.1, np.nan]), "n": [1, 2]})
    frame["day"] = pd.to_datetime(["2024-03-15", None])
    file = io.BytesIO()
    frame.to_stata(file, version=version, write_index=False, convert_dates={"day": "td"})
    expected_rows = [("é", np.float32(0.1), 1, date(2024, 3, 15)), ("b", None, 2, None)]
    assert read_frame(file.getvalue()).rows() == expected_rows


@pytest.mark.parametrize("writer_suffix", ["dta", "sav", "sas7bdat", "xport"])
@pytest.mark.parametrize("row_count", [0, 4001, 4500])
def test_batches_contain_each_row_once(writer_suffix, row_count):
    frame = pl.DataFrame({f"x{index}": np.arange(row_count, dtype=float) for index in range(500)})
    actual = read_frame(serialize_statistical_file(writer_suffix, frame))
    assert actual["x499"].to_list() == list(range(row_count))


def test_file_without_the_extra_is_rejected(monkeypatch):
    content = serialize_labeled_file(CODES)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InvalidInputError, match=r"missing_extra.*Stata requires the readstat extra"):
        read_frame(content)
