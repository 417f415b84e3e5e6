"""The web page and the API reference, in Chromium."""

import os
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server import Server
from tests.tables import PENGUINS_PATH

CHROMIUM_PATH = shutil.which("chromium")
API_KEY = "page-key"
VIEWPORT_WIDTH = 380
LEVEL_WITH_HTML = "<img src=x onerror=alert(1)>'\""
GENTOO_ROW = {
    "bill_length_mm": "50",
    "bill_depth_mm": "15",
    "flipper_length_mm": "220",
    "body_mass_g": "5500",
    "year": "2008",
}

pytestmark = pytest.mark.skipif(not CHROMIUM_PATH and not os.environ.get("CI"), reason="chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture
def page(tmp_path):
    """A browser page for a new server. A script error, an unexpected dialog or an external request fails the test."""
    unexpected_events = []

    def record_external_request(request):
        if server.url not in request.url and not request.url.startswith("data:"):
            unexpected_events.append(request)

    with Server(tmp_path, api_key=API_KEY) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        browser_page = browser.new_page(base_url=server.url, viewport={"width": VIEWPORT_WIDTH, "height": 800})
        browser_page.on("pageerror", unexpected_events.append)
        browser_page.on("dialog", unexpected_events.append)
        browser_page.on("request", record_external_request)
        yield browser_page
        browser.close()
    assert not unexpected_events


def enter_api_key(page):
    page.get_by_label("API key").last.fill(API_KEY)
    page.keyboard.press("Enter")


def submit_training_form(page, table_path, l2):
    page.get_by_role("link", name="Train", exact=True).click()
    page.get_by_label("Drop a table").set_input_files(table_path)
    if not page.evaluate("sessionStorage.length"):
        enter_api_key(page)
    expect(page.get_by_role("region", name="Columns")).to_contain_text("categorical")
    page.get_by_label("Target column").select_option("species")
    page.get_by_label("Penalty strength").fill(l2)
    expect(page.get_by_text("-F target=species")).to_be_visible()
    page.keyboard.press("Enter")


def download_file(page, button_name):
    with page.expect_download() as download_info:
        page.get_by_role("button", name=button_name, exact=True).click()
    return download_info.value.path()


def test_page_trains_scores_exports_and_rolls_back_in_a_narrow_viewport(page, tmp_path):
    table_path = tmp_path / "birds.csv"
    table = pl.read_csv(PENGUINS_PATH).with_columns(pl.col("island").replace("Dream", LEVEL_WITH_HTML))
    table.write_csv(table_path)
    heading = page.get_by_role("heading", level=1)

    page.goto("/")
    submit_training_form(page, table_path, l2="0")
    expect(page.get_by_role("alert")).to_contain_text("separat")

    submit_training_form(page, table_path, l2="")
    expect(heading).to_have_text("birds@1 live")
    majority_fraction = (table["species"] == "Adelie").mean()
    expect(page.get_by_text("The baseline")).to_contain_text(f"accuracy {majority_fraction:.3f}")
    expect(page.get_by_role("region", name="Odds ratios")).to_contain_text("island=Biscoe")
    expect(page.get_by_text("Reference levels")).to_contain_text(f"island={LEVEL_WITH_HTML}")
    expect(page.locator(".warnings").first).to_contain_text("missing=mean")
    expect(page.locator(".plots img")).to_have_count(7)
    assert page.evaluate("document.documentElement.scrollWidth") <= VIEWPORT_WIDTH

    page.get_by_label("Boundary x-axis").select_option("body_mass_g")
    expect(page.locator(".plots .curl").last).to_contain_text("x=body_mass_g")

    row_form = page.locator("section", has_text="Score a row")
    for feature_name, value in GENTOO_ROW.items():
        row_form.get_by_label(feature_name).fill(value)
    page.keyboard.press("Enter")
    expect(page.locator(".prediction")).to_contain_text("Gentoo")
    expect(page.get_by_role("region", name="Explanation")).to_contain_text("bill_depth_mm")

    page.get_by_label("Table to score").set_input_files(table_path)
    assert pl.read_csv(download_file(page, "Score"))["label"].len() == 344
    assert "probability_Gentoo" in download_file(page, "Export SQL").read_text()

    submit_training_form(page, table_path, l2="10")
    expect(heading).to_have_text("birds@2 live")
    page.get_by_role("button", name="Roll back to 1").click()
    expect(heading).to_have_text("birds@2 ready")

    page.get_by_role("link", name="Models", exact=True).click()
    expect(heading).to_have_text("Models")
    expect(page.get_by_role("region", name="Models").get_by_role("link")).to_have_text(["birds@2", "birds@1"])


def test_api_reference_runs_its_example_without_external_requests(page):
    page.goto("/docs")
    enter_api_key(page)
    page.get_by_text("/train", exact=True).click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ready"')


def test_page_and_api_reference_work_behind_a_root_path(tmp_path):
    with Server(tmp_path, "--root-path", "/ml") as server, sync_playwright() as playwright:
        server.train(PENGUINS_PATH, target="species", name="birds")
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        page = browser.new_page(base_url=server.url)
        # As a proxy does, forward only the URLs under the prefix, and strip it.
        page.route("**", lambda route: route.abort())
        page.route(f"{server.url}/ml/**", lambda route: route.continue_(url=route.request.url.replace("/ml/", "/", 1)))

        page.goto("/ml/#models/birds")
        expect(page.get_by_role("heading", level=1)).to_have_text("birds@1 live")
        expect(page.locator(".plots img")).to_have_count(7)
        expect(page.locator(".plots .curl").last).to_contain_text(f"{server.url}/ml/models/")

        page.get_by_role("link", name="API", exact=True).click()
        page.get_by_text("/train", exact=True).click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("location: /ml/models/")
        browser.close()
