"""An import stores nothing on which a later request would fail."""

import json
from functools import reduce
from operator import getitem

import polars as pl
import pytest

from logitd.export.json import export_json, parse_export
from logitd.store.store import Store
from tests.server import assert_error_response, assert_json_response
from tests.tables import REPOSITORY_ROOT, make_table


@pytest.fixture(scope="module")
def export(server):
    model = server.train(make_table(100, 2, level_counts=[3]), target="y", l2=0)
    return server.http.get(f"/models/{model['id']}/export").content


@pytest.mark.parametrize(
    ("path", "value", "expected_cause"),
    [
        ("training.rows", str(2**64), "training.rows exceeds"),
        ("training.dropped_rows", 2**63, "training.dropped_rows exceeds"),
        ("continuation.passes", 2**63, "continuation.passes exceeds"),
        ("continuation.weight", 1e200, "continuation.weight exceeds"),
        ("table.features.0.missing", -1, "negative"),
        ("table.features.0.high", 1.7e308, "table.features.high exceeds"),
        ("table.features.0.low", 1e6, "low exceeds its high"),
        ("coefficients.0.2", 1e305, "too large"),
        ("terms.1.bases.0", {"kind": "linear", "feature": "n1", "input_index": 1}, "a term of its own"),
        ("validation.rows", 0, "positive rows"),
        ("validation.auc", -1, "from 0 to 1"),
        ("curves.roc", {"1": [[1e300, 0]]}, "from 0 to 1"),
        ("inherited_encoding", "base64", "not a text encoding"),
    ],
)
def test_import_rejects_impossible_value(server, export, path, value, expected_cause):
    document = json.loads(export)
    *parent_keys, last_key = [int(key) if key.isdigit() else key for key in path.split(".")]
    reduce(getitem, parent_keys, document["logitd_model"])[last_key] = value
    error = assert_error_response(server.http.post("/models?name=impossible", json=document))
    assert error.startswith("bad_export")
    assert expected_cause in error
    assert server.list_models(name="impossible") == []


def test_models_with_extreme_values_can_be_imported(server):
    table = make_table(100, 2).with_columns(n0=pl.col("n0") * 1e150, n1=pl.col("n1") * 1e-150, y=pl.col("y") + 10**16)
    model = server.train(table, target="y")
    export = server.http.get(f"/models/{model['id']}/export").content
    assert assert_json_response(server.post("/models", export), 201)["coefficients"] == model["coefficients"]


def test_models_of_format_1_can_be_imported():
    store = Store(REPOSITORY_ROOT / "tests" / "stored" / "format-1" / "models")
    models = [store.load_model(model_id) for model_id in store.models.list_model_ids()]
    imported_models = [parse_export(export_json(model, store.models.load_hessian(model)))[0] for model in models]
    assert [model.coefficients for model in imported_models] == [model.coefficients for model in models] != []


@pytest.mark.parametrize("content_type", ["application/octet-stream", "application/json; charset=utf-8"])
def test_export_can_be_sent_in_form(server, export, content_type):
    files = {"file": ("export.json", export, content_type)}
    model = assert_json_response(server.http.post("/models", files=files, data={"name": "from-form"}), 201)
    assert (model["name"], model["live"]) == ("from-form", True)
