"""Parses the request headers that have a grammar: Accept, Prefer and Content-Type."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from python_multipart.multipart import parse_options_header

# An element of a comma-separated list. A quoted string may contain commas.
LIST_ELEMENT_PATTERN = re.compile(r'(?:[^,"]|"[^"]*")+')
QUALITY_PATTERN = re.compile(r";\s*q\s*=\s*(?P<quality>[01](?:\.[0-9]*)?|\.[0-9]+)")
WAIT_PATTERN = re.compile(r'wait\s*=\s*"?(?P<seconds>[0-9]{1,9}(?:\.[0-9]+)?)')
NON_ENCODING_CHARSETS = (b"binary", b"unknown-8bit")  # `file --mime` reports these


def split_list_header(header: str) -> Iterator[str]:
    """Yield the nonempty elements of a comma-separated `header`, in lowercase."""
    elements = (element.strip() for element in LIST_ELEMENT_PATTERN.findall(header.lower()))
    return filter(None, elements)


@lru_cache(maxsize=64)
def negotiate_media_type(accept_header: str, media_types: tuple[str, ...]) -> str:
    """Return the best of `media_types` for `accept_header`, or the first if none is acceptable.

    A type has the quality of the most specific range that matches it. Ties go to the more specific range, then to
    the earlier range, then to the earlier type.
    """
    qualities = _parse_qualities(split_list_header(accept_header))
    media_ranges = list(qualities)

    def rank_media_type(media_type: str) -> tuple[float, ...]:
        major_type, _, _ = media_type.partition("/")
        for generality, media_range in enumerate([media_type, f"{major_type}/*", "*/*"]):
            if media_range in qualities:
                quality = qualities[media_range]
                return (quality, -generality, -media_ranges.index(media_range)) if quality else ()
        return ()

    return max(media_types, key=rank_media_type)


def parse_wait_timeout(prefer_header: str) -> float | None:
    """Return how many seconds the client will wait, or None if it waits until the job ends."""
    preferences = [element.partition(";")[0].strip() for element in split_list_header(prefer_header)]
    for preference in preferences:
        if wait_match := WAIT_PATTERN.match(preference):
            return float(wait_match["seconds"])
    return 0 if "respond-async" in preferences else None


def parse_charset(content_type: bytes) -> str | None:
    _, parameters = parse_options_header(content_type.lower())
    charset = parameters.get(b"charset")
    if not charset or charset in NON_ENCODING_CHARSETS:
        return None
    return charset.decode("latin-1")


def _parse_qualities(accept_elements: Iterable[str]) -> dict[str, float]:
    """Return the highest quality of each media range, in the order of their first occurrences."""
    qualities: dict[str, float] = {}
    for element in accept_elements:
        media_range = element.partition(";")[0].strip()
        quality_match = QUALITY_PATTERN.search(element)
        quality = float(quality_match["quality"]) if quality_match else 1.0
        qualities[media_range] = max(quality, qualities.get(media_range, 0))
    return qualities
