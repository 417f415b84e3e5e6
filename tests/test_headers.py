"""Accept, Prefer, Allow, Content-Encoding and the charset of Content-Type."""

import gzip

import pytest

from tests.server import assert_error_response, assert_json_response
from tests.tables import STUDY_CSV

CSV = "text/csv"
JSON = "application/json"
PARQUET = "application/vnd.apache.parquet"
# The bytes of these levels are valid in every single-byte encoding, so only the charset determines the result.
CITY_BYTES = ("city,y\n" + "Łódź,0\nŁódź,1\nPoznań,0\nPoznań,1\n" * 3).encode("iso-8859-2")


@pytest.fixture(scope="module")
def model(server):
    return server.train(STUDY_CSV, target="passed")


def assert_decoded_as(response, encoding):
    expected_levels = {level.encode("iso-8859-2").decode(encoding) for level in ("Łódź", "Poznań")}
    assert set(assert_json_response(response, 201)["features"][0]["levels"]) == expected_levels


@pytest.mark.parametrize(
    "accept_lines, expected_media_type",
    [
        ([CSV, f"{JSON};q=0.5"], CSV),
        ([CSV, "*/*"], CSV),
        ([f"{CSV};q=0.5", "*/*"], JSON),
        ([f"{CSV}; charset=utf-8; Q=0.2, {PARQUET} ; q=0.3"], PARQUET),
        ([f"{PARQUET}, {CSV}"], PARQUET),
        (["text/*"], CSV),
        ([f"{JSON};q=0, */*"], CSV),
        ([f"text/*, {CSV};q=0"], JSON),
        ([f"{JSON};q=0.1, application/*"], PARQUET),
        (["text/html,application/xml;q=0.9,*/*;q=0.8"], JSON),
        (["image/png"], JSON),
    ],
)
def test_accept_selects_the_output_format(server, model, accept_lines, expected_media_type):
    response = server.post("/predict", [[1]], [("accept", line) for line in accept_lines], model=model["id"])
    assert response.status_code == 200
    assert response.headers["content-type"].partition(";")[0] == expected_media_type


@pytest.mark.parametrize(
    "prefer_lines, expected_status",
    [
        (["Respond-Async", "return=minimal"], 202),
        (["wait=60", "respond-async"], 201),
        (["return=minimal, respond-async; a=b"], 202),
        (['x-wait=0, note="a, respond-async, b"'], 201),
    ],
)
def test_prefer_is_a_list_over_all_its_lines(server, prefer_lines, expected_status):
    response = server.post("/train", STUDY_CSV, [("prefer", line) for line in prefer_lines], target="passed")
    assert response.status_code == expected_status


@pytest.mark.parametrize(
    "path, expected_methods",
    [
        ("/train", "POST"),
        ("/models", "GET, HEAD, POST"),
        ("/models/any", "DELETE, GET, HEAD"),
        ("/models/any/plots/boundary.svg", "GET, HEAD, POST"),
        ("/v2/models/any/infer", "POST"),
        ("/static/page.js", "GET, HEAD"),
    ],
)
def test_405_lists_every_allowed_method(server, path, expected_methods):
    response = server.http.put(path)
    assert (response.status_code, response.headers["allow"]) == (405, expected_methods)


def test_protocol_metadata_is_served_with_a_trailing_slash(server):
    assert assert_json_response(server.http.get("/v2/")) == assert_json_response(server.http.get("/v2"))


@pytest.mark.parametrize("content_encoding", ["br", "gzip, zstd"])
@pytest.mark.parametrize("path", ["/train", "/predict", "/models", "/v2/models/any/infer"])
@pytest.mark.parametrize("body", [{"content": gzip.compress(b"x,y\n")}, {"json": {}}, {"files": {"file": b"x,y\n"}}])
def test_unknown_content_encoding_gets_415(server, content_encoding, path, body):
    response = server.http.post(path, headers={"content-encoding": content_encoding}, **body)
    assert (response.status_code, response.headers["accept-encoding"]) == (415, "gzip")


@pytest.mark.parametrize("content_encoding, encode", [("GZIP", gzip.compress), ("Identity", bytes)])
def test_supported_content_encoding_is_case_insensitive(server, content_encoding, encode):
    response = server.post("/preview", encode(STUDY_CSV.encode()), {"content-encoding": content_encoding})
    assert assert_json_response(response)["rows_read"] == 12


@pytest.mark.parametrize("charset", ["iso-8859-2", "KOI8-R"])
@pytest.mark.parametrize("options", [{}, {"encoding": "cp1250"}])
def test_charset_is_the_default_encoding(server, charset, options):
    content_type = f'text/csv; Charset="{charset}"'
    expected_encoding = options.get("encoding", charset)
    response = server.post("/train", CITY_BYTES, {"content-type": content_type}, target="y", **options)
    assert_decoded_as(response, expected_encoding)
    response = server.http.post("/train?target=y", files={"file": ("a.csv", CITY_BYTES, content_type)}, data=options)
    assert_decoded_as(response, expected_encoding)


def test_charset_of_another_form_field_does_not_apply_to_the_file(server):
    file_content = CITY_BYTES.decode("iso-8859-2").encode()
    fields = {"target": (None, "y", "text/plain; charset=koi8-r"), "file": (None, file_content)}
    assert_decoded_as(server.http.post("/train", files=fields), "iso-8859-2")


def test_unknown_charset_is_rejected_unless_it_means_binary(server):
    response = server.post("/preview", STUDY_CSV, {"content-type": "text/csv; charset=klingon"})
    assert assert_error_response(response).startswith("bad_option: The option encoding cannot be 'klingon'")
    assert_json_response(server.post("/preview", STUDY_CSV, {"content-type": "text/csv; charset=binary"}))


def test_import_has_no_encoding_option_and_ignores_the_charset(server, model):
    export = server.http.get(f"/models/{model['id']}/export").content
    content_type = "application/json; charset=utf-8"
    assert_json_response(server.http.post("/models", files={"file": ("model.json", export, content_type)}), 201)
    assert_json_response(server.post("/models", export, {"content-type": content_type}), 201)
