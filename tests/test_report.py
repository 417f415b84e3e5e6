"""The HTML report and the validation plots."""

import hashlib
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from scipy.special import expit

from logitd.export.report import formatting
from tests.server import assert_error_response, assert_json_response
from tests.tables import PENGUINS_PATH, REPOSITORY_ROOT

CHROMIUM_PATH = shutil.which("chromium")
MARKUP = '</svg><b id="p">{{7*7}} url(#p)'
A4_CONTENT_PIXELS = 680


class ParsedReport(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.texts = []
        self.feed(html)
        self.text = "|".join(self.texts)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        if data.strip():
            self.texts.append(" ".join(data.split()))


def make_table(row_count=800):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, row_count))
    is_positive = random.random(row_count) < expit(x + x * z - 1)
    return pl.DataFrame({"x": x, "z": z, "plan": random.choice(["a", "b"], row_count), "y": is_positive.astype(int)})


def export_report(server, model):
    response = server.http.get(f"/models/{model['id']}/export?format=html")
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/html")
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    return response.text


def get_report_text(server, model):
    return ParsedReport(export_report(server, model)).text


def get_plot(server, model, plot_name):
    return server.http.get(f"/models/{model['id']}/plots/{plot_name}.svg")


def import_stored_export(server):
    content = (REPOSITORY_ROOT / "tests/stored/format-1/export.json").read_bytes()
    return assert_json_response(server.http.post("/models?name=stored-report", content=content), 201)


def test_report_has_values_of_model_document(server):
    content = make_table().write_csv()
    previous = server.train(content, target="y", name="reported")
    model = server.train(content, target="y", name="reported", l2=0)
    text = get_report_text(server, model)
    validation = model["validation"]
    top_decile = validation["lift"][0]
    (coefficient,) = (entry for entry in model["coefficients"] if entry["term"] == "x")
    expected_texts = [
        "reported, version 2",
        hashlib.sha256(content.encode()).hexdigest(),
        "l2=0",
        f"Compared with model {previous['id']}",
        f"Log loss|{validation['log_loss']:.4f}|{validation['baseline']['log_loss']:.4f}",
        f"1|80|{top_decile['rate']:.1%}|{top_decile['lift']:.2f}|{top_decile['gain']:.1%}",
        f"{model['effects'][0]['statistic']:.2f}",
        f"x|{coefficient['coefficient']:.4g}|{coefficient['std_error']:.4g}|< 0.0001|{coefficient['odds_ratio']:.4g}",
        f"x|{model['marginal_effects'][0]['effect']:.4g}",
        model["warnings"][0]["message"],
        "Effect of x on y = 1",
        "Signature",
    ]
    assert [expected for expected in expected_texts if expected not in text] == []


def test_user_text_stays_text_and_references_resolve(server):
    table = make_table().with_columns(
        pl.col("plan").replace("a", MARKUP), pl.col("y").cast(str).replace("1", "<script>")
    )
    table = table.rename({"z": "<img src=a>"})
    model = server.train(table, target="y", positive="<script>", interactions="x:<img src=a>", splines="x")
    report = ParsedReport(export_report(server, model))
    assert MARKUP in report.texts  # an axis label
    assert "<img src=a>" in report.texts
    assert report.tags.isdisjoint({"script", "img", "link", "a"})
    ids = [value for name, value in report.attributes if name == "id"]
    assert len(ids) == len(set(ids)) and "p" not in ids
    references = [value for name, value in report.attributes if name in ("href", "src") or "url(" in (value or "")]
    targets = {re.sub(r"^(url\()?#|\)$", "", value) for value in references if not value.startswith("data:")}
    assert targets and targets <= set(ids)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"validation": "none"}, "was not validated"),
        ({"firth": True}, "Profile likelihood"),
        ({"solver": "sgd"}, "Coefficients by pass of sgd"),
        ({"time": "z"}, "were held out"),
        ({"splines": "x", "features": "x", "l2": 0}, "has no odds ratio"),
        ({"terms": "binned"}, "base points"),
    ],
)
def test_report_describes_kind_of_fit(server, options, expected_text):
    assert expected_text in get_report_text(server, server.train(make_table(), target="y", **options))


