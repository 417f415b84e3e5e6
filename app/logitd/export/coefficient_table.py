"""The `csv` and `markdown` exports: the response's `coefficients`, then its `cutpoints`, with its keys as columns."""

import json
import re
from typing import Any

import polars as pl

from logitd.model.record import Model
from logitd.model.responses import CoefficientEntry, describe_model
from logitd.scoring.csv_cells import escape_formulas

FLAG_KEYS = ("reference", "knot")  # an entry has them only where they are true
TEXT_KEYS = ("term", "class")
MARKDOWN_DIGITS = 5
HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Inline markup, the cell delimiter, and the start of an autolink. An underscore inside a word is not markup.
MARKUP_REGEX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


def export_csv(model: Model) -> bytes:
    columns = [pl.Series(key, values) for key, values in _build_columns(model).items()]
    return pl.DataFrame([escape_formulas(column) for column in columns]).write_csv().encode()


def export_markdown(model: Model) -> bytes:
    columns = _build_columns(model)
    alignments = [":--" if key in TEXT_KEYS + FLAG_KEYS else "--:" for key in columns]
    rows = zip(*(map(_format_markdown_cell, values) for values in columns.values()), strict=True)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (list(columns), alignments, *rows)).encode()


def _build_columns(model: Model) -> dict[str, list[Any]]:
    """Return the columns that any row has. A cutpoint's value is in `coefficient`."""
    document = describe_model(model, is_live=False)
    rows: list[dict[str, Any]] = [dict(entry) for entry in document.coefficients or []]
    rows += [{**entry, "coefficient": entry["value"]} for entry in document.cutpoints or []]
    present_keys = {"term", "class", "coefficient", "odds_ratio"}.union(*rows)
    keys = [key for key in CoefficientEntry.__annotations__ if key in present_keys]
    return {key: [row.get(key, False if key in FLAG_KEYS else None) for row in rows] for key in keys}


def _format_markdown_cell(value: object) -> str:
    if isinstance(value, str):
        single_line = "".join(character if character.isprintable() else " " for character in value)
        return MARKUP_REGEX.sub(r"\\\g<0>", single_line).translate(HTML_ENTITIES)
    if isinstance(value, float):
        return f"{value:.{MARKDOWN_DIGITS}g}"
    return "" if value is None else json.dumps(value)
