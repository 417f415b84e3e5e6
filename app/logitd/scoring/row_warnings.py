"""Finds the rows of a batch whose inputs deserve a warning."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logitd.arrays import Mask
from logitd.codes import WarningCode
from logitd.schema.features import NumericFeature, TableSchema
from logitd.schema.inputs import EncodedInputs, ImputedInputs
from logitd.schema.levels import UNSEEN_CODE


class RowWarning(NamedTuple):
    """A warning as it appears in a response, and the rows that get it."""

    warning: dict[str, str]
    row_mask: Mask


class InputChecker:
    def __init__(self, schema: TableSchema) -> None:
        self._schema = schema
        expected_ranges = np.array([feature.expected_range for feature in schema.numeric_features]).reshape(-1, 2)
        self._lower_bounds = expected_ranges[:, :1]
        self._upper_bounds = expected_ranges[:, 1:]

    def is_within_training_data(self, encoded: EncodedInputs) -> bool:
        """Return whether no row needs imputation or a warning. A missing number is NaN, and so outside any range."""
        inside_mask = encoded.numbers >= self._lower_bounds
        inside_mask &= encoded.numbers <= self._upper_bounds
        # For a few rows, count_nonzero is faster than all() and min().
        if np.count_nonzero(inside_mask) < inside_mask.size:
            return False
        return not (encoded.codes.size and np.count_nonzero(encoded.codes < 0))

    def find_warnings(self, inputs: ImputedInputs) -> list[RowWarning]:
        return [*self._find_imputed_zeros(inputs), *self._find_out_of_range(inputs), *self._find_unseen_levels(inputs)]

    def _find_imputed_zeros(self, inputs: ImputedInputs) -> Iterator[RowWarning]:
        if self._schema.imputer.strategy != "zero":
            return
        for name, row_mask in inputs.missing_masks.items():
            feature = self._schema.input_features[self._schema.input_indices[name]]
            if isinstance(feature, NumericFeature) and feature.is_zero_out_of_range:
                message = f"The imputed 0 is outside the training range, {feature.low:g} to {feature.high:g}."
                yield _build_warning(WarningCode.ZERO_OUT_OF_RANGE, name, message, row_mask)

    def _find_out_of_range(self, inputs: ImputedInputs) -> Iterator[RowWarning]:
        outside_mask = inputs.numbers < self._lower_bounds
        outside_mask |= inputs.numbers > self._upper_bounds
        if not outside_mask.any():
            return
        for index in np.flatnonzero(outside_mask.any(axis=1)).tolist():
            feature = self._schema.numeric_features[index]
            row_mask = outside_mask[index]
            if feature.name in inputs.missing_masks:  # the caller did not send an imputed value
                row_mask &= ~inputs.missing_masks[feature.name]
            if row_mask.any():
                yield _build_warning(WarningCode.OUT_OF_RANGE, feature.name, _describe_out_of_range(feature), row_mask)

    def _find_unseen_levels(self, inputs: ImputedInputs) -> Iterator[RowWarning]:
        if not inputs.codes.size or inputs.codes.min() >= 0:
            return
        unseen_mask = inputs.codes.T == UNSEEN_CODE
        for index in np.flatnonzero(unseen_mask.any(axis=1)).tolist():
            name = self._schema.categorical_features[index].name
            message = "The model has no such level. It scores as (other) if that exists, else as the average."
            yield _build_warning(WarningCode.UNSEEN_LEVEL, name, message, unseen_mask[index])


def _describe_out_of_range(feature: NumericFeature) -> str:
    if feature.type == "datetime":
        return "The date is far outside the training range."
    return f"The number is far outside the training range, {feature.low:g} to {feature.high:g}."


def _build_warning(code: WarningCode, column: str, message: str, row_mask: Mask) -> RowWarning:
    return RowWarning({"code": code.value, "column": column, "message": message}, row_mask)
