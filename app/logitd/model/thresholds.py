"""Chooses a threshold by the costs of errors, and applies one to a model, from its stored validation."""

from typing import Any

from logitd.codes import ErrorCode, WarningCode
from logitd.errors import ConflictError, InvalidInputError
from logitd.model.metrics import ThresholdTable
from logitd.model.record import Model
from logitd.model.scoring_responses import ThresholdEntry, ThresholdsResponse
from logitd.options import DEFAULT_THRESHOLD, ThresholdsOptions
from logitd.record import ModelWarning
from logitd.schema.features import TableSchema

MIN_FLAGGED_PER_POSITIVE = 0.1
MIN_POSITIVE_WEIGHT = 10  # fewer positive rows may all be missed by chance


def describe_thresholds(model: Model, options: ThresholdsOptions) -> ThresholdsResponse:
    _require_two_classes(model, remedy="Use the confusion matrix of evaluate instead.")
    table = model.curves.thresholds
    if table is None or model.validation is None:
        cause = "was stored without a threshold table" if model.validation else "has no validation"
        raise ConflictError(
            ErrorCode.NO_VALIDATION,
            f"The model {cause}. Train it again with validation, on enough rows, or update it with new labeled rows.",
        )
    entries = [_build_entry(table, index, options) for index in range(len(table.thresholds))]
    # Thresholds with no row between them cost the same. This one is optimal for calibrated probabilities.
    bayes_threshold = options.false_positive_cost / (options.false_positive_cost + options.false_negative_cost)
    return ThresholdsResponse(
        model_id=model.id,
        positive_class=model.table_schema.positive,
        threshold=model.threshold,
        method=model.validation.method,
        row_count=model.validation.rows,
        false_negative_cost=options.false_negative_cost,
        false_positive_cost=options.false_positive_cost,
        best=min(entries, key=lambda entry: (entry.cost, abs(entry.threshold - bayes_threshold))),
        thresholds=entries,
    )


def _build_entry(table: ThresholdTable, index: int, options: ThresholdsOptions) -> ThresholdEntry:
    total_weight = table.positive_weight + table.negative_weight
    true_positives = table.true_positives[index]
    flagged_weight = true_positives + table.false_positives[index]

    def compute_cost(flagged_positives: float, all_positives: float) -> float:
        missed_cost = options.false_negative_cost * max(all_positives - flagged_positives, 0)
        flagged_cost = options.false_positive_cost * max(flagged_weight - flagged_positives, 0)
        return (missed_cost + flagged_cost) / total_weight

    # No threshold flags a row with the probability 0, so the expected weights omit it.
    unflagged_positives = table.positive_weight - table.true_positives[0]
    return ThresholdEntry(
        threshold=table.thresholds[index],
        precision=true_positives / flagged_weight if flagged_weight else None,
        recall=true_positives / table.positive_weight if table.positive_weight else None,
        flagged=flagged_weight / total_weight,
        cost=compute_cost(table.expected_positives[index], table.expected_positives[0] + unflagged_positives),
        observed_cost=compute_cost(true_positives, table.positive_weight),
    )


def inherit_threshold(live_model: Model, schema: TableSchema) -> float:
    """Return the threshold of `live_model` for a new version with `schema`.

    If the new positive class is the live negative class, the complement gives the same labels.
    """
    live_schema = live_model.table_schema
    if schema.classes == live_schema.classes and schema.positive != live_schema.positive:
        return round(1 - live_model.threshold, 15)
    return live_model.threshold


def change_threshold(model: Model, threshold: float) -> Model:
    """Return `model` with `threshold`. The validation figures that depend on it are recomputed, or else null."""
    _require_two_classes(model, remedy="Omit threshold.")
    if threshold == model.threshold:
        return model
    validation = model.validation and model.validation.replace_fields(**_recount_errors(model, threshold))
    return refresh_threshold_warning(model.replace_fields(threshold=threshold, validation=validation))


def _recount_errors(model: Model, threshold: float) -> dict[str, Any]:
    table = model.curves.thresholds
    flagged_weights = table.find_flagged_weights(threshold) if table else None
    if table is None or flagged_weights is None:
        return {"accuracy": None, "error_rate": None, "confusion_matrix": None}
    true_positives, false_positives = flagged_weights
    false_negatives = table.positive_weight - true_positives
    matrix = [[table.negative_weight - false_positives, false_positives], [false_negatives, true_positives]]
    if model.family.positive_class_index == 0:
        matrix = [row[::-1] for row in matrix[::-1]]
    error_rate = (false_negatives + false_positives) / (table.positive_weight + table.negative_weight)
    return {"accuracy": 1 - error_rate, "error_rate": error_rate, "confusion_matrix": matrix}


def refresh_threshold_warning(model: Model) -> Model:
    """Add or remove the warning `few_flagged`. It is left as it is if validation has too few positive rows."""
    table = model.curves.thresholds
    warnings = [warning for warning in model.warnings if warning.code != WarningCode.FEW_FLAGGED]
    if model.threshold == DEFAULT_THRESHOLD:
        if table is None or table.positive_weight < MIN_POSITIVE_WEIGHT:
            return model
        warnings += _find_few_flagged_warnings(table)
    return model if warnings == model.warnings else model.replace_fields(warnings=warnings)


def _find_few_flagged_warnings(table: ThresholdTable) -> list[ModelWarning]:
    flagged_weights = table.find_flagged_weights(DEFAULT_THRESHOLD)
    if flagged_weights is None or sum(flagged_weights) >= MIN_FLAGGED_PER_POSITIVE * table.positive_weight:
        return []
    total_weight = table.positive_weight + table.negative_weight
    message = (
        f"The default threshold {DEFAULT_THRESHOLD} flags {100 * sum(flagged_weights) / total_weight:.3g}% of the "
        f"validation rows, although {100 * table.positive_weight / total_weight:.3g}% are positive. Choose one by cost "
        "with GET /models/{model}/thresholds (logitd thresholds), and apply it with an update that sets threshold."
    )
    return [ModelWarning(code=WarningCode.FEW_FLAGGED, column=None, message=message)]


def _require_two_classes(model: Model, remedy: str) -> None:
    class_count = len(model.table_schema.classes)
    if class_count > 2:
        detail = f"A threshold requires two classes, and this model has {class_count}. {remedy}"
        raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
