"""Matches the fields of a row or table to a model's training columns, by name or by position."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from logitd.codes import ErrorCode
from logitd.encoders.misspellings import MisspellingIndex
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.schema.features import TableSchema
from logitd.tables.cells import normalize_column_name


class ColumnMatch(NamedTuple):
    field_indices: dict[str, int]  # for each training column that is present
    ignored_fields: list[str]


class ColumnMatcher:
    def __init__(self, schema: TableSchema) -> None:
        self.schema = schema
        self.columns_by_key = {normalize_column_name(column): column for column in schema.columns}
        self.feature_names = [feature.name for feature in schema.features]

    @cached_property
    def columns_by_row_length(self) -> dict[int, list[str]]:
        """The training columns of a positional row, for each accepted row length."""
        layouts = [self.schema.columns, self._non_target_columns]
        # If only one column is not a feature, a row that is one value short is as likely to be a mistake.
        if len(self._non_target_columns) >= len(self.feature_names) + 2:
            layouts.append(self.feature_names)
        return {len(layout): layout for layout in layouts}

    def match_by_position(self, row_length: int) -> ColumnMatch:
        """Match a row without field names, or raise `wrong_width` if `row_length` is not accepted."""
        columns = self.columns_by_row_length.get(row_length)
        if columns is None:
            raise self._build_row_length_error(row_length)
        return ColumnMatch({column: index for index, column in enumerate(columns)}, [])

    def match_by_name(self, field_names: Sequence[str], location: str) -> ColumnMatch:
        """Match `field_names`, or raise if one is repeated or misspelled, or if none is a feature.

        `location` identifies the row or table in error messages.
        """
        field_indices = {}
        ignored_fields = []
        for index, field_name in enumerate(field_names):
            column = self.columns_by_key.get(normalize_column_name(field_name))
            if column is None:
                ignored_fields.append(field_name)
            elif column in field_indices:
                detail = f"The column {quote_value(column)} is given twice in {location}. Keep one."
                raise InvalidInputError(ErrorCode.REPEATED_COLUMN, detail)
            else:
                field_indices[column] = index

        absent_features = {name for name in self.feature_names if name not in field_indices}
        if absent_features:
            self._check_misspellings(ignored_fields, absent_features, location)
        if field_names and len(absent_features) == len(self.feature_names):
            raise InvalidInputError(
                ErrorCode.NO_KNOWN_FIELDS,
                f"None of the fields in {location} ({format_value_list(field_names)}) is a feature. "
                f"Use {format_value_list(self.feature_names)}.",
            )
        return ColumnMatch(field_indices, ignored_fields)

    def check_file_columns(self, column_names: Sequence[str], unknown_names: Sequence[str]) -> None:
        """Raise `unrelated_file` if a file lacks over half of the features and most of its columns are unknown."""
        column_keys = set(map(normalize_column_name, column_names))
        absent_names = [name for name in self.feature_names if normalize_column_name(name) not in column_keys]
        if 2 * len(absent_names) > len(self.feature_names) and 2 * len(unknown_names) > len(column_names):
            raise InvalidInputError(
                ErrorCode.UNRELATED_FILE,
                f"The file lacks {len(absent_names):,} of the model's {len(self.feature_names):,} features "
                f"({format_value_list(absent_names)}), and most of its columns are unknown to the model "
                f"({format_value_list(unknown_names)}). Check the file and the model, or add the features as empty "
                "columns.",
            )

    @cached_property
    def _non_target_columns(self) -> list[str]:
        return [column for column in self.schema.columns if column != self.schema.target]

    @cached_property
    def _misspelling_index(self) -> MisspellingIndex:
        return MisspellingIndex(self.feature_names)

    def _check_misspellings(self, ignored_fields: list[str], absent_features: set[str], location: str) -> None:
        for field_name in ignored_fields:
            for intended_feature in self._misspelling_index.find_similar_features(field_name):
                if intended_feature in absent_features:
                    quoted_feature = quote_value(intended_feature)
                    raise InvalidInputError(
                        ErrorCode.MISSPELT_FIELD,
                        f"The field {quote_value(field_name)} in {location} looks like a misspelling of "
                        f"{quoted_feature}, which is absent. Rename it, or send {quoted_feature} too, "
                        "as null if it is unknown.",
                    )

    def _build_row_length_error(self, row_length: int) -> InvalidInputError:
        columns = self._non_target_columns
        accepted_layouts = f"{len(columns)}: {format_value_list(columns)}, with or without the target"
        feature_count = len(self.feature_names)
        if feature_count < len(columns) and feature_count in self.columns_by_row_length:
            accepted_layouts += f", or just the {feature_count} features"
        return InvalidInputError(
            ErrorCode.WRONG_WIDTH,
            f"A row without column names has {row_length} values, but needs {accepted_layouts}. "
            "Send those, or name the columns as in training.",
        )
