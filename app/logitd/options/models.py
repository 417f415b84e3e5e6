"""The options that list, plot and export stored models."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from logitd.options.base import MODEL_ID_PATTERN, Options
from logitd.options.reading import ReadOptions

PlotKind = Literal[
    "boundary",
    "roc",
    "calibration",
    "coefficients",
    "convergence",
    "importance",
    "effect",
    "weights",
    "lift",
    "precision_recall",
]
ExportFormat = Literal["json", "sql", "onnx", "csv", "markdown", "scorecard", "html"]
EXPORT_SUFFIXES = {
    "json": "json",
    "sql": "sql",
    "onnx": "onnx",
    "csv": "csv",
    "markdown": "md",
    "scorecard": "scorecard.json",
    "html": "html",
}
SqlDialectName = Literal["portable", "sqlite", "duckdb", "postgresql", "mysql"]


class PlotOptions(ReadOptions):
    x: str | None = Field(None, description="The feature on the horizontal axis of the boundary or effect plot.")
    y: str | None = Field(None, description="The boundary plot's vertical axis, or the second feature of a pair.")


class ExportOptions(Options):
    format: ExportFormat = Field(
        "json",
        description="The format: json, sql or onnx for the model, csv or markdown for its coefficient table, "
        "scorecard for the bins and points of terms=binned, html for a report.",
    )
    dialect: SqlDialectName = Field(
        "portable", description="For format=sql: sqlite, duckdb, postgresql, mysql, or portable for the first three."
    )

    def find_conflicts(self) -> Iterator[str]:
        if self.dialect != "portable" and self.format != "sql":
            yield f"dialect={self.dialect} does not apply to format={self.format}. Specify format=sql."


class ListOptions(Options):
    name: str | None = Field(None, description="List only the versions of this name.")
    limit: int = Field(50, ge=1, le=1000, description="The maximum number of models on a page, from 1 to 1,000.")
    cursor: str | None = Field(
        None, pattern=f"^{MODEL_ID_PATTERN.pattern}$", description="The `next` value of the previous page."
    )
