"""JSON Lines give the same table or error whether polars parses a chunk or orjson parses each line."""

import io
import json
import random
from unittest.mock import patch

import pytest

from logitd.errors import LogitdError
from logitd.options import ReadOptions
from logitd.tables import json_lines
from logitd.tables.header import HeaderHints
from logitd.tables.read import read_batches

ROW_COUNT = 300
UNSAMPLED_INDEX = 101
REGULAR_VALUES = {"count": "1", "dose": "0.5", "city": '"a"', "flag": "true"}
VALUES = [
    *("null", "true", "0", "-0", "-0.0", "1.0", "1.234", "1e2", "1E-400", "1e999", "01", "1.", "+1", "NaN", "tru"),
    *("9007199254740993", "9223372036854775808", "-9223372036854775809", "1" * 30, "0.1234567890123456789012345"),
    *("[]", "[1]", '["a"]', '["a", "b"]', "{}", '{"a": 1}', '{"dose": null}', '""', '"1"', '"true"', '"[a"', '"a:b"'),
    *(r'"\u003a"', r'"\""', r'"\\"', r'"\u0000"', r'"\ud83d\ude00"', r'"\ud83d"', r'"\ude00"', r'"\ud83d\u0041"'),
    *(r'"\x"', '"\t"', '"é"', '"a', "'a'"),
]
LINES = [
    *("", " ", "null", "1", '"a"', "[]", "[1, 2]", "{}", "{", '{"count": 1},', '{"count": 1} x', '{"count": 1,}'),
    *(
        '{"count": 1}{"count": 2}',
        '{"count": 1} 2',
        '[{"count": 1}]',
        '{"count":\n1}',
        '{"count":\r1}',
        ' {"count": 1} ',
    ),
    *('{"count": 1}\r{"count": 2}', '{"count": 1, "count": 2}', '{"Count": 1}', '{"other": null}', '{"count" : null}'),
    *('{"other": 1, "city": 1}', r'{"other": 1, "city": "\u003a"}', r'{"\u0063ount": 1}', '{"dose": 1, "count": 2}'),
]


def format_object(values):
    return "{" + ", ".join(f'"{key}": {value}' for key, value in values.items()) + "}"


def describe_result(content):
    try:
        (table,) = read_batches(io.BytesIO(content.encode()), ReadOptions(), HeaderHints())
    except LogitdError as error:
        return error.code, error.detail
    first_rows = {frozenset(keys): index for keys, index in reversed(table.first_row_by_keys.items())}
    return table.frame.schema, repr(table.frame.rows()), first_rows, table.float_texts


def assert_same_result_from_both_parsers(content):
    with patch.object(json_lines, "MIN_POLARS_LINES", float("inf")):
        expected = describe_result(content)
    assert describe_result(content) == expected


def insert_into_regular_lines(line):
    lines = [format_object(REGULAR_VALUES)] * ROW_COUNT
    lines[UNSAMPLED_INDEX] = line
    return "\n".join(lines)


@pytest.mark.parametrize("value", VALUES)
def test_one_irregular_value(value):
    for key in REGULAR_VALUES:
        assert_same_result_from_both_parsers(insert_into_regular_lines(format_object(REGULAR_VALUES | {key: value})))


@pytest.mark.parametrize("line", LINES)
def test_one_irregular_line(line):
    assert_same_result_from_both_parsers(insert_into_regular_lines(line))


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_polars_parses_objects_with_nulls_absent_keys_and_escapes(line_ending, separators):
    generator = random.Random(0)
    content = ""
    for _ in range(ROW_COUNT):
        row = {
            "^a.*$": generator.choice([1, -7, None]),
            " größe:cm": generator.choice([generator.gauss() * 10 ** generator.randint(-20, 20), 2, None]),
            "note": generator.choice(['say "a"', "12:30", "😀", "", None]),
            "flag": generator.choice([True, False, None]),
            "empty": None,
        }
        row = {key: value for key, value in row.items() if generator.random() < 0.9}
        content += json.dumps(row, separators=separators) + line_ending
    assert_same_result_from_both_parsers(content)
    with patch.object(json_lines, "_parse_lines", side_effect=AssertionError("orjson parsed the chunk")):
        describe_result(content)


def test_an_error_has_the_line_number_in_the_file(monkeypatch):
    monkeypatch.setattr(json_lines, "CHUNK_BYTES", 20_000)
    content = (format_object(REGULAR_VALUES) + "\n") * 5000 + "{\n"
    with pytest.raises(LogitdError, match="line 5001"):
        list(read_batches(io.BytesIO(content.encode()), ReadOptions(), HeaderHints()))
