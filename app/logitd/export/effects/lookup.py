"""Finds an effect by its name."""

from collections.abc import Callable

from logitd.codes import ErrorCode
from logitd.errors import NotFoundError, format_value_list, quote_value
from logitd.model.effects import list_effect_names
from logitd.tables.cells import normalize_column_name
from logitd.terms.spec import ModelSpec


def find_effect(spec: ModelSpec, name: str) -> tuple[str, ...]:
    """Return the features of an effect. A pair is found in either order, and case matters only to break a tie."""
    candidates = list(zip(list_effect_names(spec), spec.effects, strict=True))
    candidates += [(":".join(reversed(features)), features) for features in spec.effects if len(features) == 2]
    normalizers: list[Callable[[str], str]] = [str, normalize_column_name]
    for normalize in normalizers:
        for candidate, features in candidates:
            if normalize(candidate) == normalize(name):
                return features
    raise build_unknown_effect_error(spec, name)


def build_unknown_effect_error(spec: ModelSpec, name: str) -> NotFoundError:
    names = list_effect_names(spec)
    feature_count = len(spec.table_schema.features)
    # Pairs come first, because the list is truncated and the user knows the features already.
    names = names[feature_count:] + names[:feature_count]
    detail = f"The model has no effect {quote_value(name)}. Choose among {format_value_list(names)}."
    return NotFoundError(ErrorCode.UNKNOWN_EFFECT, detail)
