"""Opens an upload or a source as partitions: on the cluster if one is configured, else in memory or streamed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from logitd import limits
from logitd.codes import ErrorCode
from logitd.discovery.discover import TableMetadata
from logitd.errors import InvalidInputError, format_value_list, quote_value
from logitd.options import ReadOptions
from logitd.partitions import Partitions
from logitd.settings import Settings
from logitd.sources.cluster import open_cluster_partitions
from logitd.sources.files import SourceFile, list_source_files
from logitd.sources.lazy import PassCounter, Reader
from logitd.sources.memory import compute_memory_budget, load_within_budget
from logitd.sources.streamed import StreamedPartitions
from logitd.tables.cells import normalize_column_name
from logitd.tables.header import HeaderHints
from logitd.tables.parquet import PARQUET_MAGIC
from logitd.tables.read import read_batches
from logitd.tables.table import Table, check_column_count

PARQUET_SHARD_BYTES = 128 * limits.MB


class OpenedTable(NamedTuple):
    tables: Partitions[Table]
    metadata: TableMetadata
    source_files: Sequence[SourceFile] = ()  # empty for an upload


class _Shard(NamedTuple):
    """The portion of a file that one task reads."""

    file: SourceFile
    shard_index: int
    shard_count: int


class _FileMetadata(NamedTuple):
    relative_path: str
    metadata: TableMetadata


def open_upload(
    reader: Reader[Table], settings: Settings, temp_directory: Path, on_pass: Callable[[], None]
) -> OpenedTable:
    """Open an uploaded table. If it is streamed, `on_pass` is called before each `map_reduce` pass."""
    loaded_tables = load_within_budget([reader], compute_memory_budget(settings))
    if loaded_tables is not None:
        return OpenedTable(loaded_tables, _collect_metadata(loaded_tables))

    tables = StreamedPartitions[Table]([reader], temp_directory, pass_counter=PassCounter(on_pass))
    metadata = _get_metadata(next(iter(reader())))
    if metadata.detected_format["format"] == "jsonl":  # any line can add a column
        return OpenedTable(tables, _collect_metadata(tables))
    return OpenedTable(tables, _merge_metadata([metadata]))


@contextmanager
def open_source(
    source: str,
    options: ReadOptions,
    header_hints: HeaderHints,
    settings: Settings,
    temp_directory: Path,
    on_pass: Callable[[], None],
) -> Iterator[OpenedTable]:
    """Open the files of `source` as one table, and raise on exit if any has changed. `on_pass` is as in uploads."""
    files = list_source_files(source, settings.data_root_list)
    temp_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    shards = [shard for file in files for shard in _split_into_shards(file)]
    pass_counter = PassCounter(on_pass)

    if settings.dask_address:
        # A Dask worker downloads to its own default temporary directory.
        readers = [partial(_read_shard, shard, options, header_hints, temp_directory=None) for shard in shards]
        with open_cluster_partitions(settings.dask_address, readers, pass_counter) as cluster_tables:
            partition_metadata = cluster_tables.map_reduce(lambda table: [_get_file_metadata(table)])
            first_file = partition_metadata[0]
            for file_metadata in partition_metadata:
                _check_same_columns(file_metadata, first_file)
            yield OpenedTable(cluster_tables, first_file.metadata, files)
    else:
        read_shard = partial(
            _read_shard, options=options, header_hints=header_hints, temp_directory=str(temp_directory)
        )
        first_file = _get_file_metadata(next(read_shard(shards[0])))
        readers = [partial(read_shard, shard, first_file=first_file) for shard in shards]
        budget_bytes = compute_memory_budget(settings)
        tables: Partitions[Table] | None = None
        if sum(file.signature.size_bytes for file in files) < budget_bytes:
            tables = load_within_budget(readers, budget_bytes)
        if tables is None:
            tables = StreamedPartitions(readers, temp_directory, pass_counter=pass_counter)
        yield OpenedTable(tables, first_file.metadata, files)

    for file in files:
        file.check_unchanged()


def _split_into_shards(file: SourceFile) -> list[_Shard]:
    """Split a large local Parquet file. Any other file is one shard."""
    shard_count = 1
    if not file.is_remote and file.signature.size_bytes > PARQUET_SHARD_BYTES:
        with file.open(temp_directory=None) as stream:
            if stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC:
                shard_count = math.ceil(file.signature.size_bytes / PARQUET_SHARD_BYTES)
    return [_Shard(file, shard_index, shard_count) for shard_index in range(shard_count)]


def _read_shard(
    shard: _Shard,
    options: ReadOptions,
    header_hints: HeaderHints,
    temp_directory: str | None,
    first_file: _FileMetadata | None = None,
) -> Iterator[Table]:
    """Yield the batches of `shard` with its Hive columns added. Each must have the columns of `first_file`, if set."""
    file = shard.file
    with file.open(temp_directory) as stream:
        for table in read_batches(stream, options, header_hints, shard=(shard.shard_index, shard.shard_count)):
            hive_columns = {
                name: pl.lit(value) for name, value in file.hive_columns.items() if not table.has_column(name)
            }
            table = replace(table, frame=table.frame.with_columns(**hive_columns), source_name=file.relative_path)
            if first_file:
                _check_same_columns(_get_file_metadata(table), first_file)
            yield table


def _check_same_columns(file: _FileMetadata, first_file: _FileMetadata) -> None:
    columns_by_key = {normalize_column_name(name): name for name in file.metadata.column_names}
    first_columns_by_key = {normalize_column_name(name): name for name in first_file.metadata.column_names}
    unshared_keys = columns_by_key.keys() ^ first_columns_by_key.keys()
    if unshared_keys:
        all_columns_by_key = columns_by_key | first_columns_by_key
        unshared_columns = sorted(all_columns_by_key[key] for key in unshared_keys)
        raise InvalidInputError(
            ErrorCode.PARTS_DISAGREE,
            f"The files {quote_value(first_file.relative_path)} and {quote_value(file.relative_path)} have different "
            f"columns: only one has {format_value_list(unshared_columns)}. "
            "Give them the same columns, or restrict the source with a glob pattern.",
        )


def _get_metadata(table: Table) -> TableMetadata:
    return TableMetadata(
        column_names=table.column_names,
        has_column_names=table.has_column_names,
        has_labels=table.labels is not None,
        detected_format=table.detected_format,
    )


def _get_file_metadata(table: Table) -> _FileMetadata:
    return _FileMetadata(table.source_name, _get_metadata(table))


def _collect_metadata(tables: Partitions[Table]) -> TableMetadata:
    """Read and merge the metadata of every partition, in one pass."""
    return _merge_metadata(tables.map_reduce(lambda table: [_get_metadata(table)]))


def _merge_metadata(partition_metadata: list[TableMetadata]) -> TableMetadata:
    """Return the metadata of the last partition, with the union of the column names of all partitions."""
    columns_by_key: dict[str, str] = {}
    for metadata in partition_metadata:
        for name in metadata.column_names:
            columns_by_key.setdefault(normalize_column_name(name), name)
    check_column_count(len(columns_by_key))
    return partition_metadata[-1]._replace(column_names=list(columns_by_key.values()))
