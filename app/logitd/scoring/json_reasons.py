"""Lays out the reasons of a batch as JSON numbers and the text between them, for `PredictionSerializer`."""

from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from logitd.arrays import Floats
from logitd.scoring.reasons import EffectReasons, FeatureValues, ReasonBatch

type ByteStrings = NDArray[Any]  # of Python objects

REASONS_PREFIX = b',"reasons":['
CONTRIBUTION_KEY = b',"contribution":'
SLOTS_PER_REASON = 2  # a numeric value and a contribution; any other value is part of a separator


class JsonSlots(NamedTuple):
    """Two (rows, slots) matrices. A slot is unused if its number is NaN."""

    separators: ByteStrings  # the text before each number
    numbers: Floats

    def slice_rows(self, rows: slice) -> JsonSlots:
        return JsonSlots(self.separators[rows], self.numbers[rows])


def build_reason_slots(reasons: ReasonBatch) -> JsonSlots:
    """A row's first slot is used if it has a reason. Its slots lack the enclosing `[` and `}]`."""
    row_count, reason_count = reasons.contributions.shape
    contributions = reasons.contributions.ravel()
    numbers = np.full((len(contributions), SLOTS_PER_REASON), np.nan)
    separator_indices = np.zeros(numbers.shape, np.intp)
    separators = [CONTRIBUTION_KEY]
    for effect in reasons.effects:
        cell_indices = effect.cell_indices
        value_texts, text_indices = _serialize_values(effect)
        prefix = b'{"name":%b,"value":' % orjson.dumps(effect.name)
        is_after_reason = cell_indices % reason_count > 0
        separator_indices[cell_indices, 0] = len(separators) + text_indices + len(value_texts) * is_after_reason
        separators += [delimiter + prefix + text for delimiter in (b"", b"},") for text in value_texts]

        effect_contributions = contributions[cell_indices]
        values = effect.values[0].numbers
        if len(effect.values) > 1 or values is None:
            numbers[cell_indices, 0] = effect_contributions
        else:
            numbers[cell_indices, 0] = np.where(text_indices, effect_contributions, values)
            numbers[cell_indices, 1] = np.where(text_indices, np.nan, effect_contributions)
    shape = (row_count, reason_count * SLOTS_PER_REASON)
    return JsonSlots(np.array(separators, object).take(separator_indices.reshape(shape)), numbers.reshape(shape))


def merge_reason_slots(
    separators: list[bytes], numbers: Floats, reasons: JsonSlots, next_row_starts: ByteStrings
) -> tuple[list[bytes], Floats]:
    """Append `reasons` to each row of the (rows, slots) `numbers`, and return all separators and numbers in order.

    `separators` has the text before and after each number. The one after a row's last number must end with
    `REASONS_PREFIX`. `next_row_starts` has the text that closes each row and starts the next.
    """
    trailing_separators = np.fromiter(separators, object, len(separators))[1:].reshape(numbers.shape)
    has_reasons = ~np.isnan(reasons.numbers[:, 0])
    # Here, each separator follows its number, so a row ends with the start of the next row.
    row_ends = np.where(has_reasons, np.array(b"}]", object), trailing_separators[:, -1])
    row_ends[~has_reasons] += b"]"
    trailing_separators[has_reasons, -1] += reasons.separators[has_reasons, 0]
    all_separators = np.column_stack([trailing_separators, reasons.separators[:, 1:], row_ends + next_row_starts])
    all_numbers = np.hstack([numbers, reasons.numbers])
    is_used = np.hstack([np.ones(numbers.shape, bool), ~np.isnan(reasons.numbers)])
    has_separator = np.column_stack([is_used[:, 1:], np.ones_like(has_reasons)])
    return [separators[0], *all_separators[has_separator].tolist()], all_numbers[is_used]


def _serialize_values(effect: EffectReasons) -> tuple[list[bytes], NDArray[Any]]:
    """Return the texts between the key `value` and the next number, and the index of each reason's text."""
    first_values = effect.values[0]
    if len(effect.values) > 1:
        pairs = zip(*map(_list_values, effect.values), strict=True)
        return [orjson.dumps(pair) + CONTRIBUTION_KEY for pair in pairs], np.arange(len(effect.cell_indices))
    if first_values.numbers is None:
        return [orjson.dumps(text) + CONTRIBUTION_KEY for text in first_values.texts], first_values.text_indices
    return [b"", b"null" + CONTRIBUTION_KEY], np.isnan(first_values.numbers)


def _list_values(values: FeatureValues) -> list[Any]:
    """orjson writes NaN as null."""
    array = np.array(values.texts, object).take(values.text_indices) if values.numbers is None else values.numbers
    return list(array.tolist())
