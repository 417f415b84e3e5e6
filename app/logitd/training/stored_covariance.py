"""The covariance of a stored model's coefficients: its sandwich covariance, or else the inverse of its Hessian."""

import numpy as np
from scipy.linalg import solve_triangular

from logitd.arrays import Floats
from logitd.model.hessian import MAX_DENSE_COEFFICIENTS, unpack_symmetric_matrix
from logitd.model.record import Model
from logitd.optimizer.cholesky import compute_cholesky
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.training.covariance import select_default_covariance
from logitd.training.inference import InferenceResult
from logitd.training.term_selection import configure_objective


def pack_sandwich_covariance(inference: InferenceResult) -> list[float]:
    """Return the value of `Model.sandwich_covariance`."""
    parameter_map = inference.fit.objective.parameter_map
    size = parameter_map.free_mask.size
    if not inference.estimate or inference.estimate.kind == "model" or size > MAX_DENSE_COEFFICIENTS:
        return []
    matrix = np.zeros((size, size))
    matrix[np.ix_(parameter_map.free_indices, parameter_map.free_indices)] = inference.covariance
    return list(matrix[np.triu_indices(size)].tolist())


def compute_covariance_factor(model: Model, hessian: Floats) -> Floats | None:
    """Return a (parameters, scores, columns) array F, such that FᵀF is the covariance of `model.coefficients`.

    Under a penalty it is the posterior covariance. Return None if the model has no valid covariance.
    """
    spec = model.spec
    if model.sandwich_covariance:
        scaled_factor = _factor_covariance(unpack_symmetric_matrix(model.sandwich_covariance, spec.coefficient_count))
    elif hessian.ndim == 2 and hessian.any() and _is_inverse_hessian_valid(model):
        scaled_factor = _factor_inverse(hessian)
    else:
        return None
    state = model.update_state
    zero_indicators = configure_objective(spec, l2=0, l1=0, fit_intercept=True).zero_indicators
    design = DesignMatrix(np.array(state.center), np.array(state.scale), zero_indicators=zero_indicators)
    factor = design.unscale_coefficients(scaled_factor.reshape(-1, spec.column_count))
    factor = factor.reshape(len(scaled_factor), spec.family.score_count, spec.column_count)
    if spec.family.score_count > 1 and model.training.l2:
        # A shift of all classes changes no probability, so its variance is the prior's and says nothing.
        factor -= factor.mean(axis=1, keepdims=True)
    return factor


def _factor_covariance(covariance: Floats) -> Floats:
    """Few clusters make `covariance` singular, so it may have no Cholesky factor."""
    deviations = np.sqrt(covariance.diagonal().clip(min=0))
    divisors = np.where(deviations, deviations, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / divisors / divisors[:, None])
    return np.asarray(np.sqrt(eigenvalues.clip(min=0))[:, None] * eigenvectors.T * deviations)


def _factor_inverse(hessian: Floats) -> Floats:
    free_indices = np.flatnonzero(hessian.diagonal())
    lower = compute_cholesky(hessian[np.ix_(free_indices, free_indices)])
    factor = np.zeros((len(free_indices), len(hessian)))
    factor[:, free_indices] = solve_triangular(lower, np.eye(len(lower)), lower=True)
    return factor


def _is_inverse_hessian_valid(model: Model) -> bool:
    training = model.training
    kind = model.update_state.requested_covariance
    if kind == "auto":
        kind = select_default_covariance(model.table_schema)
    # An unpenalized first fit has standard errors exactly if it is at a unique optimum.
    is_at_optimum = training.converged and bool(training.l2 or model.significance or model.is_incremental_fit)
    return kind == "model" and is_at_optimum and not training.l1
