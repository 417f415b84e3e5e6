"""Errors for the models that SQL and ONNX cannot express."""

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError
from logitd.schema.features import TableSchema


def build_export_error(export_format: str, unsupported_part: str, remedy: str) -> InvalidInputError:
    return InvalidInputError(
        ErrorCode.CANNOT_EXPORT,
        f"{export_format} cannot express {unsupported_part}. {remedy}, or export with format=json.",
    )


def check_imputer_exportable(schema: TableSchema, export_format: str) -> None:
    """Raise `cannot_export` if the model imputes a missing value from the other columns of its row."""
    if schema.imputer.predicted_columns:
        raise build_export_error(export_format, f"missing={schema.imputer.strategy}", "Train with missing=mean")