def test_ordinal_report_has_cutpoints(server):
    model = server.train(PENGUINS_PATH, target="year", ordinal="2007,2008,2009", features="bill_length_mm", l2=0)
    cutpoint = model["cutpoints"][1]
    assert f"2008|2009|{cutpoint['value']:.4g}|{cutpoint['std_error']:.4g}" in get_report_text(server, model)


def test_update_report_has_lineage(server):
    first = server.train(make_table(), target="y", l2=3)
    updated = server.update(first, make_table(1))
    text = get_report_text(server, updated)
    assert f"Update of {first['id']}" in text
    assert re.search(f"First fit.*{first['data']['sha256']}.*l2=3.*This update.*{updated['data']['sha256']}", text)


def test_threshold_update_report_keeps_data_hash(server):
    first = server.train(make_table(), target="y")
    text = get_report_text(server, server.update(first, None, threshold=0.2))
    assert f"The fit of {first['id']}" in text and first["data"]["sha256"] in text
    assert "Confusion matrix at the threshold 0.2" in text and "not counted" not in text
    unlisted_threshold = server.predict(first, make_table(), top=400)[-1]["probability"]
    text = get_report_text(server, server.update(first, None, threshold=unlisted_threshold))
    assert "not counted" in text and "Confusion matrix" not in text


def test_large_model_report_is_truncated(server):
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.normal(size=(600, 110)).round(2)).with_columns(y=pl.int_range(600) % 20)
    text = get_report_text(server, server.train(table, target="y", l2=10, validation="none"))
    assert "The most important 100 of 110 are listed" in text
    assert "The first 2,000 of 2,109 are listed" in text


def test_stored_model_gives_what_it_has(server):
    model = import_stored_export(server)
    text = get_report_text(server, model)
    assert "data hash were not stored" in text and f"Log loss|{model['validation']['log_loss']:.4f}" in text
    assert "Retrain for their counts" in get_plot(server, model, "calibration").text
    for plot_name in ("lift", "precision_recall"):
        assert "Retrain" in assert_error_response(get_plot(server, model, plot_name), 409)


def test_validation_plots_show_stored_values(server):
    model = server.train(make_table(), target="y")
    validation = model["validation"]
    lift_labels = ParsedReport(get_plot(server, model, "lift").text).text
    assert "|".join(f"{decile['lift']:.2f}" for decile in validation["lift"]) in lift_labels
    assert f"{validation['average_precision']:.3f}" in get_plot(server, model, "precision_recall").text
    calibration_texts = ParsedReport(get_plot(server, model, "calibration").text).texts
    assert calibration_texts.count("80") == 10


def test_three_classes_have_calibration_counts_and_no_lift(server):
    model = server.train(PENGUINS_PATH, target="species")
    assert get_plot(server, model, "calibration").text.count("rows in a bin") == 3
    assert "needs two classes" in assert_error_response(get_plot(server, model, "lift"), 409)


@pytest.mark.parametrize(("ratio", "expected_text"), [(1.000329, "1.00033"), (0.9962, "0.9962"), (3.0241, "3.024")])
def test_odds_ratio_near_one_keeps_digits(ratio, expected_text):
    assert formatting.format_ratio(ratio) == expected_text


@pytest.mark.skipif(not CHROMIUM_PATH, reason="chromium is not on PATH")
def test_report_fits_printed_page_without_requests(server):
    table = make_table().rename({"x": "x" * 150}).with_columns(pl.col("plan").replace("a", "a" * 150))
    html = export_report(server, server.train(table, target="y", l2=0))
    unexpected_events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        page = browser.new_page(viewport={"width": A4_CONTENT_PIXELS, "height": 1000})
        page.on("request", lambda request: unexpected_events.append(request.url))
        page.on("console", lambda message: unexpected_events.append(message.text))
        page.emulate_media(media="print")
        page.set_content(html)
        assert page.evaluate("document.documentElement.scrollWidth") <= A4_CONTENT_PIXELS
    assert not unexpected_events
