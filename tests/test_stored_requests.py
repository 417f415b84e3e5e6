"""The options and the data hash that a model stores."""

import gzip
import hashlib
import json
import subprocess

import pytest

from logitd.sources import digests
from logitd.sources.files import list_source_files
from tests.server import Server, assert_json_response
from tests.tables import PENGUINS_PATH

PENGUINS = PENGUINS_PATH.read_bytes()


def run_hash_command(command, directory):
    return subprocess.check_output(["bash", "-ec", command], cwd=directory, text=True).split()[0]


@pytest.fixture
def parts_directory(tmp_path):
    directory = tmp_path / "parts"
    directory.mkdir()
    for name in ("b.csv", "a.csv"):
        (directory / name).write_bytes(PENGUINS + b"\n" * (name == "b.csv"))
    return directory


@pytest.mark.parametrize("content", [PENGUINS, gzip.compress(PENGUINS, mtime=0)], ids=["csv", "gzip"])
def test_form_stores_parsed_options_and_file_hash(server, content):
    fields = {"target": "species", "ignore": "year,sex", "l2": "2"}
    model = assert_json_response(server.http.post("/train", files={"file": content}, data=fields), 201)
    assert model["options"] == {"target": "species", "ignore": ["year", "sex"], "l2": 2}
    expected_hash = hashlib.sha256(content).hexdigest()
    assert model["data"] == {"sha256": expected_hash, "subject": "file", "bytes": len(content), "files": 1}


def test_json_request_stores_body_hash_and_no_rows(server):
    body = json.dumps({"rows": [{"x": index % 7, "y": index % 2} for index in range(40)], "target": "y"}).encode()
    response = server.http.post("/train", content=body, headers={"content-type": "application/json"})
    model = assert_json_response(response, 201)
    assert model["options"] == {"target": "y"}
    assert (model["data"]["subject"], model["data"]["sha256"]) == ("body", hashlib.sha256(body).hexdigest())


def test_update_stores_own_request_and_import_keeps_it(server):
    first = server.train(PENGUINS, target="species")
    new_rows = b"".join(PENGUINS.splitlines(keepends=True)[:100])
    updated = server.update(server.update(first, PENGUINS), new_rows, delimiter="comma")
    assert updated["options"] == {"delimiter": ","}
    assert updated["data"]["sha256"] == hashlib.sha256(new_rows).hexdigest()
    export = server.http.get(f"/models/{updated['id']}/export")
    assert export.json()["logitd_model"]["first_request"] == {"options": first["options"], "data": first["data"]}
    imported = assert_json_response(server.http.post("/models", content=export.content), 201)
    assert (imported["options"], imported["data"]) == (updated["options"], updated["data"])


def test_small_source_hash_matches_sha256sum(tmp_path, parts_directory):
    with Server(tmp_path, data_roots=str(parts_directory)) as server:
        one_file = server.train(None, source="a.csv", target="species")["data"]
        two_files = server.train(None, source="*.csv", target="species")["data"]
    assert one_file["sha256"] == run_hash_command("sha256sum a.csv", parts_directory)
    assert two_files["sha256"] == run_hash_command("sha256sum a.csv b.csv | sha256sum", parts_directory)
    assert (two_files["subject"], two_files["files"]) == ("checksums", 2)


def test_large_source_hash_covers_listing(parts_directory, monkeypatch):
    monkeypatch.setattr(digests, "MAX_HASHED_SOURCE_BYTES", len(PENGUINS))
    digest = digests.compute_source_digest(list_source_files(str(parts_directory), [str(parts_directory)]))
    command = "stat -c '%n %s %.9Y' a.csv b.csv | sed -E 's/[.]([0-9]{9})$/\\1/' | sha256sum"
    assert (digest.subject, digest.sha256) == ("listing", run_hash_command(command, parts_directory))
