"""Writes the predictions for a table as JSON, with the input columns that `keep` selects."""

from typing import IO

import polars as pl

from logitd.model.scoring_responses import PredictionEntry
from logitd.options import PredictOptions
from logitd.scoring.column_scorer import ScoredBatch
from logitd.scoring.csv_cells import convert_to_csv_type
from logitd.scoring.input_columns import DOUBLE_PATTERNS, TypeInference, extract_columns
from logitd.scoring.json_output import JsonWriter
from logitd.scoring.scorer import Scorer
from logitd.tables.table import Table

PREDICTION_KEYS = frozenset(field.alias or name for name, field in PredictionEntry.model_fields.items())


class KeptColumnsJsonWriter(JsonWriter):
    def __init__(self, scorer: Scorer, output_file: IO[bytes], options: PredictOptions) -> None:
        super().__init__(scorer, output_file, options)
        self._type_inference = TypeInference(DOUBLE_PATTERNS)

    def inspect_batch(self, table: Table, batch: ScoredBatch) -> None:
        if table.detected_format["format"] == "csv":
            self._type_inference.add_columns(extract_columns(table, table.column_names))

    def _serialize_input_fields(self, table: Table) -> list[bytes] | None:
        columns = {}
        for name, column in extract_columns(table, table.column_names).items():
            key = name
            while key in PREDICTION_KEYS or (key != name and key in table.column_names):
                key = f"input_{key}"
            columns[key] = convert_to_csv_type(column.cast(self._type_inference.get_type(name) or column.dtype))
        if not columns:
            return None
        lines = pl.DataFrame(columns).write_ndjson().encode().splitlines()
        return [b"," + line[1:-1] for line in lines]
