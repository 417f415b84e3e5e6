"""Exports a model as an ONNX graph, with an [n, 1] input for each feature and the output `probabilities`."""

import itertools
from functools import cache, reduce
from typing import NamedTuple, assert_never

import numpy as np
import orjson

from logitd import __version__
from logitd.arrays import Floats
from logitd.errors import build_missing_extra_error
from logitd.export.level_variants import LevelVariants
from logitd.export.support import build_export_error, check_imputer_exportable
from logitd.glm.families import Binomial, Multinomial, Ordinal
from logitd.schema.levels import MISSING_CODE
from logitd.scoring.coefficients import FittedTerm
from logitd.scoring.scorer import Scorer
from logitd.tables.cells import parse_missing_numbers
from logitd.terms.bases import LevelBasis, LinearBasis, ScaledBasis, ZeroBasis
from logitd.terms.term import Basis

try:
    from onnx import TensorProto, helper

    from logitd.export.onnx_graph import Graph
    from logitd.export.onnx_levels import add_level_codes
except ImportError:
    raise build_missing_extra_error("format=onnx", "onnx") from None

OUTPUT_NAME = "probabilities"
INPUT_DESCRIPTIONS = {
    "numeric": "Without a unit, and in hours for a time; NaN for a missing value",
    "datetime": "Days since 1970 in UTC; NaN for a missing value",
    "categorical": "An empty string for a missing value",
}


class RowEntry(NamedTuple):
    """The tensors of one nonzero in each row of a basis or term, whose columns are the powers on each piece."""

    column_indices: str  # [n], or [1] if all rows share the column
    values: str  # [n, 1], or [1]


class ScoreGraphBuilder:
    def __init__(self, scorer: Scorer) -> None:
        self.graph = Graph(set(scorer.matcher.feature_names))
        self._scorer = scorer
        self._schema = scorer.schema
        self._rejects_missing = scorer.schema.imputer.strategy == "drop"
        # Several terms may read one input.
        self._get_numbers = cache(self._add_imputed_numbers)
        self._basis_entries: dict[str, list[RowEntry]] = {}

    def add_class_scores(self) -> str:
        """Add the [n, classes] scores, or the [n, 1] score of an ordinal model."""
        coefficients = self._scorer.coefficients
        summands = [self._add_class_matrix(coefficients.intercepts)]
        if self._schema.numeric_features:
            slopes = self._add_class_matrix(coefficients.slopes)
            summands.append(self.graph.add_node("MatMul", self._get_numbers(), slopes))
        for fitted_term in coefficients.other_terms:
            summands += self._add_term_scores(fitted_term)
        return reduce(lambda left, right: self.graph.add_node("Add", left, right), summands)

    def _add_class_matrix(self, coefficients: Floats) -> str:
        """Add (scores, columns) coefficients as a [columns, classes] constant."""
        family = self._scorer.model.family
        match family:
            case Binomial():
                return self.graph.add_constant(np.insert(coefficients, 1 - family.positive_class_index, 0, axis=0).T)
            case Multinomial() | Ordinal():
                return self.graph.add_constant(coefficients.T)
            case _:
                assert_never(family)

    def _add_term_scores(self, fitted_term: FittedTerm) -> list[str]:
        term, coefficients = fitted_term
        first_basis, *other_bases = term.bases
        entries = self._get_basis_entries(first_basis)
        for basis in other_bases:
            pairs = itertools.product(entries, self._get_basis_entries(basis))
            width = len(basis.pieces.origins) * (basis.pieces.degree + 1)
            entries = [self._multiply_entries(left, right, width) for left, right in pairs]
        matrix = self._add_class_matrix(term.compute_polynomials(coefficients).reshape(len(coefficients), -1))
        add_node = self.graph.add_node
        return [add_node("Mul", add_node("Gather", matrix, entry.column_indices), entry.values) for entry in entries]

    def _get_basis_entries(self, basis: Basis) -> list[RowEntry]:
        if basis.cache_key not in self._basis_entries:
            is_categorical = isinstance(basis, LevelBasis)
            add_entries = self._add_level_entries if is_categorical else self._add_power_entries
            self._basis_entries[basis.cache_key] = add_entries(basis)
        return self._basis_entries[basis.cache_key]

    def _add_power_entries(self, basis: Basis) -> list[RowEntry]:
        """Return an entry for each power of the position in a piece, lowest first."""
        graph = self.graph
        pieces = basis.pieces
        numbers = self._add_number_column(basis.input_index)
        piece_indices = self._add_piece_indices(basis, numbers)
        origins = graph.add_node("Gather", graph.add_constant(pieces.origins[:, None]), piece_indices)
        scales = graph.add_node("Gather", graph.add_constant(pieces.scales[:, None]), piece_indices)
        positions = graph.add_node("Mul", graph.add_node("Sub", numbers, origins), scales)
        powers = [graph.add_constant([1.0]), positions][: pieces.degree + 1]
        if pieces.degree > 1:
            # The outer pieces are straight lines. Their zero coefficients must not multiply a power that overflows.
            inner_positions = graph.add_node("Clip", positions, graph.add_constant(0.0), graph.add_constant(1.0))
            for exponent in range(2, pieces.degree + 1):
                powers.append(graph.add_node("Pow", inner_positions, graph.add_constant([float(exponent)])))
        first_columns = graph.add_node("Mul", piece_indices, graph.add_constant([len(powers)]))
        return [
            RowEntry(graph.add_node("Add", first_columns, graph.add_constant([pieces.degree - exponent])), power)
            for exponent, power in enumerate(powers)
        ]

    def _add_piece_indices(self, basis: Basis, numbers: str) -> str:
        graph = self.graph
        match basis:
            case LinearBasis() | ScaledBasis():
                return graph.add_constant([0])
            case ZeroBasis():  # a runtime may flush its subnormal breakpoint to 0
                is_reached = graph.add_node("Equal", numbers, graph.add_constant([0.0]))
            case _:
                is_reached = graph.add_node("GreaterOrEqual", numbers, graph.add_constant(basis.pieces.breakpoints))
        counts = graph.add_node("Cast", is_reached, to=TensorProto.INT64)
        return graph.add_node("ReduceSum", counts, graph.add_constant([1]), keepdims=0)

    def _multiply_entries(self, left: RowEntry, right: RowEntry, right_width: int) -> RowEntry:
        graph = self.graph
        first_columns = graph.add_node("Mul", left.column_indices, graph.add_constant([right_width]))
        column_indices = graph.add_node("Add", first_columns, right.column_indices)
        return RowEntry(column_indices, graph.add_node("Mul", left.values, right.values))

    def _add_number_column(self, input_index: int) -> str:
        return self.graph.add_node("Gather", self._get_numbers(), self.graph.add_constant([input_index]), axis=1)

    def _add_imputed_numbers(self) -> str:
        graph = self.graph
        numbers = graph.add_node("Concat", *(feature.name for feature in self._schema.numeric_features), axis=1)
        missing_mask = graph.add_node("IsNaN", numbers)
        for missing_number in sorted(parse_missing_numbers(self._schema.missing_values)):
            is_listed = graph.add_node("Equal", numbers, graph.add_constant([missing_number]))
            missing_mask = graph.add_node("Or", missing_mask, is_listed)
        fill_values = graph.add_constant([np.nan] if self._rejects_missing else self._schema.imputer.fill_values)
        return graph.add_node("Where", missing_mask, fill_values, numbers)

    def _add_level_entries(self, basis: Basis) -> list[RowEntry]:
        graph = self.graph
        level_codes = self._schema.level_codes[basis.input_index - len(self._schema.numeric_features)]
        codes = add_level_codes(graph, level_codes.column, LevelVariants(level_codes))
        min_valid_code = MISSING_CODE + 1 if self._rejects_missing else MISSING_CODE
        is_invalid = graph.add_node("Less", codes, graph.add_constant([min_valid_code]))
        values = graph.add_node("Where", is_invalid, graph.add_constant([np.nan]), graph.add_constant([1.0]))
        valid_codes = graph.add_node("Max", codes, graph.add_constant([MISSING_CODE]))
        piece_indices = graph.add_node("Sub", valid_codes, graph.add_constant([MISSING_CODE]))
        return [RowEntry(piece_indices, graph.add_node("Unsqueeze", values, graph.add_constant([1])))]


