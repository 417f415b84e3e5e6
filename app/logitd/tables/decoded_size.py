"""The limit on the text that a binary file decodes to. Such a file stores a repeated value only once."""

import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import LimitExceededError


def count_text_bytes(series: pl.Series) -> int:
    """Return the total length of the strings in `series`, at any depth. It does not copy them."""
    match series.dtype:
        case pl.String() | pl.Categorical() | pl.Enum():
            return int(series.alias("").cast(pl.String).str.len_bytes().cast(pl.Int64).sum())
        case pl.Binary():
            return int(series.alias("").bin.size().cast(pl.Int64).sum())
        case pl.List() | pl.Array():
            return count_text_bytes(series.alias("").explode())
        case pl.Struct():
            return sum(map(count_text_bytes, series.struct.unnest()))
        case _:
            return 0


def check_text_size(byte_count: int, file_size: int) -> None:
    max_bytes = max(file_size * limits.MAX_COMPRESSION_RATIO, limits.MIN_DECODED_TEXT_BYTES)
    if byte_count > max_bytes:
        raise LimitExceededError(
            ErrorCode.UNPACKS_TOO_LARGE,
            f"The file decodes to more than {max_bytes // limits.MB:,} MB of text, the limit for its size. "
            "Remove or shorten the columns that repeat long values.",
        )
