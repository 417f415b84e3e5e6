"""Detection of a sheet's header that spans several rows, with merged group labels above the column names."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from logitd.options import ReadOptions
from logitd.tables.cells import is_numeric_text, normalize_column_name
from logitd.tables.column_names import generate_placeholder_name
from logitd.tables.header import MAX_SEARCHED_ROWS, HeaderHints, TableLayout, detect_layout
from logitd.tables.workbook_decoder import MergedRange

MAX_HEADER_ROWS = 4

type Rows = Sequence[Sequence[str]]


def detect_merged_header(
    rows: Rows, merged_ranges: Sequence[MergedRange], options: ReadOptions, hints: HeaderHints
) -> TableLayout | None:
    """Return the layout of a table whose header spans several of `rows`, or None if it has no such header.

    Group labels above a complete row of distinct names are not part of the header, and are skipped like a title.
    """
    first_index = options.skip_rows or 0
    last_index = min(first_index + MAX_SEARCHED_ROWS, len(rows) - 2)
    ranges_by_row = {
        row_index: list(row_ranges)
        for row_index, row_ranges in groupby(merged_ranges, lambda merged_range: merged_range.row_indices.start)
        if first_index <= row_index <= last_index
    }
    for top_index in ranges_by_row:
        header_indices = _find_header_rows(top_index, ranges_by_row)
        if header_indices.stop > len(rows) or len(header_indices) > MAX_HEADER_ROWS:
            continue
        header_rows = [_fill_group_labels(rows[index], ranges_by_row.get(index, [])) for index in header_indices]
        labels_by_column = [list(dict.fromkeys(filter(None, labels))) for labels in zip(*header_rows, strict=True)]
        has_known_group = any(_is_known(" ".join(labels), hints) for labels in labels_by_column if len(labels) > 1)
        if not has_known_group and not _is_top_row_required(rows, header_indices, ranges_by_row[top_index]):
            continue
        blank_rows = [[""] * len(labels_by_column)] * (len(header_indices) - 1)
        names = _build_names(labels_by_column, hints)
        flattened_rows = [*rows[:top_index], *blank_rows, names, *rows[header_indices.stop :]]
        layout = detect_layout(flattened_rows, range(len(rows)), options, hints)
        if layout.has_header and layout.first_row_index == header_indices[-1]:
            return layout
    return None


def _find_header_rows(top_index: int, ranges_by_row: dict[int, list[MergedRange]]) -> range:
    """Return the rows of a header that starts at `top_index`: its merged cells, and the row below each group label."""
    end_index = top_index + 1
    row_index = top_index
    while row_index < end_index:
        for row_indices, column_indices in ranges_by_row.get(row_index, []):
            is_group_label = len(column_indices) > 1
            end_index = max(end_index, row_indices.stop + is_group_label)
        row_index += 1
    return range(top_index, end_index)


def _fill_group_labels(row: Sequence[str], row_ranges: Sequence[MergedRange]) -> list[str]:
    """Return `row` with the label of each merged range, which only its first cell stores, in all its columns."""
    labels = [" ".join(cell.split()) for cell in row]
    for _, column_indices in row_ranges:
        labels[column_indices.start : column_indices.stop] = [labels[column_indices.start]] * len(column_indices)
    return labels


def _is_top_row_required(rows: Rows, header_indices: range, top_ranges: Sequence[MergedRange]) -> bool:
    """Return whether the last of `header_indices` lacks or repeats a name, and the first has more than a title."""
    top_row = rows[header_indices[0]]
    bottom_row = rows[header_indices[-1]]
    label_indices = [index for index, cell in enumerate(top_row) if cell.strip()]
    if len(label_indices) < 2:
        return False
    if any(len(merged_range.row_indices) == len(header_indices) for merged_range in top_ranges):
        return True

    # Without a cell that spans the rows, the bottom row may be the first row of data.
    group_indices = {index for merged_range in top_ranges for index in merged_range.column_indices}
    ungrouped_indices = [index for index in label_indices if index not in group_indices]
    names = [normalize_column_name(cell) for cell in bottom_row if cell.strip()]
    if not all(bottom_row[index].strip() for index in group_indices):
        return False
    if any(bottom_row[index].strip() for index in ungrouped_indices):
        return False
    if len(set(names)) < len(names):
        return True
    data_rows = rows[header_indices.stop :]
    has_unnamed_data = any(row[index] for row in data_rows for index in ungrouped_indices)
    return has_unnamed_data and not any(map(is_numeric_text, names))


def _build_names(labels_by_column: Sequence[Sequence[str]], hints: HeaderHints) -> list[str]:
    """Join the labels of each column, unless the request or its model knows the column by a shorter name."""
    last_label_counts = Counter(normalize_column_name(labels[-1]) for labels in labels_by_column if labels)
    names = []
    for index, labels in enumerate(labels_by_column):
        full_name = " ".join(labels)
        candidates = [full_name]
        if labels and last_label_counts[normalize_column_name(labels[-1])] == 1:
            candidates += [labels[-1], generate_placeholder_name(index)]
        names.append(next((name for name in candidates if _is_known(name, hints)), full_name))
    return names


def _is_known(name: str, hints: HeaderHints) -> bool:
    return normalize_column_name(name) in hints.column_names
