"""Converts strings to level codes in ONNX, which cannot trim a string but can match it to a regular expression."""

import itertools
from collections.abc import Mapping
from decimal import Decimal

from onnx import TensorProto

from logitd.export.level_variants import INVALID_CODE, ISO_DATE_REGEX, WHITESPACE, LevelVariants
from logitd.export.onnx_graph import Graph
from logitd.schema.levels import UNSEEN_CODE

# RE2 limits the size of a compiled expression. A longer level matches only as it is stored.
MAX_PATTERN_LENGTH = 500
MAX_ALTERNATIVES = 255
CODE_OFFSET = 1 - INVALID_CODE  # makes every code positive, so that 0 can mean no match


def add_level_codes(graph: Graph, input_name: str, variants: LevelVariants) -> str:
    """Add the [n] codes of an [n, 1] string input."""
    strings = graph.add_node("Squeeze", input_name, graph.add_constant([1]))
    offset_codes = graph.add_node(
        "LabelEncoder",
        strings,
        domain="ai.onnx.ml",
        keys_strings=list(dict.fromkeys(variants.tokens)),
        values_int64s=[variants.get_code(token) + CODE_OFFSET for token in dict.fromkeys(variants.tokens)],
        default_int64=0,
    )
    fallbacks = [_add_pattern_lookup(graph, strings, rule) for rule in _list_rules(variants) if rule]
    for fallback in [*fallbacks, graph.add_constant([UNSEEN_CODE + CODE_OFFSET])]:
        is_unmatched = graph.add_node("Equal", offset_codes, graph.add_constant([0]))
        offset_codes = graph.add_node("Where", is_unmatched, fallback, offset_codes)
    return graph.add_node("Sub", offset_codes, graph.add_constant([CODE_OFFSET]))


def _list_rules(variants: LevelVariants) -> list[dict[str, int]]:
    """Return codes by pattern, in order of precedence. In one rule, no string matches patterns of two codes."""
    exact_rule = {_escape_text(text): code for text, code in variants.exact_codes.items()}
    caseless_rule = {}
    for text, code in variants.caseless_codes.items():
        # RE2 folds one character to one, so it needs both ß and ss.
        for form in (text.casefold(), text.lower() if text.isascii() else text):
            caseless_rule[f"(?i:{_escape_text(form)})"] = code
    value_rule = {_build_number_pattern(number): code for number, code in variants.number_codes.items()}
    for date in filter(ISO_DATE_REGEX.fullmatch, variants.tokens):
        value_rule[rf"{date} 00:00:00(?:\.0+)?"] = variants.get_code(date)
    rules = [
        {pattern: code for pattern, code in rule.items() if len(pattern) <= MAX_PATTERN_LENGTH}
        for rule in (exact_rule, caseless_rule, value_rule)
    ]
    normalized, unnormalized = map(_escape_text, variants.alphabet)
    if unnormalized:
        rules.append({f"(?i:[{normalized}])*[{unnormalized}](?i:[{normalized}{unnormalized}])*": INVALID_CODE})
    return rules


def _add_pattern_lookup(graph: Graph, strings: str, codes_by_pattern: Mapping[str, int]) -> str:
    """Add the offset code of the pattern that each string matches, or 0.

    One node for each bit of the code matches all patterns with that bit set, so the levels need few nodes.
    """
    padding = f"[{_escape_text(WHITESPACE)}]*"
    batch_codes = []
    for batch in itertools.batched(codes_by_pattern.items(), MAX_ALTERNATIVES, strict=False):
        offset_codes = {pattern: code + CODE_OFFSET for pattern, code in batch}
        total = graph.add_constant([0])
        for bit in range(max(offset_codes.values()).bit_length()):
            alternatives = [pattern for pattern, code in offset_codes.items() if code >> bit & 1]
            if alternatives:
                pattern = f"{padding}(?:{'|'.join(alternatives)}){padding}"
                is_match = graph.add_node("RegexFullMatch", strings, pattern=pattern)
                bit_values = graph.add_node("Cast", is_match, to=TensorProto.INT64)
                total = graph.add_node("Add", total, graph.add_node("Mul", bit_values, graph.add_constant([1 << bit])))
        batch_codes.append(total)
    return graph.add_node("Max", *batch_codes)


def _build_number_pattern(number: str) -> str:
    """Return a pattern for `number` with trailing zeros, or in scientific notation."""
    if number == "0":
        return r"-?0\.0+(?:[eE][-+]?0?0)?|0,0{4,}"
    mantissa, exponent = f"{Decimal(number).normalize():e}".split("e")
    padded_number = _escape_text(number) + ("0*" if "." in number else r"(?:\.0+|,0{4,})")
    padded_mantissa = _escape_text(mantissa) + ("0*" if "." in mantissa else r"(?:\.0+)?")
    return f"{padded_number}|{padded_mantissa}[eE][{exponent[0]}]0?{exponent[1:]}"


def _escape_text(text: str) -> str:
    """Escape `text` for RE2, inside or outside a character class."""
    return "".join(
        rf"\x{ord(character):02x}" if character.isascii() and not character.isalnum() else character
        for character in text
    )
