"""Infers the classes of the target, and the positive class, from the counts of its labels."""

import re
from collections import Counter
from typing import NamedTuple

from logitd import limits
from logitd.codes import ErrorCode, WarningCode
from logitd.discovery.categories import merge_level_variants, resolve_level_index, sort_levels
from logitd.encoders.labels import build_too_many_classes_error
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.record import ModelWarning
from logitd.schema.features import Label
from logitd.schema.levels import INTEGER_PATTERN, build_boolean_aliases
from logitd.tables.cells import is_numeric_text, normalize_level, parse_number
from logitd.tables.summary_rows import compute_rounding_tolerance
from logitd.tables.type_counts import MAX_LOW_CARDINALITY

# The second class of each pair is positive by convention, so choosing it needs no warning.
CONVENTIONAL_CLASS_PAIRS = [["0", "1"], ["false", "true"], ["no", "yes"], ["f", "t"], ["n", "y"]]
MIN_PROPORTION_CLASSES = 4  # 0, 0.5 and 1 are also the results of a game
MIN_COUNT_CLASSES = 4
MIN_SUMMARIZED_ROWS = 10
MIN_TOTAL_FACTOR = 2  # a label that equals the sum of the others must also exceed their maximum by this factor
MAX_COUNT_TAIL_FRACTION = 0.1  # the rows of a count's highest value, relative to those of its most common one
COUNT_NAME_PATTERN = re.compile(r"(?:^|[\W_])(?:n|num|counts?|successes|events|cases|deaths)(?:$|[\W_])", re.IGNORECASE)
MISSING_CODE_PATTERN = re.compile(r"-?9{2,}|-9|9")
NOT_CLASSES_REMEDY = (
    "For counts or proportions of successes, name the column of trial counts in the option trials, or send a row "
    "for each class with its count in a weight column. "
    "If the values are classes, list the target in categorical."
)


class TargetClasses(NamedTuple):
    classes: list[Label]
    aliases: dict[str, str]  # maps each merged variant to its class
    positive_class: Label | None  # None for more than two classes
    warnings: list[ModelWarning]


def infer_target_classes(
    target: str,
    label_counts: Counter[str],
    requested_positive: bool | str | None,
    requested_order: list[str] | None = None,
    *,
    is_categorical: bool = False,
) -> TargetClasses:
    """Return the sorted classes: integers or booleans if every label is one, otherwise strings.

    With `is_categorical`, numbers are classes even if they look like proportions or counts. `requested_order`
    implies that, and replaces the sorting.
    """
    merged = merge_level_variants(label_counts)
    class_counts = merged.level_counts
    aliases = merged.aliases
    warnings = merged.build_warnings(target)
    class_names = sort_levels(class_counts)
    _check_target_cardinality(target, class_names, class_counts.total(), is_listed=requested_order is not None)
    if not is_categorical and requested_order is None:
        _check_summary_labels(target, class_counts)
        warnings += _check_proportions(target, class_names) + _check_counts(target, class_names, class_counts)
        warnings += _check_placeholders(target, class_names)
    aliases = build_boolean_aliases(class_names) | aliases
    normalized_names = [normalize_level(name) for name in class_names]

    classes: list[Label] = list(class_names)
    if all(map(_is_int64, class_names)):
        classes = [int(name) for name in class_names]
    elif normalized_names == ["false", "true"]:
        classes = [False, True]
        aliases = {}

    if requested_order is not None:
        classes = [classes[index] for index in _resolve_class_order(target, requested_order, class_names, aliases)]
        return TargetClasses(classes, aliases, classes[1] if len(classes) == 2 else None, warnings)

    if len(classes) > 2:
        if requested_positive is not None:
            raise InvalidInputError(
                ErrorCode.CONFLICTING_OPTIONS,
                f"The option positive requires two classes, but the target has {len(classes)}. Omit the option.",
            )
        return TargetClasses(classes, aliases, None, warnings)

    positive_index = 1
    if requested_positive is not None:
        positive_index = resolve_level_index("positive", requested_positive, target, class_names, aliases)
    elif normalized_names not in CONVENTIONAL_CLASS_PAIRS:
        message = (
            f"The positive class is {quote_value(class_names[1])}, the last in sorted order. "
            f"For probabilities of {quote_value(class_names[0])} instead, name it in the option positive."
        )
        warnings.append(ModelWarning(code=WarningCode.POSITIVE_GUESSED, column=target, message=message))
    return TargetClasses(classes, aliases, classes[positive_index], warnings)


