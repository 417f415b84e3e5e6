"""Stores the largest coefficients of a `gradient` or `sgd` fit by iteration, for the plot `weights`."""

import numpy as np

from logitd.arrays import Floats, Ints
from logitd.model.contrasts import compute_contrasts
from logitd.model.record import CoefficientPaths, Model
from logitd.model.responses import list_reported_columns
from logitd.optimizer.solvers.dispatch import FitResult

MAX_PATHS = 12


def add_coefficient_paths(model: Model, fit: FitResult) -> Model:
    """Return `model` with the paths of `fit`, if its solver recorded snapshots. They end at the reported contrasts."""
    if not fit.solution.snapshots:
        return model
    snapshots = fit.solution.snapshots | {fit.solution.iteration_count: fit.solution.parameters}
    score_indices, columns = _select_coefficients(model)
    values = [_compute_snapshot(model, fit, parameters)[score_indices, columns] for parameters in snapshots.values()]
    schema = model.table_schema
    labels = [model.spec.column_names[column] for column in columns]
    if len(schema.score_classes) > 1:
        labels = [f"{schema.class_names[index]}: {label}" for index, label in zip(score_indices, labels, strict=True)]
    paths = CoefficientPaths(iterations=list(snapshots), labels=labels, values=np.transpose(values).tolist())
    return model.replace_fields(curves=model.curves.replace_fields(coefficient_paths=paths if labels else None))


def _select_coefficients(model: Model) -> tuple[Ints, Ints]:
    """Return the score indices and columns of the largest contrasts, for a level or one standard deviation."""
    contrasts = compute_contrasts(model)
    reported_columns = list_reported_columns(model, contrasts)
    is_candidate = np.zeros(contrasts.coefficients.shape, bool)
    is_candidate[:, reported_columns] = True
    is_candidate &= ~(contrasts.reference_mask | contrasts.aliased_mask)
    magnitudes = abs(contrasts.coefficients)
    deviations = model.update_state.deviation
    magnitudes[:, 1 : 1 + len(deviations)] *= deviations
    if len(magnitudes) == 1:
        magnitudes[0, 0] = np.inf  # a single intercept is always included
    score_indices, columns = np.nonzero(is_candidate)
    selected = np.sort(np.argsort(-magnitudes[is_candidate], kind="stable")[:MAX_PATHS])
    return score_indices[selected], columns[selected]


def _compute_snapshot(model: Model, fit: FitResult, parameters: Floats) -> Floats:
    """Return the contrasts that `model` would report at `parameters`."""
    scaled = fit.objective.parameter_map.build_coefficients(parameters)
    coefficients = fit.objective.design.unscale_coefficients(scaled)
    return compute_contrasts(model.model_copy(update={"coefficients": coefficients})).coefficients
