"""Resolves the options terms, splines, interactions and monotone to the features of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from logitd.codes import ErrorCode
from logitd.discovery.roles import ColumnResolver
from logitd.errors import InvalidInputError, quote_value
from logitd.options import TrainOptions
from logitd.schema.features import TableSchema
from logitd.terms.term import Direction

type FeaturePair = tuple[str, str]


@dataclass(frozen=True)
class TermRequest:
    curves: frozenset[str]  # the features that get a curve, if they have enough distinct values
    splines: frozenset[str]  # those of `curves` that were named
    interactions: Sequence[FeaturePair]
    directions: Mapping[str, Direction]

    @property
    def surfaces(self) -> list[FeaturePair]:
        """The interactions that are penalized surfaces. A product of unbounded values could not be monotone."""
        return [pair for pair in self.interactions if not (self.curves | set(self.directions)).isdisjoint(pair)]


def resolve_term_request(schema: TableSchema, options: TrainOptions) -> TermRequest:
    resolver = _FeatureResolver(schema)
    splines = frozenset(resolver.resolve_numeric_feature("splines", name) for name in options.splines)
    curves = splines
    if options.terms != "linear":
        curves = frozenset(feature.name for feature in schema.numeric_features if not feature.is_offset)
    pairs: dict[frozenset[str], FeaturePair] = {}
    for pair in map(resolver.parse_interaction, options.interactions):
        pairs.setdefault(frozenset(pair), pair)
    directions: dict[str, Direction] = {}
    for name, direction in map(resolver.parse_constraint, options.monotone):
        if directions.setdefault(name, direction) != direction:
            detail = f"The option monotone makes {quote_value(name)} both increasing and decreasing. Keep one."
            raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
    return TermRequest(curves, splines, list(pairs.values()), directions)


class _FeatureResolver:
    def __init__(self, schema: TableSchema) -> None:
        self._features = {feature.name: feature for feature in schema.features}
        self._columns = ColumnResolver(schema.columns)

    def resolve_feature(self, option_name: str, requested_name: str) -> str:
        name = self._columns.resolve_name(option_name, requested_name)
        feature = self._features.get(name)
        if feature is None or (feature.type != "categorical" and feature.is_offset):
            raise InvalidInputError(
                ErrorCode.BAD_OPTION,
                f"The option {option_name} names {quote_value(name)}, which is not a feature with a coefficient: "
                "it is the target, the weight, the offset or an unused column.",
            )
        return name

    def resolve_numeric_feature(self, option_name: str, requested_name: str) -> str:
        name = self.resolve_feature(option_name, requested_name)
        if self._features[name].type == "categorical":
            detail = f"The option {option_name} requires numbers or dates, but {quote_value(name)} is categorical."
            raise InvalidInputError(ErrorCode.BAD_OPTION, detail)
        return name

    def parse_interaction(self, text: str) -> FeaturePair:
        """Either name can contain a colon, so the first split into two columns wins."""
        splits = [(text[:index], text[index + 1 :]) for index, character in enumerate(text) if character == ":"]
        valid_splits = [split for split in splits if all(map(self._columns.find_column, split))]
        if valid_splits or len(splits) == 1:
            left, right = (self.resolve_feature("interactions", name) for name in (valid_splits or splits)[0])
            if left != right:
                return left, right
        detail = f"The interaction {quote_value(text)} does not have the form a:b for two different features."
        raise InvalidInputError(ErrorCode.BAD_OPTION, detail)

    def parse_constraint(self, text: str) -> tuple[str, Direction]:
        name, _, requested_direction = text.rpartition("=")
        for direction in get_args(Direction.__value__):
            if name and requested_direction.strip().lower() == direction:
                return self.resolve_numeric_feature("monotone", name), direction
        detail = f"The option monotone cannot be {quote_value(text)}. Use column=increasing or column=decreasing."
        raise InvalidInputError(ErrorCode.BAD_OPTION, detail)
