"""The parts of a Parquet footer that polars does not expose: decoded sizes and UUID columns.

The footer is a Thrift struct in the compact protocol. The field ids are those of parquet.thrift.
"""

import io
import struct
from enum import IntEnum
from typing import IO, Any, NamedTuple

TRAILER_BYTES = 8  # the footer's length and the magic number
LONG_LIST_MARKER = 15

FILE_SCHEMA = 2
FILE_ROW_GROUPS = 4
ELEMENT_TYPE_LENGTH = 2
ELEMENT_NAME = 4
ELEMENT_CHILD_COUNT = 5
ELEMENT_LOGICAL_TYPE = 10
LOGICAL_TYPE_UUID = 14
ROW_GROUP_COLUMNS = 1
CHUNK_METADATA = 3
METADATA_TYPE = 1
METADATA_VALUE_COUNT = 5
METADATA_UNCOMPRESSED_BYTES = 6
METADATA_SIZE_STATISTICS = 16
SIZE_STATISTICS_UNENCODED_BYTES = 1
TYPE_BYTE_ARRAY = 6
TYPE_FIXED_LENGTH_BYTE_ARRAY = 7

type ThriftStruct = dict[int, Any]


class ThriftType(IntEnum):
    TRUE = 1
    FALSE = 2
    BYTE = 3
    I16 = 4
    I32 = 5
    I64 = 6
    DOUBLE = 7
    BINARY = 8
    LIST = 9
    SET = 10
    STRUCT = 12


class ParquetFooter(NamedTuple):
    value_count: int  # every item of a list counts
    text_bytes: int  # a lower bound, because older writers omit the size that a dictionary expands to
    uuid_column_names: frozenset[str]


def read_footer(file: IO[bytes]) -> ParquetFooter:
    """Read the footer of a file whose schema polars has accepted."""
    file.seek(-TRAILER_BYTES, io.SEEK_END)
    footer_length = int.from_bytes(file.read(4), "little")
    file.seek(-TRAILER_BYTES - footer_length, io.SEEK_END)
    metadata = _read_struct(io.BytesIO(file.read(footer_length)))
    file.seek(0)

    leaves = [element for element in metadata[FILE_SCHEMA][1:] if not element.get(ELEMENT_CHILD_COUNT)]
    value_count = 0
    text_bytes = 0
    for row_group in metadata[FILE_ROW_GROUPS]:
        for leaf, chunk in zip(leaves, row_group[ROW_GROUP_COLUMNS], strict=False):
            value_count += chunk[CHUNK_METADATA][METADATA_VALUE_COUNT]
            text_bytes += _get_text_bytes(leaf, chunk[CHUNK_METADATA])
    uuid_leaves = [leaf for leaf in leaves if LOGICAL_TYPE_UUID in leaf.get(ELEMENT_LOGICAL_TYPE, {})]
    return ParquetFooter(value_count, text_bytes, frozenset(leaf[ELEMENT_NAME].decode() for leaf in uuid_leaves))


def _get_text_bytes(leaf: ThriftStruct, metadata: ThriftStruct) -> int:
    if metadata[METADATA_TYPE] == TYPE_FIXED_LENGTH_BYTE_ARRAY:
        return int(leaf[ELEMENT_TYPE_LENGTH] * metadata[METADATA_VALUE_COUNT])
    if metadata[METADATA_TYPE] == TYPE_BYTE_ARRAY:
        unencoded_bytes = metadata.get(METADATA_SIZE_STATISTICS, {}).get(SIZE_STATISTICS_UNENCODED_BYTES, 0)
        return int(max(unencoded_bytes, metadata[METADATA_UNCOMPRESSED_BYTES]))
    return 0


def _read_struct(stream: io.BytesIO) -> ThriftStruct:
    fields = {}
    field_id = 0
    while header := stream.read(1)[0]:
        id_delta, thrift_type = divmod(header, 16)
        field_id = field_id + id_delta if id_delta else _read_signed_varint(stream)
        if thrift_type > ThriftType.FALSE:  # the header of a boolean field is its value
            fields[field_id] = _read_value(stream, thrift_type)
    return fields


def _read_value(stream: io.BytesIO, thrift_type: int) -> Any:
    match thrift_type:
        case ThriftType.I64 | ThriftType.I32 | ThriftType.I16:
            return _read_signed_varint(stream)
        case ThriftType.BINARY:
            return stream.read(_read_varint(stream))
        case ThriftType.STRUCT:
            return _read_struct(stream)
        case ThriftType.LIST | ThriftType.SET:
            length, item_type = divmod(stream.read(1)[0], 16)
            if length == LONG_LIST_MARKER:
                length = _read_varint(stream)
            return [_read_value(stream, item_type) for _ in range(length)]
        case ThriftType.TRUE | ThriftType.FALSE | ThriftType.BYTE:
            return stream.read(1)[0]
        case ThriftType.DOUBLE:
            return struct.unpack("<d", stream.read(8))[0]
        case _:
            raise ValueError(f"unknown Thrift type {thrift_type}")


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _read_signed_varint(stream: io.BytesIO) -> int:
    zigzag_value = _read_varint(stream)
    return (zigzag_value >> 1) ^ -(zigzag_value & 1)
