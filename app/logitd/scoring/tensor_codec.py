"""The Open Inference Protocol's request format, and the conversion between its tensors and NumPy arrays."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import simdjson
from pydantic import BaseModel, NonNegativeInt, ValidationError

from logitd import limits
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.tables.json_text import parse_json

NUMPY_DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"FP{8 * byte_count}": np.dtype(f"<f{byte_count}") for byte_count in (2, 4, 8)},
    **{f"INT{8 * byte_count}": np.dtype(f"<i{byte_count}") for byte_count in (1, 2, 4, 8)},
    **{f"UINT{8 * byte_count}": np.dtype(f"<u{byte_count}") for byte_count in (1, 2, 4, 8)},
    "BYTES": np.dtype(object),
}
LENGTH_PREFIX = struct.Struct("<I")  # precedes each string in a binary BYTES tensor
MIN_SIMDJSON_BYTES = 16_384  # a smaller request does not repay the setup of that parser
MAX_SIMDJSON_FIELDS = 16  # of an object; it finds each by a linear search


class Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class InputTensor(BaseModel):
    name: str
    shape: list[NonNegativeInt]
    datatype: str
    parameters: Parameters | None = None
    data: Any = None


class RequestedOutput(BaseModel):
    name: str
    parameters: Parameters | None = None


class RequestHeader(BaseModel):
    """The JSON part of a request body. The data of binary tensors follows it, in the order of `inputs`."""

    id: str | None = None
    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None
    parameters: Parameters | None = None


def build_tensor_error(detail: str) -> InvalidInputError:
    return InvalidInputError(ErrorCode.BAD_TENSOR, detail)


def parse_request_header(content: bytes) -> RequestHeader:
    try:
        return RequestHeader.model_validate(_parse_request_json(content))
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"])) or "body"
        raise build_tensor_error(f"The request's {field_path} is invalid: {first_error['msg']}.") from None


def _parse_request_json(content: bytes) -> Any:
    """Parse the flat float tensors of a large request straight into arrays, without a Python object for each number."""
    if MIN_SIMDJSON_BYTES < len(content) <= limits.MAX_INLINE_BYTES and not _has_possible_nested_array(content):
        # `parse_json` accepts NaN and huge integers, and builds the error for invalid JSON.
        with suppress(ValueError, RuntimeError, TypeError, KeyError):
            document: Any = simdjson.Parser().parse(content)
            fields = _convert_fields(document, excluded_name="inputs")
            if isinstance(document["inputs"], simdjson.Array):
                return fields | {"inputs": list(map(_convert_tensor, document["inputs"]))}
    return parse_json(content)


def _has_possible_nested_array(content: bytes) -> bool:
    """Return whether some bracket does not follow a key. simdjson's `as_buffer` would flatten even a ragged array."""
    index = content.find(b"[")
    while index >= 0 and content.endswith((b":", b": "), 0, index):
        index = content.find(b"[", index + 1)
    return index >= 0


def _convert_tensor(tensor: Any) -> dict[str, Any]:
    fields = _convert_fields(tensor, excluded_name="data")
    data = tensor["data"]
    if isinstance(data, simdjson.Array) and str(fields["datatype"]).startswith("FP"):
        with suppress(TypeError):  # for a null or a string
            return fields | {"data": np.frombuffer(data.as_buffer(of_type="d"))}
    return fields | {"data": _convert_value(data)}


def _convert_fields(json_object: Any, *, excluded_name: str) -> dict[str, Any]:
    if not isinstance(json_object, simdjson.Object) or len(json_object) > MAX_SIMDJSON_FIELDS:
        raise TypeError("expected an object with few fields")
    if len(set(json_object)) < len(json_object):
        raise ValueError("simdjson takes the first value of a duplicate key, and `parse_json` the last")
    return {name: _convert_value(json_object[name]) for name in json_object if name != excluded_name}


def _convert_value(value: Any) -> Any:
    if isinstance(value, simdjson.Object):
        return value.as_dict()
    return value.as_list() if isinstance(value, simdjson.Array) else value


def decode_tensors(tensors: Sequence[InputTensor], binary_data: memoryview) -> dict[str, np.ndarray]:
    """Return a (rows, columns) array for each tensor name. A one-dimensional tensor becomes one column."""
    arrays = {}
    offset = 0
    for tensor in tensors:
        byte_count = tensor.parameters.binary_data_size if tensor.parameters else None
        if byte_count is None:
            arrays[tensor.name] = _decode_tensor(tensor, None)
        else:
            arrays[tensor.name] = _decode_tensor(tensor, binary_data[offset : offset + byte_count])
            offset += byte_count
    return arrays


def _decode_tensor(tensor: InputTensor, binary_data: memoryview | None) -> np.ndarray:
    if tensor.datatype not in NUMPY_DTYPES:
        raise build_tensor_error(
            f"The input {quote_value(tensor.name)} has the unknown datatype {quote_value(tensor.datatype)}."
        )
    try:
        if binary_data is None:
            values = _decode_json_data(tensor.data, tensor.datatype)
        else:
            values = _decode_binary_data(binary_data, tensor.datatype)
        if values.ndim == 0 or values.size != math.prod(tensor.shape) or len(tensor.shape) not in (1, 2):
            raise ValueError
        return values.reshape(tensor.shape if len(tensor.shape) == 2 else [*tensor.shape, 1])
    except ValueError, TypeError, OverflowError, struct.error:
        raise build_tensor_error(
            f"The input {quote_value(tensor.name)} is not {tensor.datatype} data of the shape {tensor.shape[:5]}, "
            "in one or two dimensions."
        ) from None


def _decode_json_data(data: Any, datatype: str) -> np.ndarray:
    """Keep the full precision of JSON numbers, regardless of the size of `datatype`. A null is a missing value."""
    if isinstance(data, np.ndarray):
        return data
    if datatype == "BYTES":
        return np.array(data, object)
    if datatype.startswith("FP"):
        try:  # struct is faster than np.array, but accepts only a flat list of numbers.
            return np.frombuffer(struct.Struct(f"{len(data)}d").pack(*data))
        except struct.error:
            return np.array(data, float)
    values = np.array(data)
    return values if values.dtype.kind in "bif" else np.array(data, object)


def _decode_binary_data(binary_data: memoryview, datatype: str) -> np.ndarray:
    if datatype != "BYTES":
        return np.frombuffer(binary_data, NUMPY_DTYPES[datatype])
    strings = []
    offset = 0
    while offset < len(binary_data):
        (byte_count,) = LENGTH_PREFIX.unpack_from(binary_data, offset)
        offset += LENGTH_PREFIX.size
        (utf8_bytes,) = struct.unpack_from(f"{byte_count}s", binary_data, offset)
        offset += byte_count
        strings.append(utf8_bytes.decode())
    return np.array(strings, object)


def encode_binary_data(values: np.ndarray, datatype: str) -> bytes:
    if datatype != "BYTES":
        return values.tobytes()
    strings = values.tolist()
    # The strings are class labels, so few are distinct.
    encoded_strings = {}
    for string in set(strings):
        utf8_bytes = str(string).encode()
        encoded_strings[string] = LENGTH_PREFIX.pack(len(utf8_bytes)) + utf8_bytes
    return b"".join(map(encoded_strings.__getitem__, strings))
