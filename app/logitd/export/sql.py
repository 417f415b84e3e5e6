"""Exports a model as one SELECT over a table named `input`.

Nested subqueries compute each feature's key, then its value, then its interpolation weights, then the scores, and then
the probabilities.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import assert_never

from logitd.export.level_variants import LevelVariants
from logitd.export.sql_cells import CellSqlBuilder
from logitd.export.sql_dialects import DIALECTS, Dialect
from logitd.export.sql_terms import TermSqlBuilder, format_sum
from logitd.export.support import build_export_error, check_imputer_exportable
from logitd.glm.families import Binomial, Multinomial, Ordinal
from logitd.options import SqlDialectName
from logitd.schema.features import TableSchema
from logitd.scoring.points import PointScorer
from logitd.scoring.scorer import Scorer
from logitd.tables.cells import format_level, normalize_column_name

MAX_CLASSES = 100
RESERVED_COLUMNS = 100  # `input` may have more columns than the training table
# Without this, a database recomputes each column of a subquery wherever it is used.
OPTIMIZATION_BARRIER = f"LIMIT {2**62 - 1} OFFSET 0"


def export_sql(scorer: Scorer, dialect_name: SqlDialectName = "portable") -> str:
    schema = scorer.schema
    family = scorer.family
    check_imputer_exportable(schema, "SQL")
    if len(schema.classes) > MAX_CLASSES:
        raise build_export_error("SQL", f"a model of over {MAX_CLASSES} classes", "Use format=onnx")
    dialect = DIALECTS[dialect_name]
    query = QueryBuilder(schema, dialect)
    # If not every feature can have columns, those with the most coefficients get them.
    values = {
        input_index: query.add_feature(input_index, is_reused=coefficient_count > 1)
        for input_index, coefficient_count in _count_coefficients_by_input(scorer).most_common()
    }
    builder = TermSqlBuilder(values, query.add_weight)
    scores = []
    for score_index, label in enumerate(schema.score_classes):
        intercept, *contributions = [
            builder.build_product(term.bases, coefficients[score_index].reshape(term.shape))
            for term, coefficients in scorer.coefficients.fitted_terms
        ]
        # PostgreSQL would add the literals as slow decimals.
        score = format_sum([dialect.cast_to_double(intercept), *contributions])
        scores.append(query.add_score(format_level(label), score))
    match family:
        case Binomial():
            probabilities = _build_softmax(["0", *scores] if family.positive_class_index else [*scores, "0"])
        case Multinomial():
            probabilities = _build_softmax(scores)
        case Ordinal():
            probabilities = _build_ordinal_probabilities(family, scores[0])
        case _:
            assert_never(family)
    names = [dialect.quote_identifier(f"probability_{class_name}") for class_name in schema.class_names]
    output_columns = [f"{value} AS {name}" for value, name in zip(probabilities, names, strict=True)]
    if scorer.point_scorer:
        point_builder = TermSqlBuilder(values, query.add_weight, lambda points: str(int(points)))
        points_name = dialect.quote_identifier(_name_points_column(schema))
        output_columns.append(f"{_build_points(scorer.point_scorer, point_builder)} AS {points_name}")
    return query.build_query(output_columns)


class QueryBuilder:
    """Collects the columns that each subquery adds. Each `add_` method returns an expression for the new column."""

    def __init__(self, schema: TableSchema, dialect: Dialect) -> None:
        self._schema = schema
        self._dialect = dialect
        self._cells = CellSqlBuilder(schema, dialect)
        self._key_columns: list[str] = []
        self._value_columns: list[str] = []
        self._weight_columns: list[str] = []
        self._score_columns: list[str] = []
        self._identifiers: list[str] = []
        self._used_names = set(map(normalize_column_name, schema.columns))

    def add_feature(self, input_index: int, *, is_reused: bool) -> str:
        """Add the imputed number or the level code of a feature."""
        schema = self._schema
        column = f"input.{self._dialect.quote_identifier(schema.input_features[input_index].name)}"
        if input_index < len(schema.numeric_features):
            key = self._cells.build_number_key(schema.numeric_features[input_index], column)
            key = self._add_optional_column(self._key_columns, f"logitd_key_{input_index}", key)
            value = self._cells.build_number(input_index, column, key)
        else:
            variants = LevelVariants(schema.level_codes[input_index - len(schema.numeric_features)])
            key = self._cells.build_level_key(variants, column)
            key = self._add_optional_column(self._key_columns, f"logitd_key_{input_index}", key)
            value = self._cells.build_level_code(variants, column, key)
        if is_reused:
            return self._add_optional_column(self._value_columns, f"logitd_value_{input_index}", value)
        return value

    def add_weight(self, weight: str) -> str:
        """Add an expression over the values of `add_feature`."""
        return self._add_optional_column(self._weight_columns, f"logitd_weight_{len(self._weight_columns)}", weight)

    def add_score(self, class_name: str, score: str) -> str:
        return self._add_column(self._score_columns, f"score_{class_name}", score)

    def build_query(self, output_columns: list[str]) -> str:
        source = f"input\nWHERE {self._build_collision_check()}"
        for columns in (self._key_columns, self._value_columns, self._weight_columns, self._score_columns):
            if columns:
                source = f"(\n{_format_select(columns, source)}\n{OPTIMIZATION_BARRIER}\n) AS input"
        return _format_select(output_columns, source) + "\n"

    def _build_collision_check(self) -> str:
        """Return a true condition that is an error if `input` already has an added column.

        SQLite and DuckDB would otherwise read that column, such as a score of another model, instead of the new one.
        """
        added_columns = ", ".join(f"0 AS {identifier}" for identifier in self._identifiers)
        query = f"SELECT {', '.join(self._identifiers)} FROM input, (SELECT {added_columns}) AS added WHERE 1 = 0"
        return f"NOT EXISTS ({query})"

    def _add_optional_column(self, columns: list[str], name: str, expression: str) -> str:
        """Add a column, or return `expression` itself if the result would have too many columns."""
        column_count = len(self._used_names) + 2 * len(self._schema.classes)
        if column_count + RESERVED_COLUMNS >= self._dialect.max_columns:
            return expression
        return self._add_column(columns, name, expression)

    def _add_column(self, columns: list[str], name: str, expression: str) -> str:
        while normalize_column_name(name) in self._used_names:
            name += "_"
        self._used_names.add(normalize_column_name(name))
        identifier = self._dialect.quote_identifier(name)
        self._identifiers.append(identifier)
        columns.append(f"{expression} AS {identifier}")
        return identifier


def _build_points(point_scorer: PointScorer, builder: TermSqlBuilder) -> str:
    feature_points = [builder.build_product(term.bases, points[0]) for term, points in point_scorer.fitted_terms]
    return format_sum([str(point_scorer.base_points), *feature_points])


def _name_points_column(schema: TableSchema) -> str:
    """As in a scored file, the name must differ from those of the input columns."""
    input_names = set(map(normalize_column_name, schema.columns))
    name = "points"
    while normalize_column_name(name) in input_names:
        name = f"predicted_{name}"
    return name


def _count_coefficients_by_input(scorer: Scorer) -> Counter[int]:
    counts: Counter[int] = Counter()
    for term, coefficients in scorer.coefficients.fitted_terms:
        for basis in term.bases:
            counts[basis.input_index] += coefficients.size
    return counts


def _format_select(columns: list[str], source: str) -> str:
    column_list = ",\n  ".join(["input.*", *columns])
    return f"SELECT\n  {column_list}\nFROM {source}"


def _build_softmax(class_scores: Sequence[str]) -> list[str]:
    probabilities = []
    for score in class_scores:
        odds_against = " + ".join(_format_exp(f"{other} - {score}") for other in class_scores if other != score)
        probabilities.append(f"1 / (1 + {odds_against})")
    return probabilities


def _build_ordinal_probabilities(family: Ordinal, score: str) -> list[str]:
    """Return differences of cumulative probabilities. A product could underflow, which some databases reject."""
    cumulative = [f"1 / (1 + {_format_exp(f'{score} - ({cutpoint!r})')})" for cutpoint in family.cutpoints.tolist()]
    highest = f"1 / (1 + {_format_exp(f'({float(family.cutpoints[-1])!r}) - {score}')})"
    return [cumulative[0], *(f"{upper} - {lower}" for lower, upper in pairwise(cumulative)), highest]


def _format_exp(exponent: str) -> str:
    """Some databases fail on overflow, and some on underflow."""
    return f"EXP(CASE WHEN {exponent} > 700 THEN 700 WHEN {exponent} < -700 THEN -700 ELSE {exponent} END)"
