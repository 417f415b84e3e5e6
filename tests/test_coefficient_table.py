"""The coefficient table as CSV and Markdown, read back by polars and by a Markdown parser."""

import io

import polars as pl
import pytest
from markdown_it import MarkdownIt
from pytest import approx

from tests.tables import make_table

MARKUP_LEVELS = ["a|b", "a\\|b", "**b** _c_ d_e", "<img src=x>", "[a](b)", "`a` ~~b~~", "&amp;", "a\nb", "end\\"]


def export_text(server, model, export_format):
    return server.http.get(f"/models/{model['id']}/export", params={"format": export_format}).raise_for_status().text


def export_rows(server, model):
    return pl.read_csv(io.StringIO(export_text(server, model, "csv")), infer_schema_length=None).to_dicts()


def parse_markdown_table(text):
    """Return the text of each cell, by row, after asserting that no cell has markup."""
    rows = []
    for token in MarkdownIt("js-default", {"html": True}).parse(text):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            assert {child.type for child in token.children} <= {"text"}
            rows[-1].append("".join(child.content for child in token.children))
    return rows


@pytest.mark.parametrize(
    ("class_count", "options"),
    [(2, {}), (2, {"l2": 0, "splines": "n0"}), (3, {}), (3, {"l2": 0}), (3, {"l2": 0, "ordinal": "0,1,2"})],
    ids=str,
)
def test_tables_have_the_keys_and_values_of_the_response(server, class_count, options):
    model = server.train(make_table(300, 2, class_count, level_counts=[3]), target="y", validation="none", **options)
    cutpoints = model.get("cutpoints", [])
    rows = export_rows(server, model)
    assert set(rows[0]) == set().union(*model["coefficients"])
    for row, entry in zip(rows, model["coefficients"] + cutpoints, strict=True):
        entry.setdefault("coefficient", entry.get("value"))
        assert row == {key: entry.get(key, False if key in ("reference", "knot") else None) for key in row}

    header, *markdown_rows = parse_markdown_table(export_text(server, model, "markdown"))
    assert header == list(rows[0])
    assert [cells[0] for cells in markdown_rows] == [row["term"] for row in rows]
    assert [float(cells[2]) for cells in markdown_rows] == approx([row["coefficient"] for row in rows], rel=1e-4)


def test_csv_escapes_formulas_and_keeps_negative_numbers(server):
    table = make_table(200, 2).rename({"n0": "=1+1", "n1": '@a,"b"'})
    table = table.with_columns(y=pl.col("y").replace_strict({0: "no", 1: "-yes"}))
    model = server.train(table, target="y", positive="-yes", validation="none")
    rows = export_rows(server, model)
    assert [row["term"] for row in rows] == ["(intercept)", "'=1+1", '\'@a,"b"']
    assert {row["class"] for row in rows} == {"'-yes"}
    assert min(row["coefficient"] for row in rows) < 0


def test_markdown_shows_markup_as_text(server):
    table = make_table(20 * len(MARKUP_LEVELS), 1).with_columns(c=pl.Series(MARKUP_LEVELS * 20))
    model = server.train(table, target="y", validation="none")
    _, *rows = parse_markdown_table(export_text(server, model, "markdown"))
    assert len(rows) == 2 + len(MARKUP_LEVELS)
    assert [cells[0] for cells in rows] == [entry["term"].replace("\n", " ") for entry in model["coefficients"]]


@pytest.mark.parametrize(("export_format", "suffix"), [("csv", "csv"), ("markdown", "md")])
def test_headers_name_the_media_type_and_file(server, export_format, suffix):
    model = server.train(make_table(100, 1), target="y", validation="none")
    headers = server.http.get(f"/models/{model['id']}/export?format={export_format}").headers
    assert headers["content-type"] == f"text/{export_format}; charset=utf-8"
    assert headers["content-disposition"].endswith(f'.{suffix}"')