def _add_ordinal_class_scores(graph: Graph, family: Ordinal, score: str) -> str:
    """Add the [n, classes] log-probabilities: log P(label >= k) + log P(label <= k) + log gap_factors[k]."""
    log_odds = graph.add_node("Sub", score, graph.add_constant(family.cutpoints))
    # Runtimes lack Softplus in double precision, so each loss is max(x, 0) + log(1 + exp(-|x|)).
    smaller_odds = graph.add_node("Exp", graph.add_node("Neg", graph.add_node("Abs", log_odds)))
    log_total = graph.add_node("Log", graph.add_node("Add", smaller_odds, graph.add_constant([1.0])))
    class_scores = graph.add_constant(np.log(family.gap_factors))
    for signed_log_odds, class_offset in ((log_odds, 0), (graph.add_node("Neg", log_odds), 1)):
        losses = graph.add_node("Add", graph.add_node("Max", signed_log_odds, graph.add_constant([0.0])), log_total)
        class_indicators = graph.add_constant(np.eye(family.class_count - 1, family.class_count, class_offset))
        class_scores = graph.add_node("Sub", class_scores, graph.add_node("MatMul", losses, class_indicators))
    return class_scores


def export_onnx(scorer: Scorer) -> bytes:
    schema = scorer.schema
    check_imputer_exportable(schema, "ONNX")
    if OUTPUT_NAME in scorer.matcher.feature_names:
        raise build_export_error("ONNX", f"a feature named '{OUTPUT_NAME}', like its output", "Rename that column")
    builder = ScoreGraphBuilder(scorer)
    graph = builder.graph
    scores = builder.add_class_scores()
    if isinstance(scorer.family, Ordinal):
        scores = _add_ordinal_class_scores(graph, scorer.family, scores)
    graph.add_node("Softmax", scores, output=OUTPUT_NAME, axis=1)
    inputs = [
        helper.make_tensor_value_info(
            feature.name,
            TensorProto.STRING if feature.type == "categorical" else TensorProto.DOUBLE,
            ["n", 1],
            INPUT_DESCRIPTIONS[feature.type],
        )
        for feature in schema.features
    ]
    output = helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.DOUBLE, ["n", len(schema.classes)])
    model = helper.make_model(
        helper.make_graph(graph.nodes, scorer.display_name, inputs, [output], graph.constants),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)],
        ir_version=9,
        producer_name="logitd",
        producer_version=__version__,
    )
    helper.set_model_props(model, {"classes": orjson.dumps(schema.classes).decode(), "model": scorer.model.id})
    return bytes(model.SerializeToString())
