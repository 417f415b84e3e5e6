"""Loads the covariance behind `/predict` with `interval`, or explains why the model has none."""

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.jobs.handlers.common import load_covariance_factor
from logitd.model.hessian import MAX_DENSE_COEFFICIENTS
from logitd.model.record import Model
from logitd.scoring.intervals import IntervalEstimator
from logitd.scoring.scorer import Scorer
from logitd.settings import Settings


def load_interval_estimator(scorer: Scorer, level: float, settings: Settings) -> IntervalEstimator:
    model = scorer.model
    covariance_factor = load_covariance_factor(model, settings)
    if covariance_factor is None:
        cause, remedy = _describe_missing_covariance(model)
        detail = f"interval requires the covariance of the coefficients, but {cause}. Omit interval, or {remedy}."
        raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, detail)
    return IntervalEstimator(scorer, covariance_factor, level)


def _describe_missing_covariance(model: Model) -> tuple[str, str]:
    """Return the cause and the remedy."""
    training = model.training
    schema = model.table_schema
    if training.l1:
        return "a fit with l1 has none", "train without l1"
    if training.solver == "sgd":
        return "a fit with solver=sgd stores none", "train without solver"
    if model.coefficient_count > MAX_DENSE_COEFFICIENTS:
        cause = f"it is stored for at most {MAX_DENSE_COEFFICIENTS:,} of them, not {model.coefficient_count:,}"
        return cause, "train with fewer features or levels"
    if not training.converged or not (training.l2 or model.significance or model.is_incremental_fit):
        return "the fit did not reach a unique optimum", "train with the default solver settings"
    design = f"covariance={model.update_state.requested_covariance}"
    if schema.group_column:
        design = f"group={quote_value(schema.group_column)}"
    elif schema.weight_type == "sampling":
        design = "weight_type=sampling"
    return f"with {design} only a first fit with l2=0 has a valid one", "train on all rows with l2=0"
