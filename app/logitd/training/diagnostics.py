"""Warnings about the table and the fit. Each names its column or class, and a remedy."""

from collections.abc import Iterator, Sequence

import numpy as np

from logitd import limits
from logitd.codes import WarningCode
from logitd.errors import format_value_list
from logitd.optimizer.degeneracy import Redundancy, find_redundancies
from logitd.optimizer.objective import Objective
from logitd.optimizer.sampling import draw_sample
from logitd.optimizer.solvers.options import Solution
from logitd.optimizer.summary import Summary
from logitd.options import TrainOptions
from logitd.record import ModelWarning
from logitd.schema.features import TableSchema
from logitd.terms.spec import ModelSpec

MAX_CHECKED_DENSE_COLUMNS = 2000
RARE_CLASS_ROWS = 20
RARE_CLASS_FRACTION = 0.2  # of the largest class


def find_redundant_columns(objective: Objective, options: TrainOptions) -> list[Redundancy]:
    column_mask = objective.parameter_map.free_column_mask.copy()
    column_mask[objective.gap_start :] = False
    if not options.is_penalized:
        is_checkable = 0 < column_mask.sum() <= limits.MAX_HESSIAN_COEFFICIENTS
        return find_redundancies(objective, column_mask) if is_checkable else []
    # Under a penalty every level has a column, so levels are redundant by design, and harmlessly.
    sparse_start = objective.design.sparse_start
    column_mask[sparse_start:] = False
    if not 2 < sparse_start <= min(MAX_CHECKED_DENSE_COLUMNS, objective.summary.row_count / 2):
        return []
    redundancies = find_redundancies(draw_sample(objective, seed=0) or objective, column_mask)
    return [redundancy for redundancy in redundancies if redundancy.source_columns.any()]


def find_collinearity_warnings(
    spec: ModelSpec, redundancies: Sequence[Redundancy], *, is_fixed: bool
) -> Iterator[ModelWarning]:
    """`is_fixed` says whether the exactly redundant columns were fixed at 0."""
    redundancies_by_term: dict[str, list[Redundancy]] = {}
    for redundancy in redundancies:
        (term,) = spec.find_terms([redundancy.column])
        # Features that are missing together have equal indicators, which is no fault of the table.
        involved_terms = [term, *spec.find_terms(redundancy.source_columns.tolist())]
        if not any(involved_term.is_zero_indicator for involved_term in involved_terms):
            redundancies_by_term.setdefault(term.name, []).append(redundancy)
    for term_name, term_redundancies in redundancies_by_term.items():
        exact_redundancies = [redundancy for redundancy in term_redundancies if redundancy.is_exact]
        names = [spec.column_names[redundancy.column] for redundancy in exact_redundancies or term_redundancies]
        source_columns = np.concatenate([redundancy.source_columns for redundancy in term_redundancies])
        sources = format_value_list(term.name for term in spec.find_terms(source_columns.tolist())) or "the intercept"
        degree = "exactly" if exact_redundancies else "almost exactly"
        if exact_redundancies and is_fixed:
            consequence = "its coefficient is fixed at 0"
        else:
            consequence = "their coefficients cannot be interpreted separately"
        message = (
            f"{format_value_list(names)} is {degree} a linear combination of {sources}, so {consequence}. "
            "List one of them in ignore."
        )
        yield ModelWarning(code=WarningCode.COLLINEAR, column=term_name, message=message)


def find_imputed_zero_warnings(schema: TableSchema) -> Iterator[ModelWarning]:
    for feature in schema.numeric_features:
        if schema.imputer.strategy == "zero" and feature.missing_count and feature.is_zero_out_of_range:
            message = (
                f"{feature.missing_count:,} missing values were imputed as 0, outside the column's range of "
                f"{feature.low:g} to {feature.high:g}. Consider missing=mean or missing=drop."
            )
            yield ModelWarning(code=WarningCode.ZERO_OUT_OF_RANGE, column=feature.name, message=message)


def find_rare_class_warnings(spec: ModelSpec, summary: Summary) -> Iterator[ModelWarning]:
    schema = spec.table_schema
    labels = spec.family.encode_labels(np.arange(len(schema.classes)))
    class_sizes = np.maximum(summary.label_counts, summary.label_weights)[labels]
    rare_classes = np.flatnonzero(class_sizes < min(RARE_CLASS_ROWS, RARE_CLASS_FRACTION * class_sizes.max()))
    if rare_classes.size:
        names = format_value_list(schema.class_names[index] for index in rare_classes)
        message = (
            f"The class {names} has at most {class_sizes[rare_classes].max():g} rows, too few to fit or to validate "
            "reliably. Add rows, or merge it with another class."
        )
        yield ModelWarning(code=WarningCode.RARE_CLASS, column=schema.target, message=message)


def find_convergence_warnings(solution: Solution) -> Iterator[ModelWarning]:
    if not solution.is_converged:
        message = (
            f"The solver did not converge in {solution.iteration_count:,} iterations. "
            "Raise max_iter, or use the default solver and its default settings."
        )
        yield ModelWarning(code=WarningCode.NOT_CONVERGED, message=message)
