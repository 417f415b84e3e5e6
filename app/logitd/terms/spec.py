"""The model specification, which training, scoring, explanation and export all derive from."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, takewhile
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from logitd.arrays import Floats, Ints
from logitd.glm.families import Binomial, Family, Multinomial, Ordinal
from logitd.record import StoredRecord
from logitd.schema.features import TableSchema
from logitd.terms.bases import BaseBasis, LevelBasis, LinearBasis, SplineBasis
from logitd.terms.term import Term


@dataclass(frozen=True)
class TermLayout:
    """The terms after the intercept. It is far smaller than a ModelSpec, so it is cheap to send to Dask workers."""

    linear_inputs: slice | Ints  # of the leading linear terms, whose columns are the inputs themselves
    other_terms: Sequence[Term]
    gap_count: int = 0  # the empty columns after the terms


class ModelSpec(StoredRecord):
    """The only owner of column order: the intercept, the dense terms, the sparse terms, then `gap_columns`."""

    table_schema: TableSchema = Field(alias="table")
    terms: list[Term] = Field(min_length=2)
    family: Family

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        intercept, *other_terms = self.terms
        if intercept.bases or not all(term.bases for term in other_terms):
            raise ValueError("the intercept must be the first term, and no other")
        if not all(term.is_dense for term in self.terms[: sum(term.is_dense for term in self.terms)]):
            raise ValueError("dense terms must precede sparse terms")
        if not all(self._is_valid_basis(basis) for term in other_terms for basis in term.bases):
            raise ValueError("every basis must match its feature")
        if self.family != select_family(self.table_schema):
            raise ValueError("the family must match the classes")
        return self

    def _is_valid_basis(self, basis: BaseBasis) -> bool:
        is_named_input = self.table_schema.input_indices.get(basis.feature) == basis.input_index
        return is_named_input and basis.is_valid_for(self.table_schema)

    @cached_property
    def term_slices(self) -> list[slice[int, int, None]]:
        """The columns of each term."""
        boundaries = accumulate((term.width for term in self.terms), initial=0)
        return [slice(start, stop) for start, stop in pairwise(boundaries)]

    @property
    def column_count(self) -> int:
        return self.term_slices[-1].stop + self.family.gap_count

    @property
    def gap_columns(self) -> range:
        """The columns of the family's own parameters. They belong to no term, and all their values are 0."""
        return range(self.term_slices[-1].stop, self.column_count)

    @property
    def coefficient_count(self) -> int:
        return self.family.score_count * self.column_count

    @cached_property
    def dense_column_count(self) -> int:
        """The number of dense columns after the intercept."""
        return sum(term.width for term in self.terms[1:] if term.is_dense)

    @cached_property
    def column_names(self) -> list[str]:
        names = [name for term in self.terms for name in term.list_column_names(self.table_schema)]
        return names + ["(log gap)"] * self.family.gap_count

    @cached_property
    def effects(self) -> dict[tuple[str, ...], list[int]]:
        """The indices of the terms of each feature or pair: the main effects in table order, then the pairs."""
        effects: dict[tuple[str, ...], list[int]] = {(feature.name,): [] for feature in self.table_schema.features}
        for term_index, term in enumerate(self.terms[1:], start=1):
            effects.setdefault(term.features, []).append(term_index)
        return effects

    @cached_property
    def reference_columns(self) -> list[int]:
        """The columns of each reference level, in main effects and in interactions."""
        is_reference = np.zeros(self.column_count, bool)
        for term, term_slice in zip(self.terms, self.term_slices, strict=True):
            for axis, basis in enumerate(term.bases):
                feature = basis.get_feature(self.table_schema) if isinstance(basis, LevelBasis) else None
                if feature and feature.reference is not None:
                    term_mask = is_reference[term_slice].reshape(term.shape).swapaxes(0, axis)
                    term_mask[feature.levels.index(feature.reference)] = True
        return list(np.flatnonzero(is_reference).tolist())

    @cached_property
    def offset_columns(self) -> list[int]:
        pairs = zip(self.terms, self.term_slices, strict=True)
        return [term_slice.start for term, term_slice in pairs if term.constraint == "offset"]

    @cached_property
    def unpenalized_columns(self) -> list[int]:
        is_unpenalized = self.repeat_by_column([term.penalty_kind == "none" for term in self.terms])
        return [*np.flatnonzero(is_unpenalized).tolist(), *self.gap_columns]

    @cached_property
    def has_curves(self) -> bool:
        return any(term.has_curve for term in self.terms)

    @cached_property
    def has_penalized_curves(self) -> bool:
        bases = (basis for term in self.terms for basis in term.bases)
        return any(isinstance(basis, SplineBasis) and basis.degree == 1 for basis in bases)

    @cached_property
    def has_bins(self) -> bool:
        return any(term.is_binned for term in self.terms)

    @property
    def has_monotone_terms(self) -> bool:
        return any(term.constraint in ("increasing", "decreasing") for term in self.terms)

    @cached_property
    def term_layout(self) -> TermLayout:
        linear_terms = takewhile(lambda term: term.is_linear, self.terms[1:])
        input_indices = [term.bases[0].input_index for term in linear_terms]
        other_terms = self.terms[1 + len(input_indices) :]
        if input_indices == list(range(len(input_indices))):
            return TermLayout(slice(len(input_indices)), other_terms, self.family.gap_count)
        return TermLayout(np.array(input_indices), other_terms, self.family.gap_count)

    def repeat_by_column(self, term_values: Sequence[float]) -> Floats:
        """Expand one value for each term to one for each column. The gap columns get 0."""
        values = np.repeat(term_values, [term_slice.stop - term_slice.start for term_slice in self.term_slices])
        return np.concatenate([values, np.zeros(self.family.gap_count, values.dtype)])

    def find_terms(self, columns: Iterable[int]) -> list[Term]:
        """Return the distinct terms that own `columns`, in that order and without the intercept."""
        term_indices = (bisect_right(self.term_slices, column, key=lambda item: item.start) - 1 for column in columns)
        return [self.terms[term_index] for term_index in dict.fromkeys(term_indices) if term_index]

    def replace_terms(self, terms: Iterable[Term]) -> ModelSpec:
        """Return the specification of `terms`, with the dense ones moved before the sparse ones."""
        return self.replace_fields(terms=sorted(terms, key=lambda term: not term.is_dense))

    def replace_schema(self, schema: TableSchema) -> ModelSpec:
        """Return the same terms for a schema that an update has extended."""
        terms = [term.map_bases(lambda basis: basis.adapt_to_schema(schema)) for term in self.terms]
        return self.replace_fields(table_schema=schema, terms=terms)

    def map_columns(self, previous_spec: ModelSpec) -> Ints:
        """Return the column here of each column of `previous_spec`, which has the same terms but fewer levels."""
        columns = []
        for term, term_slice, previous_term in zip(self.terms, self.term_slices, previous_spec.terms, strict=True):
            term_columns = np.arange(term_slice.start, term_slice.stop).reshape(term.shape)
            columns.append(term_columns[tuple(map(slice, previous_term.shape))].ravel())
        return np.concatenate([*columns, np.array(self.gap_columns, int)])


def select_family(schema: TableSchema) -> Family:
    if len(schema.classes) > 2:
        family_type = Ordinal if schema.is_ordinal else Multinomial
        return family_type(class_count=len(schema.classes))
    return Binomial(positive_class_index=0 if schema.positive == schema.classes[0] else 1)


def build_linear_terms(schema: TableSchema) -> list[Term]:
    """Return the intercept and one main effect for each feature."""
    terms = [Term(bases=(), penalty_kind="none")]
    for input_index, feature in enumerate(schema.input_features):
        if feature.type == "categorical":
            terms.append(Term(bases=(LevelBasis.from_feature(feature, input_index),)))
            continue
        bases = (LinearBasis(feature=feature.name, input_index=input_index),)
        if feature.is_offset:
            terms.append(Term(bases=bases, penalty_kind="none", constraint="offset"))
        else:
            terms.append(Term(bases=bases))
    return terms


def list_penalty_strengths(terms: Sequence[Term], l2: float) -> list[float]:
    """Return the strength of each term where one L2 strength applies to all penalized terms."""
    return [0.0 if term.penalty_kind == "none" else l2 for term in terms]