def _resolve_class_order(target: str, labels: list[str], class_names: list[str], aliases: dict[str, str]) -> list[int]:
    """Return the index in `class_names` of each of `labels`, which must name every class once."""
    indices = [resolve_level_index("ordinal", label, target, class_names, aliases) for label in labels]
    index_counts = Counter(indices)
    repeated_names = [class_names[index] for index, count in index_counts.items() if count > 1]
    unlisted_names = [name for index, name in enumerate(class_names) if index not in index_counts]
    if repeated_names:
        detail = f"The option ordinal lists the class {format_value_list(repeated_names)} more than once. List it once."
        raise InvalidInputError(ErrorCode.BAD_OPTION, detail)
    if unlisted_names:
        raise InvalidInputError(
            ErrorCode.BAD_OPTION,
            f"The option ordinal lacks {format_value_list(unlisted_names)} of the target {quote_value(target)}. "
            "List all classes, at least two, from lowest to highest. List a value that is no class in missing_values.",
        )
    return indices


def _is_int64(text: str) -> bool:
    return INTEGER_PATTERN.fullmatch(text) is not None and abs(int(text)) < 2**63


def _check_summary_labels(target: str, class_counts: Counter[str]) -> None:
    """Reject a label of one row that is the sum or the mean of the repeated labels, which must be whole numbers.

    The readers skip such a row only at the ends of a text file or a sheet.
    """
    repeated_counts = {name: count for name, count in class_counts.items() if count > 1}
    row_count = sum(repeated_counts.values())
    if row_count < MIN_SUMMARIZED_ROWS or len(repeated_counts) < 2 or not all(map(_is_int64, repeated_counts)):
        return
    total = sum(int(name) * count for name, count in repeated_counts.items())
    max_label = max(map(int, repeated_counts))
    for name in sorted(class_counts.keys() - repeated_counts.keys()):
        value = parse_number(name)
        if value is None:
            continue
        is_total = value == total and value > MIN_TOTAL_FACTOR * max_label
        is_mean = not value.is_integer() and abs(value - total / row_count) <= compute_rounding_tolerance(value)
        if is_total or is_mean:
            raise InvalidInputError(
                ErrorCode.NOT_CLASSES,
                f"The label {quote_value(name)} in the target {quote_value(target)} occurs once, and is the "
                f"{'total' if is_total else 'average'} of the other labels. Delete that summary row. "
                "If it is a class, list the target in categorical.",
            )


def _check_proportions(target: str, class_names: list[str]) -> list[ModelWarning]:
    """Reject a target of percentages or of numbers from 0 to 1, or return a warning if it has only three."""
    if len(class_names) < 3 or not all(map(_is_proportion, class_names)):
        return []
    return _report_numeric_target(
        target, class_names, "proportions", is_certain=len(class_names) >= MIN_PROPORTION_CLASSES
    )


def _is_proportion(text: str) -> bool:
    values = (parse_number(text, decimal, "%") for decimal in ".,")
    return any(value is not None and 0 <= value <= (100 if "%" in text else 1) for value in values)


