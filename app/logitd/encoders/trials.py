"""Expands each row of successes out of trials to a row of its successes and a row of its failures."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from logitd.arrays import Floats, Mask
from logitd.codes import ErrorCode
from logitd.encoders.cell_errors import describe_cell
from logitd.encoders.table_encoder import read_plain_numbers
from logitd.errors import InvalidInputError, quote_value
from logitd.options import ReadOptions
from logitd.partitions import Partitions
from logitd.schema.features import TableSchema
from logitd.tables.cells import parse_missing_numbers
from logitd.tables.table import Table

MAX_TRIALS = 1e15
MAX_ROUNDED_DECIMALS = 6
MAX_ROUNDING_ERROR = 0.05 + 1e-9  # of a proportion with one decimal
FLOAT32_TOLERANCE = 1e-7


@dataclass(frozen=True)
class TrialsEncoder:
    target: str
    trials_column: str
    options: ReadOptions
    is_proportion: bool = False  # of the target, which otherwise counts successes

    @classmethod
    def from_schema(cls, schema: TableSchema, options: ReadOptions) -> TrialsEncoder:
        assert schema.trials_column is not None
        return cls(schema.target, schema.trials_column, options, schema.is_target_proportion)

    def detect_proportions(self, tables: Partitions[Table]) -> bool:
        """Return whether the whole target column has proportions. If it has only 0 and 1, return `is_proportion`."""
        fraction_count, count_above_one = tables.map_reduce(self._count_target_values)
        return self.is_proportion if fraction_count == count_above_one else fraction_count > count_above_one

    def _count_target_values(self, table: Table) -> tuple[int, int]:
        values = self._read_target(table)
        percentage_count = table.get_column(self.target).type_counts.unit_counts["%"]
        fraction_count = int(np.count_nonzero((values > 0) & (values < 1)))
        return max(fraction_count, percentage_count), int(np.count_nonzero(values > 1))

    def expand_rows(self, table: Table) -> Table:
        """Return a row with the label 0 for each row's failures, and one with the label 1 for its successes.

        An outcome that did not occur gets no row, and neither does a row without a target or without trials.
        """
        self._require_trials_column(table)
        values = self._read_target(table)
        trials = self._read_numbers(table, self.trials_column)
        is_present = ~np.isnan(values) & ~np.isnan(trials)
        values = np.where(is_present, values, 0)
        trials = np.where(is_present, trials, 0)
        self._check_trials(table, trials)
        successes = self._convert_proportions(table, values, trials) if self.is_proportion else values
        self._check_successes(table, successes, trials)
        counts = np.column_stack([trials - successes, successes])
        row_indices, labels = np.nonzero(counts)
        trial_counts = np.column_stack([counts[row_indices, labels], trials[row_indices]])
        return table.repeat_rows(row_indices, pl.Series(self.target, labels), trial_counts)

    def _require_trials_column(self, table: Table) -> None:
        if len(table) and not table.has_column(self.trials_column):
            raise InvalidInputError(
                ErrorCode.ABSENT_COLUMN,
                f"The target {quote_value(self.target)} has successes out of the trials in column "
                f"{quote_value(self.trials_column)}, which the rows lack. Send it, with 1 for a single outcome.",
            )

    def _read_target(self, table: Table) -> Floats:
        if table.get_column(self.target).type_counts.unit_counts["%"]:
            return self._read_numbers(table, self.target, unit="%") / 100
        return self._read_numbers(table, self.target)

    def _read_numbers(self, table: Table, column_name: str, unit: str = "") -> Floats:
        remedy = (
            f"With trials={quote_value(self.trials_column)}, that column and the target {quote_value(self.target)} "
            "must contain numbers. Correct the value, or list it in missing_values."
        )
        # 0 and 1 are ordinary counts, and dropping their rows would bias the fit.
        missing_values = [text for text in table.missing_values if parse_missing_numbers([text]).isdisjoint({0, 1})]
        if len(missing_values) < len(table.missing_values):
            table = replace(table, missing_values=missing_values)
        return read_plain_numbers(table, column_name, self.options, unit=unit, remedy=remedy)

    def _check_trials(self, table: Table, trials: Floats) -> None:
        invalid_mask = (trials < 0) | (trials > MAX_TRIALS) | (trials % 1 != 0)
        if invalid_mask.any():
            raise InvalidInputError(
                ErrorCode.BAD_VALUE,
                f"{describe_cell(table, self.trials_column, invalid_mask)} is not a whole number of trials from 0 to "
                f"{MAX_TRIALS:g} for the target {quote_value(self.target)}. Correct it, or leave it blank.",
            )

    def _convert_proportions(self, table: Table, proportions: Floats, trials: Floats) -> Floats:
        """Return the whole number of successes of which each proportion is the rounded or truncated fraction."""
        reject = partial(self._reject_target, table, trials)
        reject((proportions < 0) | (proportions > 1), "is not a proportion from 0 to 1 of")
        successes = np.rint(proportions * trials)
        errors = abs(successes - proportions * trials)
        reject(errors > _compute_tolerances(proportions) * trials, "is not the proportion of any whole number of")
        return successes

    def _check_successes(self, table: Table, successes: Floats, trials: Floats) -> None:
        reject = partial(self._reject_target, table, trials)
        reject((successes < 0) | (successes % 1 != 0), "is not a whole, nonnegative number of successes in")
        reject(successes > trials, "is more successes than")

    def _reject_target(self, table: Table, trials: Floats, invalid_mask: Mask, predicate: str) -> None:
        """Raise for the first row in `invalid_mask`, if any. `predicate` relates its target to its trials."""
        if invalid_mask.any():
            raise InvalidInputError(
                ErrorCode.BAD_VALUE,
                f"{describe_cell(table, self.target, invalid_mask)} {predicate} the "
                f"{trials[invalid_mask.argmax()]:,.0f} trials in column {quote_value(self.trials_column)}. The target "
                "must have either counts of successes in all rows, or their proportions from 0 to 1.",
            )


def _compute_tolerances(proportions: Floats) -> Floats:
    """Return one unit in the last decimal of each proportion, up to `MAX_ROUNDING_ERROR`."""
    tolerances = np.full(len(proportions), 10.0**-MAX_ROUNDED_DECIMALS)
    for decimals in reversed(range(1, MAX_ROUNDED_DECIMALS)):
        tolerances[abs(proportions.round(decimals) - proportions) < FLOAT32_TOLERANCE] = 10.0**-decimals
    return tolerances.clip(max=MAX_ROUNDING_ERROR)
