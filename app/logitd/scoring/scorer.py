"""Everything that scoring derives from one model, built once and cached by the serving process."""

from functools import cached_property

import orjson

from logitd.codes import ErrorCode
from logitd.encoders.matching import ColumnMatcher
from logitd.encoders.request_decoder import RequestDecoder
from logitd.encoders.row_encoder import RowEncoder
from logitd.errors import InvalidInputError
from logitd.model.cutpoints import build_scoring_form
from logitd.model.record import Model
from logitd.options import PredictOptions
from logitd.scoring.coefficients import ScoringCoefficients
from logitd.scoring.column_scorer import ColumnScorer
from logitd.scoring.explanation import Explainer
from logitd.scoring.json_predictions import PredictionSerializer
from logitd.scoring.points import PointScorer
from logitd.scoring.reasons import ReasonFinder
from logitd.scoring.row_scorer import RowScorer

NAME_LENGTH_PER_CELL = 64


class Scorer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.display_name = model.display_name
        self.schema = model.table_schema
        self.positive_class_index = model.family.positive_class_index
        self.matcher = ColumnMatcher(self.schema)
        self.family, coefficients = build_scoring_form(model)
        self.coefficients = ScoringCoefficients(model.spec, coefficients)
        self._spec = model.spec.model_copy(update={"family": self.family})
        self.column_scorer = ColumnScorer(self._spec, self.coefficients)
        self.point_scorer = PointScorer(model, model.scorecard) if model.scorecard else None
        # A response may repeat these names in each row, so a long one costs as much as several cells.
        names = [*self.schema.class_names, *self.matcher.feature_names]
        self.name_cells_per_row = sum(len(name) // NAME_LENGTH_PER_CELL for name in names)
        # These two estimate the cost of a row, to choose a scorer and a process for a request.
        self.products_per_row = model.family.score_count * (len(model.terms) - 1)
        self.cells_per_row = len(model.terms) - 1 + 4 * len(self.schema.classes) + self.name_cells_per_row
        self._serializers: dict[tuple[bool, bool], PredictionSerializer] = {}

    @cached_property
    def row_encoder(self) -> RowEncoder:
        return RowEncoder(self.schema, self.matcher)

    @cached_property
    def request_decoder(self) -> RequestDecoder:
        return RequestDecoder(self.schema)

    @cached_property
    def row_scorer(self) -> RowScorer:
        return RowScorer(self._spec, self.coefficients, self.point_scorer)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.model, self.coefficients)

    @cached_property
    def reason_finder(self) -> ReasonFinder:
        return ReasonFinder(self.schema, self.explainer)

    @cached_property
    def json_response_prefix(self) -> bytes:
        """A JSON response up to its first prediction."""
        positive_field = {} if self.positive_class_index is None else {"positive": self.schema.positive}
        return orjson.dumps({"model": self.model.id, **positive_field, "predictions": []}).removesuffix(b"]}")

    def get_serializer(self, *, explain: bool, has_bounds: bool = False) -> PredictionSerializer:
        key = (explain, has_bounds)
        if key not in self._serializers:
            explainer = self.explainer if explain else None
            self._serializers[key] = PredictionSerializer(
                self.schema, self.positive_class_index, explainer, has_bounds=has_bounds, point_scorer=self.point_scorer
            )
        return self._serializers[key]

    def check_ranking_options(self, options: PredictOptions) -> None:
        """Raise if `options` have `top` or `reasons`, and the model has a score for each class."""
        if (options.top or options.reasons) and self.family.score_count > 1:
            option_name = "top" if options.top else "reasons"
            raise InvalidInputError(
                ErrorCode.CONFLICTING_OPTIONS,
                f"{option_name} requires two classes or ordinal classes, and this model has "
                f"{len(self.schema.classes)} unordered classes. Omit {option_name}, or train on a target that "
                "separates one class from the rest.",
            )

    def resolve_threshold(self, requested_threshold: float | None) -> float:
        if requested_threshold is None:
            return self.model.threshold
        if self.positive_class_index is None:
            detail = f"threshold requires two classes, and this model has {len(self.schema.classes)}. Omit threshold."
            raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
        return requested_threshold
