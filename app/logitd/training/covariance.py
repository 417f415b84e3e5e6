"""Selects and estimates the covariance of an unpenalized fit's parameters, and warns where it may be too small."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logitd.arrays import Floats
from logitd.codes import ErrorCode, WarningCode
from logitd.errors import InvalidInputError, quote_value
from logitd.optimizer.cholesky import compute_cholesky, invert_cholesky
from logitd.optimizer.design_matrix import DesignMatrix
from logitd.optimizer.gradient_products import sum_cluster_products, sum_row_products
from logitd.optimizer.solvers.dispatch import FitResult
from logitd.options import CovarianceKind, TrainOptions
from logitd.record import ModelWarning
from logitd.schema.features import TableSchema
from logitd.stats.covariance import MIN_VARIANCE_RATIO, compute_sandwich_covariance, compute_standard_error

MIN_CLUSTER_COUNT = 40  # with fewer, 95% intervals cover clearly less than that


class CovarianceEstimate(NamedTuple):
    kind: CovarianceKind
    optimum: FitResult  # the matrices are over its parameters
    hessian: Floats
    inverse_hessian: Floats
    matrix: Floats
    cluster_count: int | None = None

    def is_variance_zero(self, contrast: Floats) -> bool:
        """Whether the gradients of all units cancel along `contrast`, as for a level that is one whole cluster."""
        if self.kind == "model":
            return False
        model_variance = compute_standard_error(self.inverse_hessian, contrast) ** 2
        return compute_standard_error(self.matrix, contrast) ** 2 < MIN_VARIANCE_RATIO * model_variance

    def convert_to_design(self, design: DesignMatrix) -> Floats:
        """Return `matrix` for the parameters of the same columns under the scaling of `design`."""
        objective = self.optimum.objective
        if design is objective.design:
            return self.matrix
        parameter_map = objective.parameter_map

        def convert_vector(vector: Floats) -> Floats:
            unscaled = objective.design.unscale_coefficients(parameter_map.expand_parameters(vector))
            return parameter_map.extract_parameters(design.scale_coefficients(unscaled))

        return np.apply_along_axis(convert_vector, 0, np.apply_along_axis(convert_vector, 1, self.matrix))


def check_covariance_option(schema: TableSchema, options: TrainOptions) -> None:
    if options.covariance == "clustered" and not schema.group_column:
        raise InvalidInputError(
            ErrorCode.CONFLICTING_OPTIONS,
            "covariance=clustered requires a group. Name the column of clusters with group, or omit covariance.",
        )


def select_default_covariance(schema: TableSchema) -> CovarianceKind:
    if schema.group_column:
        return "clustered"
    return "robust" if schema.weight_type == "sampling" else "model"


def estimate_covariance(
    optimum: FitResult, hessian: Floats, schema: TableSchema, options: TrainOptions
) -> CovarianceEstimate:
    """Firth's fit keeps the inverse of `hessian`: under separation its residuals, and so robust errors, are tiny."""
    inverse_hessian = invert_cholesky(compute_cholesky(hessian, 1e-15))
    kind = select_default_covariance(schema) if options.covariance == "auto" else options.covariance
    if kind == "model" or options.firth:
        return CovarianceEstimate("model", optimum, hessian, inverse_hessian, inverse_hessian)
    parameters = optimum.solution.parameters
    cluster_count = None
    if kind == "robust":
        has_frequency_weights = schema.weight_type != "sampling"
        products = sum_row_products(optimum.objective, parameters, has_frequency_weights=has_frequency_weights)
    else:
        products, cluster_count = sum_cluster_products(optimum.objective, parameters)
        if cluster_count == 1:
            raise InvalidInputError(
                ErrorCode.CONFLICTING_OPTIONS,
                f"covariance=clustered requires two or more clusters, but the group {quote_value(schema.group_column)} "
                "has one value. Name another group, or set group=none.",
            )
        products *= cluster_count / (cluster_count - 1)
    matrix = compute_sandwich_covariance(inverse_hessian, products)
    return CovarianceEstimate(kind, optimum, hessian, inverse_hessian, matrix, cluster_count)


def find_covariance_warnings(
    estimate: CovarianceEstimate, schema: TableSchema, options: TrainOptions
) -> Iterator[ModelWarning]:
    cause = "firth=true" if options.firth else f"covariance={estimate.kind}"
    remedy = "use l2=0 instead of firth" if options.firth else "omit covariance"
    if schema.group_column and estimate.kind != "clustered":
        message = (
            f"With {cause}, standard errors, p-values and intervals treat the rows of one group as independent, "
            f"so they may be too small. For clustered ones, {remedy}."
        )
        yield ModelWarning(code=WarningCode.UNADJUSTED_ERRORS, column=schema.group_column, message=message)
    if schema.weight_type == "sampling" and estimate.kind == "model":
        message = (
            f"With {cause}, standard errors, p-values and intervals ignore the variance that sampling weights add, "
            f"so they may be too small. For robust ones, {remedy}."
        )
        yield ModelWarning(code=WarningCode.UNADJUSTED_ERRORS, column=schema.weight_column, message=message)
    min_cluster_count = max(MIN_CLUSTER_COUNT, len(estimate.matrix) + 1)
    if estimate.cluster_count and estimate.cluster_count < min_cluster_count:
        message = (
            f"The clustered standard errors come from {estimate.cluster_count:,} clusters, and this model needs at "
            f"least {min_cluster_count:,}, so they and the p-values may be too small. Add clusters, or use the column "
            "as a categorical feature and set group=none."
        )
        yield ModelWarning(code=WarningCode.FEW_CLUSTERS, column=schema.group_column, message=message)
