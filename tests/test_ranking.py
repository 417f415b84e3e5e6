"""The options `top`, `reasons` and `keep` of /predict, in every output format."""

import io
import json
import subprocess

import numpy as np
import polars as pl
import pytest
from pytest import approx

from logitd.options import PREDICTION_MEDIA_TYPES
from logitd.schema.inputs import EncodedInputs
from logitd.scoring.top_rows import TopRows
from logitd.tables.table import Table
from tests.server import LOGITD_EXECUTABLE

ROW_COUNT = 1500
TABLE_READERS = {"csv": pl.read_csv, "parquet": pl.read_parquet, "xlsx": pl.read_excel}


@pytest.fixture(scope="module")
def customers():
    rng = np.random.default_rng(0)
    tenure = rng.integers(1, 70, ROW_COUNT)
    charge = rng.uniform(20, 90, ROW_COUNT).round(2)
    plan = rng.choice(["basic", "plus", "café"], ROW_COUNT)
    days = rng.integers(19_000, 20_000, ROW_COUNT)
    scores = (30 - tenure) / 20 + (charge - 50) / 30 + (plan == "café") + (days - 19_500) / 400
    columns = {
        "id": [f"{index:04}" for index in range(ROW_COUNT)],
        "tenure": tenure,
        "charge": charge,
        "plan": plan,
        "joined": np.datetime_as_string(days.astype("datetime64[D]")),
        "churn": np.where(scores + rng.logistic(size=ROW_COUNT) > 0, "yes", "no"),
    }
    return pl.DataFrame(columns)


@pytest.fixture(scope="module")
def model(server, customers):
    return server.train(customers, target="churn", ignore="id")


def request_table(server, model, table, output_format, **options):
    headers = {"accept": PREDICTION_MEDIA_TYPES[output_format]}
    response = server.post("/predict", table, headers, model=model["id"], **options)
    assert response.status_code == 200, response.text
    return TABLE_READERS[output_format](io.BytesIO(response.content))


def request_error(server, model, table, **options):
    response = server.post("/predict", table, model=model["id"], **options)
    assert response.status_code == 422, response.text
    return response.json()


@pytest.mark.parametrize("top", [1, 40, 10**9])
def test_top_returns_the_sorted_plain_predictions(server, model, customers, top):
    rows = customers.with_columns(charge=pl.when(pl.col("tenure") > 3).then("charge")).to_dicts()
    options = {"explain": True, "threshold": 0.9, "reasons": 2}
    plain = server.predict(model, rows, **options)
    expected_indices = sorted(range(ROW_COUNT), key=lambda index: -plain[index]["probability"])[:top]
    predictions = server.predict(model, rows, top=top, keep=["id"], **options)
    assert [prediction["row"] - 1 for prediction in predictions] == expected_indices
    for rank, (prediction, index) in enumerate(zip(predictions, expected_indices, strict=True), start=1):
        assert (prediction["rank"], prediction["id"]) == (rank, rows[index]["id"])
        assert prediction["probability"] == approx(plain[index]["probability"])
        for key in ("label", "imputed", "warnings", "reasons", "explanation"):
            assert prediction.get(key) == plain[index].get(key)


def test_top_orders_saturated_probabilities_by_score_and_ties_by_input(server, model):
    charges = [5000, 9000, 7000, *[9000] * 20]
    rows = [{"tenure": 7, "charge": charge, "plan": "plus", "joined": "2023-01-05"} for charge in charges]
    predictions = server.predict(model, rows, top=30)
    assert {prediction["probability"] for prediction in predictions} == {1}
    assert [prediction["row"] for prediction in predictions] == [2, *range(4, 24), 3, 1]


@pytest.mark.parametrize("top", [1, 7, 60, 1000])
def test_top_rows_across_batches_equal_a_stable_sort(top):
    scores = np.random.default_rng(top).integers(0, 20, 500).astype(float)
    top_rows = TopRows(top)
    for indices in np.split(np.arange(500), 20):
        table = Table(pl.DataFrame({"index": indices}), True, {})
        top_rows.add_batch(table, EncodedInputs(indices[None] * 1.0, indices[:, None]), scores[indices])
    batches = list(top_rows.iter_batches(16))
    expected = sorted(range(500), key=lambda index: -scores[index])[:top]
    assert [index for batch in batches for index in batch.table.frame["index"]] == expected
    assert [index for batch in batches for index in batch.inputs.numbers[0]] == expected
    assert [number - 1 for batch in batches for number in batch.ranking[1]] == expected


@pytest.mark.parametrize("output_format", TABLE_READERS)
def test_tables_agree_with_json(server, customers, output_format):
    model = server.train(customers, target="churn", ignore="id", l2=0)
    options = {"top": 900, "reasons": 2, "keep": "PLAN, tenure", "interval": 0.9}
    predictions = server.predict(model, customers, **options)
    table = request_table(server, model, customers, output_format, **options)
    assert table.columns[:3] == ["plan", "tenure", "label"]
    for name in ("plan", "tenure", "rank", "row", "probability_low"):
        assert table[name].to_list() == approx([prediction[name] for prediction in predictions])
    for prediction, row in zip(predictions, table.iter_rows(named=True), strict=True):
        input_row = customers.row(row["row"] - 1, named=True)
        expected = [f"{item['name']} = {input_row[item['name']]}".removesuffix(".0") for item in prediction["reasons"]]
        assert [row["reason_1"], row["reason_2"]] == [*expected, None, None][:2]