def _check_counts(target: str, class_names: list[str], class_counts: Counter[str]) -> list[ModelWarning]:
    """Reject a target of mostly distinct whole numbers, or return a warning if it is named or distributed as a count.

    Numbered classes and ratings have no gaps, and rarely start at 0 and end in a thin tail.
    """
    if len(class_names) < MIN_COUNT_CLASSES or not all(_is_int64(name) and int(name) >= 0 for name in class_names):
        return []
    lowest_value = int(class_names[0])
    has_gaps = int(class_names[-1]) - lowest_value >= len(class_names)
    is_mostly_unique = len(class_names) > class_counts.total() / 2
    has_thin_tail = class_counts[class_names[-1]] <= MAX_COUNT_TAIL_FRACTION * max(class_counts.values())
    if is_mostly_unique or COUNT_NAME_PATTERN.search(target) or (has_thin_tail and (has_gaps or lowest_value == 0)):
        return _report_numeric_target(target, class_names, "counts", is_certain=is_mostly_unique and has_gaps)
    return []


def _check_placeholders(target: str, class_names: list[str]) -> list[ModelWarning]:
    """Return a warning if some classes may stand for a missing label, and at least two others remain."""
    placeholders = _find_placeholders(class_names)
    if not placeholders or len(class_names) - len(placeholders) < 2:
        return []
    message = (
        f"The target's classes include {format_value_list(placeholders)}, unlike its other values. If that denotes "
        "a missing label, list it in missing_values. If it is a class, list the target in categorical."
    )
    return [ModelWarning(code=WarningCode.MARKER_AS_LEVEL, column=target, message=message)]


def _find_placeholders(class_names: list[str]) -> list[str]:
    """Return the words and the isolated codes such as 99 among numbers, or else the punctuation among words."""
    digitless_names = [name for name in class_names if not any(map(str.isdigit, name))]
    other_names = [name for name in class_names if name not in digitless_names]
    if len(other_names) < 2 or not all(map(_is_int64, other_names)):
        has_signs = "+" in class_names  # a minus is then a test result
        return [] if has_signs else [name for name in class_names if not name.strip("-\u2013\u2014_.?*/")]
    codes = [name for name in other_names if MISSING_CODE_PATTERN.fullmatch(name)]
    values = [int(name) for name in other_names if name not in codes]
    is_consecutive = bool(values) and max(values) - min(values) < len(values)
    isolated_codes = [code for code in codes if is_consecutive and not min(values) - 2 <= int(code) <= max(values) + 2]
    return digitless_names + isolated_codes


def _report_numeric_target(
    target: str, class_names: list[str], value_kind: str, *, is_certain: bool
) -> list[ModelWarning]:
    """Raise `not_classes` if `is_certain`, and otherwise return a warning."""
    cause = f"The values of the target {quote_value(target)} ({format_value_list(class_names)}) look like {value_kind}"
    if is_certain:
        raise InvalidInputError(ErrorCode.NOT_CLASSES, f"{cause}, not classes. {NOT_CLASSES_REMEDY}")
    message = f"{cause}, but each was fitted as an unordered class. {NOT_CLASSES_REMEDY}"
    return [ModelWarning(code=WarningCode.NUMERIC_TARGET, column=target, message=message)]


def _check_target_cardinality(target: str, class_names: list[str], row_count: int, *, is_listed: bool) -> None:
    """Reject a target with one class, too many classes, or values that look continuous or unique and are not listed."""
    class_count = len(class_names)
    if class_count < 2:
        raise InvalidInputError(
            ErrorCode.ONE_CLASS,
            f"The target {quote_value(target)} has only the class {format_value_list(class_names)}; "
            "a blank, NA or null is not a class. Send rows of two or more classes.",
        )
    if class_count > limits.MAX_CLASSES:
        raise build_too_many_classes_error(target, class_count)
    non_integer_count = sum(is_numeric_text(name) and not name.lstrip("-").isdigit() for name in class_names)
    is_mostly_unique = class_count > row_count / 2
    is_continuous = non_integer_count > class_count / 2
    if class_count > MAX_LOW_CARDINALITY and (is_mostly_unique or is_continuous) and not is_listed:
        raise InvalidInputError(
            ErrorCode.NOT_CLASSES,
            f"The target {quote_value(target)} has {class_count:,} distinct values in {row_count:,} rows, such as "
            f"{format_value_list(class_names[:3])}, so it contains measurements, proportions, counts or identifiers, "
            "not classes. Choose another target, or group its values. For successes out of trials, set trials.",
        )
