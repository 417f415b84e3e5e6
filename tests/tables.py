"""Seeded test tables, file serializers, and accessors for model responses."""

import io
from pathlib import Path

import numpy as np
import polars as pl
import xlsxwriter

REPOSITORY_ROOT = Path(__file__).parent.parent
PENGUINS_PATH = REPOSITORY_ROOT / "examples" / "penguins.csv"
STUDY_CSV = "hours,passed\n" + "".join(f"{hours},{passed}\n" for hours, passed in enumerate("001001011011", 1))
FIT_OPTIONS = {"target": "y", "l2": 1, "validation": "none"}


def make_arrays(row_count, column_count, class_count=2, seed=0, common_factor_scale=1.0):
    """Return normal features, and labels below `class_count` that are sampled from a softmax model of them.

    `common_factor_scale` is the standard deviation of a factor added to every column, which correlates them.
    """
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(row_count, column_count))
    features += common_factor_scale * generator.normal(size=(row_count, 1))
    coefficients = generator.normal(scale=column_count**-0.5, size=(column_count, class_count))
    # The argmax of scores plus Gumbel noise is a sample from their softmax.
    noisy_scores = features @ coefficients + generator.gumbel(size=(row_count, class_count))
    return features, noisy_scores.argmax(axis=1)


def make_table(row_count, numeric_column_count, class_count=2, seed=0, level_counts=()):
    """Return numeric columns n0, n1, ..., categorical columns c0, c1, ... and the target y.

    `level_counts` has the level count of each categorical column.
    """
    features, labels = make_arrays(row_count, numeric_column_count + len(level_counts), class_count, seed)
    columns = {}
    for index in range(numeric_column_count):
        scale = 10.0 ** (index % 3)
        columns[f"n{index}"] = features[:, index] * scale + index
    for index, level_count in enumerate(level_counts):
        ranks = features[:, numeric_column_count + index].argsort().argsort()
        level_indices = ranks * level_count // row_count
        columns[f"c{index}"] = np.char.add("level", level_indices.astype(str))
    return pl.DataFrame(columns | {"y": labels})


def get_coefficients(model, field="coefficient"):
    """Return `field` of each coefficient, keyed by term for two classes, and by (class, term) for more."""
    entries = model["coefficients"]
    if model["positive"] is None:
        return {(entry["class"], entry["term"]): entry.get(field) for entry in entries}
    return {entry["term"]: entry.get(field) for entry in entries}


def get_validation_metrics(model):
    """Return the fields of the validation that two equivalent fits share. None is nested, so `approx` accepts them."""
    keys = ("method", "group", "time", "rows", "accuracy", "error_rate", "log_loss", "brier", "auc")
    return {key: model["validation"][key] for key in keys}


def get_warnings(model):
    """Return the warnings of `model` as a set of (code, column)."""
    return {(warning["code"], warning["column"]) for warning in model["warnings"]}


def serialize_parquet(table):
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


def serialize_workbook(*sheets):
    """Return the bytes of an xlsx file. Each sheet is a list of rows, or a dict of rows by row index."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for rows in sheets:
            worksheet = workbook.add_worksheet()
            indexed_rows = rows.items() if isinstance(rows, dict) else enumerate(rows)
            for row_index, row in indexed_rows:
                worksheet.write_row(row_index, 0, row)
    return buffer.getvalue()


def build_design_matrix(table, terms):
    """Return one column for each of `terms`, which is "(intercept)", a column name or "column=level"."""

    def build_column(term):
        if term == "(intercept)":
            return np.ones(len(table))
        column_name, _, level = term.partition("=")
        return table[column_name] == level if level else table[column_name]

    return np.array([build_column(term) for term in terms], float).T