@pytest.mark.parametrize("options", [{}, {"splines": "tenure", "interactions": "tenure:plan"}])
@pytest.mark.parametrize("reason_count", [2, 50])
def test_reasons_are_the_largest_positive_contributions(server, customers, options, reason_count):
    model = server.train(customers, target="churn", ignore="id", positive="no", **options)
    rows = customers.head(60).to_dicts()
    explained = server.predict(model, rows, explain=True)
    single_rows = [server.predict(model, [row], reasons=reason_count)[0] for row in rows]
    batch = server.predict(model, rows, reasons=reason_count)
    for predictions in (single_rows, batch, server.predict(model, customers.head(60), reasons=reason_count)):
        for row, prediction, reference in zip(rows, predictions, explained, strict=True):
            contributions = reference["explanation"]["contributions"]
            names = [name for name in sorted(contributions, key=contributions.get)[::-1] if contributions[name] > 0]
            row = row | {"tenure:plan": [row["tenure"], row["plan"]]}
            assert prediction["reasons"] == [
                {"name": name, "value": row[name], "contribution": approx(contributions[name])}
                for name in names[:reason_count]
            ]


def test_reasons_show_imputed_values_units_and_pooled_levels(server):
    lines = [f"{index % 50 + 1},{index % 7 + 1}%,{'ab'[index % 2]},{int(index % 50 < 9)}" for index in range(600)]
    lines += [f"{index % 50 + 1},9%,rare{index},1" for index in range(40)]
    model = server.train("\n".join(["age,rate,city,y", *lines]), target="y", categorical="city")
    rows = [{"age": None, "rate": "9%", "city": "Zürich"}]
    for table in (rows, pl.DataFrame(rows)):
        (prediction,) = server.predict(model, table, reasons=3)
        assert {reason["name"]: reason["value"] for reason in prediction["reasons"]} == rows[0]
    cells = request_table(server, model, rows, "csv", reasons=3).select("^reason_.$").row(0)
    assert set(cells) == {"age = (missing)", "rate = 9%", "city = Zürich"}


def test_reasons_show_float32_values_without_rounding_error(server, model):
    parquet_file = io.BytesIO()
    pl.DataFrame({"charge": pl.Series([89.9], dtype=pl.Float32), "tenure": [60]}).write_parquet(parquet_file)
    assert request_table(server, model, parquet_file.getvalue(), "csv", reasons=1)["reason_1"][0] == "charge = 89.9"


def test_command_writes_the_format_of_the_output_suffix(server, model, customers, tmp_path):
    customers.write_csv(tmp_path / "customers.csv")
    flags = ["--url", server.url, "--top", "3", "--reasons", "1", "--keep", "id", "-o", "calls.xlsx"]
    subprocess.run([LOGITD_EXECUTABLE, "predict", model["id"], "customers.csv", *flags], cwd=tmp_path, check=True)
    expected_ids = [prediction["id"] for prediction in server.predict(model, customers, top=3, keep="id")]
    assert pl.read_excel(tmp_path / "calls.xlsx")["id"].to_list() == expected_ids


def test_large_csv_quotes_the_reasons_of_pairs(server, customers):
    model = server.train(customers, target="churn", ignore="id", interactions="tenure:plan")
    expected = request_table(server, model, customers, "csv", reasons=5).select("^reason_.$")
    table = request_table(server, model, pl.concat([customers] * 30), "csv", reasons=5)
    assert expected["reason_2"].str.contains(r"^tenure:plan = \d+, \w+$").any()
    assert table.select("^reason_.$").tail(ROW_COUNT).equals(expected)


def test_ordinal_models_rank_by_score_and_unordered_classes_are_refused(server, customers):
    table = customers.select("charge", "plan", grade=(pl.col("charge") + pl.col("tenure")) // 60)
    ordinal_model = server.train(table, target="grade", ordinal="0,1,2")
    predictions = server.predict(ordinal_model, table, top=50, reasons=1)
    highest = sorted((item["probabilities"]["2"] for item in server.predict(ordinal_model, table)), reverse=True)
    assert [prediction["probabilities"]["2"] for prediction in predictions] == approx(highest[:50])
    assert predictions[0]["reasons"][0]["name"] == "charge"
    unordered_model = server.train(table, target="grade")
    for option_name in ("top", "reasons"):
        error = request_error(server, unordered_model, table.head(1).to_dicts(), **{option_name: 1})
        assert error["code"] == "conflicting_options" and error["detail"].startswith(option_name)


def test_keep_names_an_unknown_column(server, model, customers):
    for table in (customers, customers.head(2).to_dicts(), customers.write_ndjson()):
        error = request_error(server, model, table, keep="id,tenur")
        assert error["code"] == "unknown_column" and "keep" in error["detail"] and "tenure" in error["detail"]


def test_keep_in_json_preserves_codes_and_renames_conflicts(server, model):
    table = "tenure,plan,code,label,rank\n1,plus,123,a,9\n60,plus,007,b,8\n"
    (prediction,) = server.predict(model, table, top=1, keep=json.dumps(["code", "label", "rank"]))
    assert prediction.items() >= {"code": "123", "input_label": "a", "input_rank": 9, "rank": 1}.items()


@pytest.mark.parametrize("output_format", TABLE_READERS)
def test_empty_keep_and_empty_input(server, model, customers, output_format):
    assert request_table(server, model, customers, output_format, keep="[]", top=3).columns[0] == "label"
    options = {"top": 3, "reasons": 2, "keep": "id"}
    assert server.predict(model, [], **options) == []
    assert len(server.predict(model, [{}, {}], top=1, reasons=1)) == 1
    headers = {"accept": PREDICTION_MEDIA_TYPES[output_format]}
    assert server.post("/predict", customers.head(0), headers, model=model["id"], **options).status_code == 200
