"""Vectorized scans of a chunk of delimited text, for the checks around polars' CSV parser."""

import re
from collections.abc import Iterator

import numpy as np

from logitd.arrays import Ints

WINDOW_BYTES = 1 << 18  # small enough for the CPU cache


def count_occurrences(chunk: bytes, pattern: bytes) -> int:
    """Count a one-byte or two-byte `pattern`, including overlaps. Several times faster than `bytes.count`."""
    windows = _iter_windows(chunk, overlap=len(pattern) - 1)
    if len(pattern) == 1:
        masks = (window == pattern[0] for window in windows)
    else:
        masks = ((window[:-1] == pattern[0]) & (window[1:] == pattern[1]) for window in windows)
    return sum(int(np.count_nonzero(mask)) for mask in masks)


def has_bare_carriage_return(chunk: bytes) -> bool:
    """Return whether `chunk` has a CR without a following LF. That ends a line, but not for polars."""
    return b"\r" in chunk and count_occurrences(chunk, b"\r") != count_occurrences(chunk, b"\r\n")


def has_possible_prefixed_integer(chunk: bytes, delimiter: str) -> bool:
    """Return whether some cell may start like 007 or +44, whose prefix would be lost in an integer column."""
    if re.match(b"[0+][0-9]", chunk):
        return True
    for window in _iter_windows(chunk, overlap=2):
        previous_bytes = window[:-2]
        # The bytes up to the quotation mark include the line ends, the tab and the space.
        match_mask = (previous_bytes <= ord('"')) | (previous_bytes == ord(delimiter))
        match_mask &= (window[1:-1] == ord("0")) | (window[1:-1] == ord("+"))
        match_mask &= window[2:] - ord("0") < 10  # unsigned, so a byte below "0" wraps around
        if match_mask.any():
            return True
    return False


def collapse_spaces(chunk: bytes) -> bytes:
    """Reduce each run of spaces to one, and remove carriage returns and the spaces at both ends of each line."""
    padded_bytes = np.frombuffer(b"\n" + chunk.replace(b"\r", b""), np.uint8)
    previous_bytes = padded_bytes[:-1]
    current_bytes = padded_bytes[1:]
    redundant_mask = (current_bytes == ord(" ")) & ((previous_bytes == ord(" ")) | (previous_bytes == ord("\n")))
    return bytes(current_bytes[~redundant_mask].data).replace(b" \n", b"\n")


def _iter_windows(chunk: bytes, *, overlap: int) -> Iterator[Ints]:
    """Yield `chunk` as arrays of bytes, each of which shares its last `overlap` bytes with the next."""
    chunk_bytes = np.frombuffer(chunk, np.uint8)
    for start_index in range(0, len(chunk_bytes) - overlap, WINDOW_BYTES):
        yield chunk_bytes[start_index : start_index + WINDOW_BYTES + overlap]
