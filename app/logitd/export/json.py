"""The `json` export: the stored model and its Hessian in one document. An import validates all of it."""

import numpy as np
import orjson
from pydantic import ValidationError

from logitd.arrays import Floats
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.export.import_checks import check_imported_model
from logitd.model.hessian import unpack_symmetric_matrix
from logitd.model.record import Model
from logitd.record import StoredRecord
from logitd.tables.json_text import parse_json

MAX_CAUSE_LENGTH = 200


class PackedHessian(StoredRecord):
    dense: bool
    values: list[float]  # the upper triangle in row-major order if `dense`, else the diagonal


class ExportDocument(StoredRecord):
    """The field names here and in `PackedHessian` are keys of the export format."""

    logitd_model: Model
    curvature: PackedHessian


def export_json(model: Model, hessian: Floats) -> bytes:
    """Serialize `model` with `hessian`, which is a symmetric matrix or only its diagonal."""
    is_dense = hessian.ndim == 2
    values = hessian[np.triu_indices(len(hessian))] if is_dense else hessian
    document = {"logitd_model": model.model_dump(mode="json"), "curvature": {"dense": is_dense, "values": values}}
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def parse_export(content: bytes) -> tuple[Model, Floats]:
    """Return the model and the Hessian that `export_json` serialized, or raise `bad_export`."""
    try:
        document = ExportDocument.model_validate(parse_json(content))
        model = document.logitd_model
        model.model_dump_json()  # A value that cannot be serialized must fail here, not in the store.
        check_imported_model(model)
        hessian = _unpack_hessian(document.curvature, model.coefficient_count)
        return model, model.validate_hessian(hessian)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"])) or "the document"
        cause = f"{quote_value(field_path)}: {first_error['msg'][:MAX_CAUSE_LENGTH]}"
    except ValueError as error:
        cause = str(error)[:MAX_CAUSE_LENGTH]
    raise InvalidInputError(
        ErrorCode.BAD_EXPORT,
        f"The body is not a valid logitd export ({cause}). Send the response of GET /models/<id>/export?format=json.",
    )


def _unpack_hessian(packed_hessian: PackedHessian, coefficient_count: int) -> Floats:
    values = np.array(packed_hessian.values)
    if not packed_hessian.dense:
        return values
    expected_count = coefficient_count * (coefficient_count + 1) // 2
    if len(values) != expected_count:
        raise ValueError(
            f"curvature.values has {len(values)} values, but {coefficient_count} coefficients need {expected_count}"
        )
    return unpack_symmetric_matrix(values, coefficient_count)
