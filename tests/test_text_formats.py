"""pandas' JSON orientations and ARFF give the same table as CSV, and objects with distinct keys stay bounded."""

import io
import json
import subprocess
import sys

import pytest
from pytest import approx
from scipy.io import arff

from logitd.errors import LogitdError
from logitd.options import ReadOptions
from logitd.tables import json_lines
from logitd.tables.csv_rows import override_field_size_limit
from logitd.tables.header import HeaderHints
from logitd.tables.read import read_batches
from tests.server import assert_error_response, assert_json_response
from tests.tables import get_coefficients

NAMES = ["dose", "source", "y"]  # source is also the name of an option
ROWS = [[index % 7 + 0.5, "ab"[index % 2], int(index % 3 == 0)] for index in range(24)]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
MAX_PEAK_BYTES = 500 << 20


def build_orientations(index):
    """Return the documents that pandas writes for ROWS with `index`."""
    columns = {name: [record[name] for record in RECORDS] for name in NAMES}
    return {
        "columns": {name: dict(zip(index, column, strict=True)) for name, column in columns.items()},
        "index": dict(zip(index, RECORDS, strict=True)),
        "split": {"columns": NAMES, "index": index, "data": ROWS},
        "list": columns,
        "table": {
            "schema": {"fields": [{"name": name} for name in ["serial", *NAMES]], "primaryKey": ["serial"]},
            "data": [{"serial": label} | record for label, record in zip(index, RECORDS, strict=True)],
        },
    }


ORIENTATIONS = build_orientations([index * 3 for index in range(len(ROWS))])


def read_frame(text, hints=None):
    [table] = read_batches(io.BytesIO(text.encode()), ReadOptions(), hints or HeaderHints())
    return table.frame


@pytest.fixture(scope="module")
def records_model(server):
    return server.train(RECORDS, target="y")


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_orientation_trains_and_scores_as_a_body_a_file_or_rows(server, records_model, orientation):
    document = ORIENTATIONS[orientation]
    expected_probabilities = [row["probability"] for row in server.predict(records_model, RECORDS)]

    def send_in_every_way(path, **options):
        yield server.http.post(path, json=document, params=options)
        yield server.http.post(path, content=json.dumps(document), params=options)
        yield server.http.post(path, files={"file": json.dumps(document, indent=1).encode()}, data=options)
        yield server.http.post(path, json={"rows": document} | options)

    for response in send_in_every_way("/train", target="y"):
        assert get_coefficients(assert_json_response(response, 201)) == approx(get_coefficients(records_model))
    for response in send_in_every_way("/predict", model=records_model["id"]):
        predictions = assert_json_response(response)["predictions"]
        assert [row["probability"] for row in predictions] == approx(expected_probabilities)


def test_split_body_may_contain_options(server, records_model):
    model = assert_json_response(server.http.post("/train", json=ORIENTATIONS["split"] | {"target": "y"}), 201)
    assert get_coefficients(model) == approx(get_coefficients(records_model))


@pytest.mark.parametrize("orientation", ["columns", "index"])
def test_text_index_is_identified_by_the_target_and_is_otherwise_ambiguous(orientation):
    text = json.dumps(build_orientations([f"patient {index}" for index in range(len(ROWS))])[orientation])
    assert read_frame(text, HeaderHints(frozenset({"y"}))).to_dicts() == RECORDS
    with pytest.raises(LogitdError, match='orient="records"'):
        read_frame(text)
    assert read_frame(json.dumps(ORIENTATIONS[orientation])).to_dicts() == RECORDS


@pytest.mark.parametrize("first_line", ["```json", "// exported today"])
def test_json_after_a_fence_or_a_comment_is_rejected_with_that_line(first_line):
    with pytest.raises(LogitdError, match="JSON on line 1"):
        read_frame(f"{first_line}\n{json.dumps(RECORDS, indent=1)}")


def test_lists_of_different_lengths_are_rejected(server):
    response = server.http.post("/train?target=y", json={"x": [1, 2, 3], "y": [0, 1]})
    assert "'y' has 2 values" in assert_error_response(response)


ARFF_HEADER = """% A comment
@RELATION trial

@attribute 'dose mg' REAL
@attribute site {'St Mary',north}
@attribute y {0,1}
@data
"""


