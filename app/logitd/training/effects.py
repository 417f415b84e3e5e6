"""Measures what a model's effects need from the training rows: the moments of its inputs, and the importances."""

from functools import partial

import numpy as np

from logitd.model.effects import list_measured_effects, normalize_class_scores
from logitd.model.record import Model, NumericMoments
from logitd.optimizer.dense_columns import DenseColumns
from logitd.optimizer.input_blocks import InputBlock
from logitd.optimizer.summary import Moments, Summary, compute_moments
from logitd.partitions import Partitions
from logitd.schema.imputation import Imputer
from logitd.schema.inputs import ImputedInputs
from logitd.scoring.coefficients import ScoringCoefficients
from logitd.scoring.explanation import Explainer
from logitd.terms.spec import ModelSpec
from logitd.training.row_blocks import impute_block, sample_input_rows

MAX_SAMPLE_ROWS = 50_000
MAX_SAMPLE_CELLS = 10_000_000
MIN_SAMPLE_ROWS = 5000


def measure_numeric_moments(
    spec: ModelSpec,
    summary: Summary,
    blocks: Partitions[InputBlock],
    imputer: Imputer | None,
    parent: Model | None = None,
) -> NumericMoments:
    """Return the moments over `blocks` and the rows of `parent`. Only a feature without a linear term costs a pass."""
    terms_with_slices = zip(spec.terms, spec.term_slices, strict=True)
    columns = {term.name: term_slice.start for term, term_slice in terms_with_slices if term.is_linear}
    features = spec.table_schema.numeric_features
    if len(columns) == len(features):
        dense_indices = [columns[feature.name] - 1 for feature in features]  # the summary omits the intercept
        dense = summary.moments
        moments = Moments(dense.total_weight, dense.mean[dense_indices], dense.deviation[dense_indices])
    else:
        moments = blocks.map_reduce(partial(_compute_block_moments, imputer))
    if parent:
        earlier = parent.numeric_moments
        moments += Moments(parent.update_state.total_weight, np.array(earlier.means), np.array(earlier.deviations))
    return NumericMoments(means=moments.mean.tolist(), deviations=moments.deviation.tolist())


def add_importances(
    model: Model, summary: Summary, blocks: Partitions[InputBlock], imputer: Imputer | None, parent: Model | None = None
) -> Model:
    """Return `model` with the importances that have no closed form, from `blocks` or a sample of them.

    The rows of `parent` are gone, so they count with their weight and the importances that they had.
    """
    effects = list_measured_effects(model.spec)
    if not effects:
        return model
    sample = _draw_sample(model.spec, summary, blocks, imputer)
    inputs = ImputedInputs(sample.numbers, sample.codes, {})
    explainer = Explainer(model, ScoringCoefficients(model.spec, np.array(model.coefficients)))
    new_fraction = summary.total_weight / model.update_state.total_weight
    importances = {}
    for effect_index, features in effects.items():
        contributions = normalize_class_scores(explainer.compute_effect(inputs, features))
        moments = compute_moments(DenseColumns.from_matrix(contributions), sample.sample_weights)
        importance = np.hypot.reduce(moments.deviation)
        if parent and new_fraction < 1:
            earlier = parent.measured_importances.get(effect_index, importance) * np.sqrt(1 - new_fraction)
            # Contributions have mean 0 over all rows, so the new rows' mean determines that of the earlier rows.
            between = moments.mean * np.sqrt(new_fraction / (1 - new_fraction))
            importance = np.hypot.reduce([earlier, importance * np.sqrt(new_fraction), *between])
        importances[effect_index] = float(importance)
    return model.replace_fields(measured_importances=importances)


def _compute_block_moments(imputer: Imputer | None, block: InputBlock) -> Moments:
    block = impute_block(imputer, block) if imputer else block
    return compute_moments(block.columns, block.sample_weights)


def _draw_sample(
    spec: ModelSpec, summary: Summary, blocks: Partitions[InputBlock], imputer: Imputer | None
) -> InputBlock:
    sample_rows = min(max(MAX_SAMPLE_CELLS / len(spec.table_schema.features), MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    probabilities = np.full(spec.family.class_count, sample_rows / summary.row_count)
    sample = sample_input_rows(blocks, probabilities, seed=0)
    return impute_block(imputer, sample) if imputer else sample
