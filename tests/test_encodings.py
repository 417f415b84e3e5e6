"""A file that is not Unicode is decoded as the training file was, or with a warning that shows the guess."""

import csv
import io

import pytest
from pytest import approx

from logitd import limits
from tests.server import assert_json_response

LEVELS_BY_ENCODING = {
    "cp1250": ["Łódzkie", "Śląskie", "Małopolskie", "Świętokrzyskie"],
    "cp1254": ["İstanbul", "Şanlıurfa", "Muğla", "Diyarbakır"],
    "cp1253": ["Αθήνα", "Θεσσαλονίκη", "Πάτρα", "Ηράκλειο"],
    "mac_roman": ["Köln", "München", "Zürich", "Genève"],
    "cp932": ["東京", "大阪", "名古屋", "さいたま"],
}


def make_csv(levels):
    """Return a table in which the positive rate of `levels[index]` is (index + 1) / 5."""
    rows = [f"{level},{int(row <= index)}\n" for index, level in enumerate(levels) for row in range(5)]
    return "city,y\n" + "".join(rows * 4)


def list_encoding_messages(response):
    return [warning["message"] for warning in response.get("warnings", []) if warning["code"] == "encoding_guessed"]


@pytest.mark.parametrize(("encoding", "levels"), LEVELS_BY_ENCODING.items(), ids=LEVELS_BY_ENCODING)
def test_training_decodes_a_legacy_encoding_and_reports_the_guess(server, encoding, levels):
    model = server.train(make_csv(levels).encode(encoding), target="y")
    assert sorted(model["features"][0]["levels"]) == sorted(levels)
    [message] = list_encoding_messages(model)
    assert model["input"]["encoding"] in message
    assert levels[0] in message


@pytest.mark.parametrize(("encoding", "options"), [("utf-8", {}), ("utf-16", {}), ("cp1250", {"encoding": "cp1250"})])
def test_known_encoding_gets_no_warning(server, encoding, options):
    model = server.train(make_csv(LEVELS_BY_ENCODING["cp1250"]).encode(encoding), target="y", **options)
    assert list_encoding_messages(model) == []


@pytest.mark.parametrize("scored_encoding", ["cp1252", "utf-8", "utf-16"])
def test_scoring_uses_the_training_encoding_unless_the_file_is_unicode(server, scored_encoding):
    levels = ["Logroño", "Tromsø"]  # chardet does not detect these as cp1252
    model = server.train(make_csv(levels).encode("cp1252"), target="y", encoding="cp1252", l2=0)
    updated_model = server.update(model, list(csv.DictReader(io.StringIO(make_csv(levels)))))
    for model_id in (model["id"], updated_model["id"]):
        table = "city\nLogroño\nTromsø\n".encode(scored_encoding)
        response = assert_json_response(server.post("/predict", table, model=model_id))
        assert [row["probability"] for row in response["predictions"]] == approx([0.2, 0.4], abs=1e-4)
        assert list_encoding_messages(response) == []


def test_scoring_evaluation_and_update_report_a_guess(server):
    text = make_csv(LEVELS_BY_ENCODING["cp1250"])
    model = server.train(text, target="y")
    table = text.encode("cp1250")
    prediction_response = assert_json_response(server.post("/predict", table, model=model["id"]))
    for response in (prediction_response, server.evaluate(model, table), server.update(model, table)):
        [message] = list_encoding_messages(response)
        assert "Łódzkie" in message
    output = server.post("/predict", table, {"accept": "text/csv"}, model=model["id"]).text
    assert {row["warnings"] for row in csv.DictReader(io.StringIO(output))} == {"encoding_guessed:cp1250"}


def test_guess_is_reported_when_only_the_last_batch_needs_it(server):
    ascii_rows = f"{'a' * 1000},0\n{'b' * 1000},1\n" * (20 * limits.MB // 2000)
    header, _, polish_rows = make_csv(LEVELS_BY_ENCODING["cp1250"]).partition("\n")
    table = f"{header}\n{ascii_rows}{polish_rows}".encode("cp1250")
    model = server.train(table, target="y", categorical="city")
    [message] = list_encoding_messages(model)
    assert "Łódzkie".encode("cp1250").decode(model["input"]["encoding"]) in message
