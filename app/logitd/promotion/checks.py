"""Runs the five promotion checks. Each fails only on a difference that sampling noise does not explain."""

from logitd.model.record import Model, PromotionCheck
from logitd.options import ReadOptions, TrainOptions
from logitd.promotion.features import check_features, check_update_features
from logitd.promotion.leakage import check_leakage
from logitd.promotion.noise import SamplingNoise
from logitd.promotion.ranking import check_labels, check_quality, check_training_quality, check_update_quality
from logitd.promotion.sample import ScoredSample, score_sample
from logitd.training.update_state import TrainingResult
from logitd.training.validation import MIN_ROWS


def run_promotion_checks(live_model: Model, result: TrainingResult, options: ReadOptions) -> list[PromotionCheck]:
    """Compare `result` with `live_model`. `options` are those with which its table, if any, was read."""
    new_model = result.model
    sample = score_sample(live_model, new_model, result.rows, options) if result.rows else None
    if sample and new_model.parent:
        features = check_update_features(live_model, sample)
    else:
        features = check_features(live_model, new_model, sample)
    has_same_classes = live_model.table_schema.class_names == new_model.table_schema.class_names
    comparable_sample = sample if has_same_classes else None
    if comparable_sample:
        noise = SamplingNoise.from_sample(new_model, comparable_sample)
    else:
        noise = SamplingNoise.from_validations(live_model, new_model)
    return [
        _check_validation(live_model, result, comparable_sample, noise, options),
        _check_labels(new_model, comparable_sample, noise),
        _check_row_count(live_model, new_model),
        features,
        check_leakage(live_model, new_model, noise),
    ]


def _check_validation(
    live_model: Model, result: TrainingResult, sample: ScoredSample | None, noise: SamplingNoise, options: ReadOptions
) -> PromotionCheck:
    new_model = result.model
    row_count = new_model.training.rows
    is_validation_expected = options.validation != "none" if isinstance(options, TrainOptions) else row_count < MIN_ROWS
    if live_model.validated_auc and not new_model.validation and is_validation_expected:
        detail = f"The live version was validated, but this one has too few rows ({row_count:,}) or too small a class."
        return PromotionCheck(code="quality", passed=False, detail=detail)
    if sample and new_model.parent:
        return check_update_quality(live_model, new_model, sample, noise)
    if _is_validated_out_of_time(new_model) and not _is_validated_out_of_time(live_model):
        own_sample = score_sample(new_model, new_model, result.rows, options) if result.rows else None
        return check_training_quality(live_model, own_sample, noise)
    return check_quality(live_model, new_model, sample, noise)


def _is_validated_out_of_time(model: Model) -> bool:
    return model.validation is not None and model.validation.time is not None


def _check_labels(new_model: Model, sample: ScoredSample | None, noise: SamplingNoise) -> PromotionCheck:
    if sample is None:
        detail = "Not compared, because there are no new rows with the live version's classes."
        return PromotionCheck(code="labels", passed=True, detail=detail)
    return check_labels(new_model.table_schema.class_names, sample, noise)


def _check_row_count(live_model: Model, new_model: Model) -> PromotionCheck:
    """An update includes the rows of its base, so it fails only if that is an earlier or a withheld version."""
    live_count = live_model.training.rows
    new_count = new_model.training.rows
    detail = f"It has {new_count:,} rows, and the live version has {live_count:,}."
    return PromotionCheck(code="row_count", passed=3 * new_count >= 2 * live_count, detail=detail)
