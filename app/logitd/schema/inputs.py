"""A model's numeric inputs, before and after imputation."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from logitd.arrays import Floats, Ints, Mask
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.schema.features import TableSchema
from logitd.schema.levels import MISSING_CODE

# The cells in the order of TableSchema.input_features. Once validated, a missing number is NaN and a level is its code.
type EncodedRow = tuple[Any, ...]


class EncodedInputs(NamedTuple):
    numbers: Floats  # (numeric features, rows), with NaN for a missing value
    codes: Ints  # (rows, categorical features)


class NumberColumns(Protocol):
    """The column of each numeric feature. Training keeps them in separate buffers, and scoring in one matrix."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Floats: ...


class BasisInputs(Protocol):
    """`ImputedInputs` with either kind of numbers."""

    @property
    def numbers(self) -> NumberColumns: ...

    @property
    def codes(self) -> Ints: ...

    @property
    def missing_masks(self) -> dict[str, Mask]: ...


class ImputedInputs[Numbers: NumberColumns = Floats](NamedTuple):
    numbers: Numbers
    codes: Ints
    missing_masks: dict[str, Mask]  # of each feature that has a missing value, in table order


def impute_inputs(
    schema: TableSchema, encoded: EncodedInputs, format_row_location: Callable[[int], str]
) -> ImputedInputs:
    numbers, codes = encoded
    missing_masks = {}
    if numbers.size and math.isnan(numbers.min()):
        missing_mask = np.isnan(numbers)
        for index in np.flatnonzero(missing_mask.any(axis=1)).tolist():
            missing_masks[schema.numeric_features[index].name] = missing_mask[index]
        numbers = schema.imputer.impute_numbers(numbers, codes, missing_mask)
    if codes.size and codes.min() == MISSING_CODE:
        missing_mask = codes.T == MISSING_CODE
        for index in np.flatnonzero(missing_mask.any(axis=1)).tolist():
            missing_masks[schema.categorical_features[index].name] = missing_mask[index]
        names = (feature.name for feature in schema.features)
        missing_masks = {name: missing_masks[name] for name in names if name in missing_masks}
    if missing_masks and schema.imputer.strategy == "drop":
        row_index, name = min((int(mask.argmax()), name) for name, mask in missing_masks.items())
        raise InvalidInputError(
            ErrorCode.MISSING_VALUE,
            f"{quote_value(name)} is missing in {format_row_location(row_index)}, and this model was trained with "
            "missing=drop. Send the value, or train with another value of missing.",
        )
    return ImputedInputs(numbers, codes, missing_masks)
