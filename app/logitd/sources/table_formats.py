"""Rejects a `source` in a Delta Lake, Iceberg or Hudi table, whose data files include rows that its log has removed."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value
from logitd.sources.roots import is_inside_roots


class TableFormat(NamedTuple):
    name: str
    log_directory_name: str
    log_file_suffixes: tuple[str, ...]  # of some file in that directory


TABLE_FORMATS = [
    TableFormat("Delta Lake", "_delta_log", ("",)),
    TableFormat("Iceberg", "metadata", (".metadata.json", ".metadata.json.gz")),
    TableFormat("Hudi", ".hoodie", ("",)),
]


def check_no_table_format(
    source: str, file_paths: Iterable[str], data_roots: Sequence[str], list_directory: Callable[[str], list[str]]
) -> None:
    """Raise `source_unsupported` if a directory above any of `file_paths`, within `data_roots`, has a table's log."""
    visited_directories = set()
    for path in file_paths:
        directory = os.path.dirname(path)
        while directory not in visited_directories and is_inside_roots(directory, data_roots):
            visited_directories.add(directory)
            for table_format in TABLE_FORMATS:
                log_directory = os.path.join(directory, table_format.log_directory_name)
                log_names = list_directory(log_directory) if is_inside_roots(log_directory, data_roots) else []
                if any(name.endswith(table_format.log_file_suffixes) for name in log_names):
                    raise InvalidInputError(
                        ErrorCode.SOURCE_UNSUPPORTED,
                        f"The source {quote_value(source)} reads the {table_format.name} table "
                        f"{quote_value(os.path.basename(directory))}, whose files can contain deleted and outdated "
                        "rows. Export its current rows to a directory of plain Parquet files, and use that.",
                    )
            directory = os.path.dirname(directory)
