"""Thresholds by cost, updates that change only the threshold, and the warning `few_flagged`."""

import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit
from sklearn import metrics

from tests.server import LOGITD_EXECUTABLE, Server, assert_error_response, assert_json_response, build_environment
from tests.tables import PENGUINS_PATH, REPOSITORY_ROOT


def generate_table(row_count=2000, intercept=-1.0, slope=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    return pl.DataFrame({"x": x, "y": (rng.random(row_count) < expit(slope * x + intercept)).astype(int)})


def get_thresholds(server, model, **costs):
    return assert_json_response(server.http.get(f"/models/{model['id']}/thresholds", params=costs))


def list_warning_codes(model):
    return [warning["code"] for warning in model["warnings"]]


@pytest.mark.parametrize("positive", [0, 1])
def test_entries_and_new_version_match_predictions_of_unseen_rows(server, positive):
    parent = server.train(generate_table(), target="y", positive=positive)
    table = generate_table(seed=1)
    model = server.update(parent, table)
    probabilities = np.array(server.predict_probabilities(parent, table))[:, positive]
    is_positive = table["y"].to_numpy() == positive
    response = get_thresholds(server, model, false_negative_cost=3)
    assert len(response["thresholds"]) < 300
    assert response["best"]["cost"] == min(entry["cost"] for entry in response["thresholds"])
    for entry in response["thresholds"]:
        is_flagged = probabilities > entry["threshold"]
        assert entry["flagged"] == approx(is_flagged.mean())
        assert entry["recall"] == approx(is_flagged[is_positive].mean())
        assert entry["precision"] == (approx(is_positive[is_flagged].mean()) if is_flagged.any() else None)
        assert entry["observed_cost"] == approx(np.mean((is_flagged != is_positive) * np.where(is_positive, 3, 1)))
        assert entry["cost"] == approx(entry["observed_cost"], abs=0.08)

    changed = server.update(model, None, threshold=0.4)
    predicted = np.where(probabilities > 0.4, positive, 1 - positive)
    assert changed["validation"]["confusion_matrix"] == metrics.confusion_matrix(table["y"], predicted).tolist()
    assert changed["validation"]["accuracy"] == approx(metrics.accuracy_score(table["y"], predicted))
    assert (changed["coefficients"], changed["parent"]) == (model["coefficients"], model["id"])
    unlisted = server.update(model, None, threshold=float(np.median(probabilities)))["validation"]
    assert (unlisted["accuracy"], unlisted["confusion_matrix"]) == (None, None)
    assert unlisted["auc"] == model["validation"]["auc"]


@pytest.mark.parametrize("intercept, row_count, cost", [(-1, 1000, 5), (-7.4, 60_000, 1000), (7.4, 60_000, 0.001)])
def test_best_threshold_of_calibrated_model_is_near_cost_ratio(server, intercept, row_count, cost):
    model = server.train(generate_table(row_count, intercept), target="y", positive=1)
    threshold = get_thresholds(server, model, false_negative_cost=cost)["best"]["threshold"]
    assert (1 - threshold) / threshold == approx(cost, rel=0.1)


def test_best_threshold_corrects_miscalibration(server):
    parent = server.train(generate_table(20_000), target="y")
    model = server.update(parent, generate_table(20_000, intercept=0, seed=1))
    assert get_thresholds(server, model)["best"]["threshold"] == approx(expit(-1), abs=0.03)


def test_warning_lasts_while_default_threshold_flags_almost_nothing(server):
    model = server.train(generate_table(intercept=-3, slope=0.5), target="y")
    assert "/thresholds" in model["warnings"][list_warning_codes(model).index("few_flagged")]["message"]
    changed = server.update(model, None, threshold=0.1)
    assert "few_flagged" not in list_warning_codes(changed)
    assert "few_flagged" in list_warning_codes(server.update(changed, None, threshold=0.5))
    assert "few_flagged" not in list_warning_codes(server.train(generate_table(), target="y"))


def test_threshold_update_follows_promotion_rules(server):
    server.train(generate_table(), target="y", name="costs")
    withheld = server.train(generate_table(300), target="y", name="costs")
    assert not server.update(withheld, None, threshold=0.2)["live"]
    assert not server.update("costs", None, threshold=0.2, promote=False)["live"]
    assert server.update("costs", None, threshold=0.3)["live"]
    assert server.update("costs", generate_table(seed=1))["threshold"] == 0.3
    assert server.update("costs", generate_table(seed=2), threshold=0.25)["threshold"] == 0.25


def test_inherited_threshold_gives_same_labels_if_positive_class_changes(server):
    table = generate_table()
    first = server.train(table, target="y", name="reversed", positive=1, threshold=0.3)
    second = server.train(table, target="y", name="reversed", positive=0, promote=True)
    assert second["threshold"] == 0.7
    first_labels, second_labels = ([row["label"] for row in server.predict(model, table)] for model in (first, second))
    assert first_labels == second_labels
    assert server.update(first, generate_table(seed=1))["threshold"] == 0.3


@pytest.mark.parametrize("body", ['{"threshold":0.2}', '{ "promote": "auto", "threshold": 0.2 }\n'])
def test_threshold_update_needs_no_json_content_type(server, body):
    model = server.train(generate_table(200), target="y")
    assert server.update(model, body)["threshold"] == 0.2


def test_model_with_maximum_frequency_weights_has_thresholds_and_can_be_imported(server):
    table = generate_table(25_000).with_columns(count=9e14)  # the total exceeds 2**64
    model = server.train(table, target="y", weight="count", weight_type="frequency")
    assert np.sum(model["validation"]["confusion_matrix"]) == approx(25_000 * 9e14)
    export = server.http.get(f"/models/{model['id']}/export?format=json").content
    imported = assert_json_response(server.post("/models", export), 201)
    assert get_thresholds(server, imported)["best"] == get_thresholds(server, model)["best"]


def test_unsupported_requests_name_their_cause(server):
    unvalidated = server.train(generate_table(), target="y", validation="none")["id"]
    multiclass = server.train(PENGUINS_PATH, target="species")["id"]
    assert "no validation" in assert_error_response(server.http.get(f"/models/{unvalidated}/thresholds"), 409)
    assert "two classes" in assert_error_response(server.http.get(f"/models/{multiclass}/thresholds"))
    assert "two classes" in assert_error_response(server.post(f"/models/{multiclass}/update", None, threshold=0.2))
    assert "no_table" in assert_error_response(server.post(f"/models/{unvalidated}/update", None))
    response = server.http.get(f"/models/{unvalidated}/thresholds?false_negative_cost=-1")
    assert "false_negative_cost" in assert_error_response(response)


def test_format_1_model_accepts_threshold_but_lists_none(tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1/models", tmp_path / "models")
    with Server(tmp_path) as server:
        assert "Train it again" in assert_error_response(server.http.get("/models/sex/thresholds"), 409)
        parent = server.get_model("sex")
        changed = server.update("sex", None, threshold=0.123)
    assert (changed["live"], changed["coefficients"]) == (True, parent["coefficients"])
    assert changed["validation"]["accuracy"] is None


def test_command_line_chooses_and_applies_threshold(server, tmp_path):
    def run_command(*arguments):
        command = [LOGITD_EXECUTABLE, *arguments, "--url", server.url]
        return subprocess.check_output(command, env=build_environment(tmp_path), text=True)

    server.train(PENGUINS_PATH, target="sex", name="cli-costs")
    suggestion = run_command("thresholds", "cli-costs", "--false-negative-cost", "4").splitlines()[-1]
    assert "(baseline 0.50" in run_command(*suggestion.partition("logitd ")[2].split())
    assert server.get_model("cli-costs")["threshold"] == approx(0.2, abs=0.1)
    assert "Biscoe" in run_command("evaluate", "cli-costs", str(PENGUINS_PATH), "--by", "island")
