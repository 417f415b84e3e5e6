"""Scores an Open Inference Protocol request, with JSON or binary tensors."""

from typing import Any, NamedTuple

import numpy as np
import orjson

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import LimitExceededError, format_value_list, quote_value
from logitd.schema.features import TableSchema
from logitd.schema.inputs import EncodedInputs
from logitd.scoring.json_output import ScoringCounts
from logitd.scoring.scorer import Scorer
from logitd.scoring.tensor_codec import (
    NUMPY_DTYPES,
    RequestedOutput,
    build_tensor_error,
    decode_tensors,
    encode_binary_data,
    parse_request_header,
)
from logitd.tables.cells import normalize_column_name

OUTPUT_NAMES = ("label", "probabilities")
DEFAULT_OUTPUTS = [RequestedOutput(name=name) for name in OUTPUT_NAMES]


class TensorResponse(NamedTuple):
    body: Any  # bytes, or the path of the file to which a worker wrote them
    header_size: int | None  # the length of the JSON part, if binary data follows it
    counts: ScoringCounts


class TensorRequest:
    """A decoded request. `header_size` is the length of the JSON part of `body`, or None if all of it is JSON."""

    def __init__(self, body: bytes, header_size: int | None) -> None:
        if header_size is None:
            header_size = len(body)
        self.header = parse_request_header(body[:header_size])
        self.arrays = decode_tensors(self.header.inputs, memoryview(body)[header_size:])
        row_counts = {len(values) for values in self.arrays.values()}
        if len(row_counts) != 1 or len(self.arrays) < len(self.header.inputs):
            raise build_tensor_error("The request needs inputs with distinct names and the same number of rows.")
        self.row_count = row_counts.pop()

    def to_json_rows(self, scorer: Scorer) -> dict[str, Any]:
        """Return the inputs as a JSON document with `columns` and `rows`."""
        feature_matrix = self._get_feature_matrix(scorer)
        if feature_matrix is not None:
            return {"columns": scorer.matcher.feature_names, "rows": feature_matrix.tolist()}
        invalid_names = [name for name, values in self.arrays.items() if values.shape[1] != 1]
        if invalid_names:
            raise build_tensor_error(
                f"With one input for each feature, {format_value_list(invalid_names)} needs the shape [n] or [n, 1]."
            )
        columns = [values[:, 0].tolist() for values in self.arrays.values()]
        return {"columns": list(self.arrays), "rows": list(map(list, zip(*columns, strict=True)))}

    def encode_inputs(self, scorer: Scorer, max_cells: int) -> EncodedInputs | None:
        """Return the inputs encoded for `scorer`, or None if they need the table reader."""
        feature_matrix = self._get_feature_matrix(scorer)
        cells_per_row = len(scorer.schema.features) + len(scorer.schema.classes) + scorer.name_cells_per_row
        if self.row_count * cells_per_row > max_cells:
            raise LimitExceededError(
                ErrorCode.TOO_MANY_CELLS, f"The inputs and outputs exceed {max_cells:,} cells. Send fewer rows."
            )
        if (
            scorer.row_encoder.is_all_numeric
            and feature_matrix is not None
            and feature_matrix.dtype != object
            and not np.count_nonzero(np.isinf(feature_matrix))
        ):
            empty_level_codes = np.zeros((len(feature_matrix), 0), int)
            return EncodedInputs(feature_matrix.T.astype(float, copy=False), empty_level_codes)
        extracted = scorer.row_encoder.extract_rows(self.to_json_rows(scorer))
        if not extracted:
            return None
        rows, _ = extracted
        return scorer.row_encoder.encode_columns(rows)

    def estimate_response_bytes(self, scorer: Scorer) -> int:
        class_names = scorer.schema.class_names
        row_bytes = 0
        for output in self.header.outputs or DEFAULT_OUTPUTS:
            if output.name == "label":
                row_bytes += max(map(len, class_names))
            elif output.name == "probabilities":
                is_binary = self._is_binary_output(output)
                row_bytes += len(class_names) * (limits.BINARY_NUMBER_BYTES if is_binary else limits.TEXT_NUMBER_BYTES)
        return self.row_count * row_bytes

    def build_response(self, scorer: Scorer, inputs: EncodedInputs) -> TensorResponse:
        """Score `inputs`, and serialize the outputs that the request selects."""
        model = scorer.model
        batch = scorer.column_scorer.score_batch(inputs, model.threshold)
        label_datatype = get_label_datatype(scorer.schema)
        labels = np.array(scorer.schema.classes, NUMPY_DTYPES[label_datatype]).take(batch.labels)
        available_outputs = {"label": (label_datatype, labels), "probabilities": ("FP64", batch.probabilities.T)}

        outputs: list[dict[str, Any]] = []
        binary_chunks = []
        for requested_output in self.header.outputs or DEFAULT_OUTPUTS:
            name = requested_output.name
            if name not in available_outputs or len(outputs) == len(OUTPUT_NAMES):
                raise build_tensor_error(
                    f"The output {quote_value(name)} is unknown or repeated. "
                    f"The outputs are {format_value_list(OUTPUT_NAMES)}."
                )
            datatype, values = available_outputs[name]
            output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
            if self._is_binary_output(requested_output):
                binary_data = encode_binary_data(values, datatype)
                binary_chunks.append(binary_data)
                output["parameters"] = {"binary_data_size": len(binary_data)}
            else:
                output["data"] = values.tolist() if datatype == "BYTES" else values.ravel()
            outputs.append(output)

        header = {"model_name": model.display_name, "id": self.header.id or "", "outputs": outputs}
        if model.version:
            header["model_version"] = str(model.version)
        header_json = orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY)
        return TensorResponse(
            body=b"".join([header_json, *binary_chunks]),
            header_size=len(header_json) if binary_chunks else None,
            counts=ScoringCounts.from_batch(batch),
        )

    def _get_feature_matrix(self, scorer: Scorer) -> np.ndarray | None:
        """Return the single (rows, features) input, or None if the request has one input for each feature."""
        if len(self.arrays) > 1:
            return None
        [(name, values)] = self.arrays.items()
        if values.shape[1] == 1 and normalize_column_name(name) in scorer.matcher.columns_by_key:
            return None
        feature_names = scorer.matcher.feature_names
        is_single_row = len(self.header.inputs[0].shape) == 1 and len(feature_names) > 1
        if is_single_row:
            values = values.T
        if values.shape[1] != len(feature_names):
            raise build_tensor_error(
                f"The input {quote_value(name)} needs the shape [n, {len(feature_names)}], "
                f"for {format_value_list(feature_names)}."
            )
        return values

    def _is_binary_output(self, output: RequestedOutput) -> bool:
        """An output's `binary_data` overrides the request's `binary_data_output`."""
        if output.parameters and output.parameters.binary_data is not None:
            return output.parameters.binary_data
        return bool(self.header.parameters and self.header.parameters.binary_data_output)


def get_label_datatype(schema: TableSchema) -> str:
    label_types = set(map(type, schema.classes))
    if label_types == {bool}:
        return "BOOL"
    return "INT64" if label_types == {int} else "BYTES"