def test_arff_agrees_with_scipy():
    text = ARFF_HEADER + "1.234,'St Mary',0\n% another comment\n?,north,1\n\n3,north,0\n"
    with override_field_size_limit:  # SciPy changes that process-wide limit, and this restores it
        expected, _ = arff.loadarff(io.StringIO(text))
    frame = read_frame(text)
    assert frame.columns == list(expected.dtype.names)
    assert frame["dose mg"].to_numpy() == approx(expected["dose mg"], nan_ok=True)
    assert frame["site"].to_list() == [level.decode() for level in expected["site"]]


@pytest.mark.parametrize(
    ("line", "expected_row"),
    [
        ("{0 2.5, 2 1}", (2.5, "St Mary", "1")),
        ("{1 'a, b'}", (0, "a, b", "0")),
        ("{}", (0, "St Mary", "0")),
        ("1 , 'it\\'s' , ?", (1, "it's", None)),
        ('1,"50% ?",1 % comment, with a comma', (1, "50% ?", "1")),
        ("1,'?',1,", (1, "?", "1")),
        ("1\tnorth\t1", (1, "north", "1")),
    ],
)
def test_arff_row_syntax(line, expected_row):
    assert read_frame(ARFF_HEADER + line).rows() == [expected_row]


@pytest.mark.parametrize("line", ["1,north", "1,north,0,{5}", "{3 1}", "{-1 1}", "{x}"])
def test_invalid_arff_row_is_rejected_with_its_line_number(line):
    with pytest.raises(LogitdError, match="line 8"):
        read_frame(ARFF_HEADER + line)


def test_arff_trains_the_same_model_as_json(server, records_model):
    header = "@relation r\n@attribute dose numeric\n@attribute source {a,b}\n@attribute y {0,1}\n@data\n"
    model = server.train(header + "".join(",".join(map(str, row)) + "\n" for row in ROWS), target="y")
    assert get_coefficients(model) == approx(get_coefficients(records_model))


def serialize_distinct_keys(layout, row_count):
    rows = [{f"k{index}": 1, "y": index % 2} for index in range(row_count)]
    if layout == "lines":
        return "".join(json.dumps(row) + "\n" for row in rows)
    if layout == "columns":
        return json.dumps({f"k{index}": {index: 1} for index in range(row_count)})
    if layout == "arff":
        return (
            "@relation r\n"
            + "".join(f"@attribute k{index} real\n" for index in range(row_count))
            + "@data\n"
            + "{}\n" * row_count
        )
    return json.dumps(rows)


@pytest.mark.parametrize("layout", ["records", "lines", "columns", "arff"])
def test_a_key_for_each_row_is_rejected_in_bounded_memory(layout):
    script = f"""
import io, os, resource, sys, threading, time
from logitd.errors import LimitExceededError
from logitd.options import ReadOptions
from logitd.tables.header import HeaderHints
from logitd.tables.read import read_batches
import psutil

def exit_above_memory_cap():
    while psutil.Process().memory_info().rss < {MAX_PEAK_BYTES}:
        time.sleep(0.01)
    os._exit(1)

resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
threading.Thread(target=exit_above_memory_cap, daemon=True).start()
try:
    list(read_batches(io.BytesIO(sys.stdin.buffer.read()), ReadOptions(), HeaderHints()))
except LimitExceededError as error:
    print(error.code)
"""
    table = serialize_distinct_keys(layout, 14_000)
    assert subprocess.check_output([sys.executable, "-c", script], input=table, text=True) == "too_many_cells\n"


def test_keys_are_counted_across_batches_of_json_lines(monkeypatch):
    monkeypatch.setattr(json_lines, "CHUNK_BYTES", 1000)
    file = io.BytesIO(serialize_distinct_keys("lines", 14_000).encode())
    with pytest.raises(LogitdError, match="distinct keys"):
        list(read_batches(file, ReadOptions(), HeaderHints()))


def test_a_key_for_each_row_gets_413_but_optional_keys_do_not(server, records_model):
    rows = [{f"k{index}": 1, "dose": 1, "y": index % 2} for index in range(2000)]
    for response in (server.post("/train", rows, target="y"), server.post("/predict", rows, model=records_model["id"])):
        assert assert_error_response(response, 413).startswith("too_many_cells")
    rows = [{f"k{index % 150}": index % 7, "y": index % 4 // 3} for index in range(30_000)]
    assert read_frame(json.dumps(rows)).shape == (30_000, 151)
