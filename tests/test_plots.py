"""The SVG plots of a model."""

import subprocess
import sys
from xml.etree import ElementTree

import polars as pl
import pytest

from tests.server import LOGITD_EXECUTABLE, assert_error_response
from tests.tables import PENGUINS_PATH, STUDY_CSV, make_table
from tests.test_effect_curves import PAIRS, make_customers

SPECIAL_LABELS = ["<script>1</script>", "$x^2$ & \x01co", "_北京市", "long " * 40]

RC_PARAMS_SCRIPT = """
import matplotlib

initial_params = matplotlib.rcParams.copy()
from logitd.export.plots import render, style

with style.use_plot_style():
    assert b">Title</text>" in style.render_svg(style.create_axes("Title"))
assert dict.items(matplotlib.rcParams) == dict.items(initial_params)  # Indexing would resolve the backend.
"""


def extract_svg_texts(response):
    assert response.status_code == 200, response.text
    return [node.text for node in ElementTree.fromstring(response.content).iter() if node.tag.endswith("}text")]


@pytest.fixture(scope="module")
def special_label_model(server):
    level_labels = {f"level{index}": label for index, label in enumerate(SPECIAL_LABELS)}
    class_labels = dict(enumerate(SPECIAL_LABELS))
    table = make_table(600, 2, 4, level_counts=[4]).with_columns(
        pl.col("c0").replace_strict(level_labels), pl.col("y").replace_strict(class_labels)
    )
    return server.train(table, target="y")


@pytest.mark.parametrize(
    "plot", ["roc.svg", "calibration.svg", "coefficients.svg", "boundary.svg?x=c0&y=N1", "effect.svg?x=c0"]
)
def test_labels_are_escaped_and_truncated(server, special_label_model, plot):
    texts = extract_svg_texts(server.http.get(f"/models/{special_label_model['id']}/plots/{plot}"))
    for expected_label in ("<script>1</script>", "$x^2$ &", "_北京市"):
        assert any(expected_label in text for text in texts)
    assert max(map(len, texts)) < 80


def test_boundary_plot_draws_posted_rows_as_points(server):
    model = server.train(PENGUINS_PATH, target="species")
    path = f"/models/{model['id']}/plots/boundary.svg"
    svg_without_points = server.http.get(path).text
    svg_with_points = server.post(path, PENGUINS_PATH).text
    assert svg_with_points.count("<use ") - svg_without_points.count("<use ") == 342


@pytest.mark.parametrize("options", [{"l2": 0}, {"l2": 1}, {"firth": True}], ids=str)
def test_convergence_curve_decreases_monotonically(server, options):
    model = server.train(make_table(300, 4), target="y", **options)
    stored_model = server.http.get(f"/models/{model['id']}/export").json()["logitd_model"]
    objective_values = [value for _, value in stored_model["curves"]["convergence"]]
    assert objective_values == pytest.approx(sorted(objective_values, reverse=True))
    assert objective_values[0] > objective_values[-1]


def test_boundary_plot_of_one_feature_is_probability_curve(server):
    model = server.train(STUDY_CSV, target="passed")
    response = server.post(f"/models/{model['id']}/plots/boundary.svg", STUDY_CSV)
    assert {"hours", "Probability"} < set(extract_svg_texts(response))


def test_unavailable_plot_returns_error(server):
    model = server.train(STUDY_CSV, target="passed", validation="none")
    path = f"/models/{model['id']}/plots"
    assert assert_error_response(server.http.get(f"{path}/roc.svg"), 409).startswith("no_validation")
    assert assert_error_response(server.http.get(f"{path}/pie.svg"), 404).startswith("unknown_route")
    error = assert_error_response(server.http.get(f"{path}/boundary.svg?x=age"))
    assert error.startswith("unknown_column")
    assert "'hours'" in error


@pytest.fixture(scope="module", params=["y", "grade"])
def customer_model(server, request):
    table = make_customers(2500).drop({"y", "grade"} - {request.param})
    terms = "smooth" if request.param == "y" else "linear"
    return server.train(table, target=request.param, terms=terms, interactions=PAIRS, validation="none")


@pytest.mark.parametrize(
    "query, expected_texts",
    [
        ("x=income", {"income ($, log scale)", "10,000", "Rows", "Against the average row, with a 95% band."}),
        ("x=weight", {"weight (kg)", "0 or", "missing"}),
        ("x=signup", {"2023"}),
        ("x=plan", {"basic", "plus", "pro", "Against the average row, with 95% intervals."}),
        ("x=plan&y=weight", {"basic", "plus", "pro", "weight (kg)"}),
        ("x=weight:plan", {"basic", "plus", "pro", "weight (kg)"}),
        ("x=income&y=signup", {"income ($, log scale)", "signup", "2023"}),
        ("x=region&y=plan", {"plan", "region"}),
    ],
)
def test_effect_plot_labels_its_axes(server, customer_model, query, expected_texts):
    texts = extract_svg_texts(server.http.get(f"/models/{customer_model['id']}/plots/effect.svg?{query}"))
    assert {"Change in log-odds", *expected_texts} <= set(texts)


def test_effect_plot_defaults_to_most_important_effect(server, customer_model):
    path = f"/models/{customer_model['id']}/plots/effect.svg"
    expected = server.http.get(path, params={"x": customer_model["effects"][0]["name"]})
    assert extract_svg_texts(server.http.get(path)) == extract_svg_texts(expected)


def test_effect_plot_rejects_absent_effect(server, customer_model):
    path = f"/models/{customer_model['id']}/plots/effect.svg"
    assert "'weight:plan'" in assert_error_response(server.http.get(f"{path}?x=income&y=plan"), 404)
    assert assert_error_response(server.http.get(f"{path}?x=height"), 404).startswith("unknown_effect")
    assert assert_error_response(server.http.get(f"{path}?x=plan&y=height")).startswith("unknown_column")


@pytest.mark.parametrize("x, y", [("weight", "plan"), ("signup", "income")])
def test_boundary_plot_accepts_curves_and_pairs(server, customer_model, x, y):
    response = server.http.get(f"/models/{customer_model['id']}/plots/boundary.svg", params={"x": x, "y": y})
    assert {x, y} < set(extract_svg_texts(response))


def test_large_model_plots_largest_effects_and_frequent_levels(server):
    model = server.train(make_table(3000, 40, level_counts=[100]), target="y", validation="none")
    names = [effect["name"] for effect in model["effects"]]
    texts = extract_svg_texts(server.http.get(f"/models/{model['id']}/plots/importance.svg"))
    assert [text for text in texts if text in names] == names[:20]
    texts = extract_svg_texts(server.http.get(f"/models/{model['id']}/plots/effect.svg?x=c0"))
    assert sum(text.startswith("level") for text in texts) == 30
    assert "The 30 most frequent levels of 100." in texts[-1]


def test_plot_command_writes_svg(server, customer_model, tmp_path):
    path = tmp_path / "effect.svg"
    arguments = [customer_model["id"], "effect", "--x", "plan", "--y", "weight", "-o", path, "--url", server.url]
    subprocess.run([LOGITD_EXECUTABLE, "plot", *arguments], check=True)
    expected = server.http.get(f"/models/{customer_model['id']}/plots/effect.svg?x=plan&y=weight")
    assert path.read_bytes() == expected.content


def test_importing_and_drawing_leave_rc_params_unchanged():
    # A new interpreter is needed, because this one may have imported the modules.
    subprocess.run([sys.executable, "-c", RC_PARAMS_SCRIPT], check=True)
