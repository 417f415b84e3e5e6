"""Decoding of Stata, SPSS and SAS files to Python values. It runs in the subprocess of `run_decoder`."""

import io
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

BATCH_CELLS = 2_000_000


class Variable(NamedTuple):
    name: str
    values: list[Any]  # None for every kind of missing value
    storage_type: str  # string, int8, int16, int32, float or double
    display_format: str
    value_labels: dict[Any, str]


def decode_variables(content: bytes, reader_name: str, encoding: str | None) -> Iterator[list[Variable]]:
    """Yield at least one batch of rows, read by the pyreadstat function `reader_name`."""
    import pyreadstat

    read_file = getattr(pyreadstat, reader_name)
    # pyreadstat's own conversion misses most of Stata's date formats, and wraps a duration at 24 hours.
    keywords: dict[str, Any] = {"output_format": "dict", "disable_datetime_conversion": True}
    if encoding and reader_name != "read_por":
        keywords["encoding"] = encoding
    _, metadata = read_file(io.BytesIO(content), metadataonly=True, **keywords)
    batch_size = BATCH_CELLS // max(len(metadata.column_names), 1) + 1
    for row_offset in count(0, batch_size):
        values_by_name, metadata = read_file(
            io.BytesIO(content), row_offset=row_offset, row_limit=batch_size, **keywords
        )
        yield [
            Variable(
                name,
                values,
                storage_type=metadata.readstat_variable_types[name],
                display_format=metadata.original_variable_types[name] or "",
                value_labels=metadata.variable_value_labels.get(name, {}),
            )
            for name, values in values_by_name.items()
        ]
        if max(map(len, values_by_name.values()), default=0) < batch_size:
            return
