"""Detection of the character that quotes the cells of delimited text."""

import re

from logitd.tables.header import HeaderHints


def detect_quote_character(lines: list[str], delimiter: str, hints: HeaderHints) -> str:
    """Return an apostrophe if `lines` use it as a quotation mark, and else the standard quotation mark."""
    text = "".join(lines)
    is_literal = hints.has_quoted_values or any(name.startswith("'") for name in hints.column_names)
    if is_literal or "'" not in text or delimiter == "'":
        return '"'
    boundary = f"[{re.escape(delimiter)}\\r\\n]"
    cell_regex = re.compile(rf"(?:^|{boundary}) *+(?:('(?:[^'\\]|\\.|'')*+')(?= *(?:{boundary}|$))|(['\"]))")
    quoted_cells = []
    for match in cell_regex.finditer(text):
        if match[2]:  # a cell in double quotes, or one such as '007 or 't Hooft
            return '"'
        quoted_cells.append(match[1])
    # A few quoted words are part of their cells, unless the header has them or they protect a delimiter.
    is_frequent = 2 * len(quoted_cells) >= len(lines)
    has_quoted_name = cell_regex.search(lines[0]) is not None
    has_quoted_delimiter = any(delimiter in cell for cell in quoted_cells)
    is_single_line = all("\n" not in cell and "\r" not in cell for cell in quoted_cells)
    return "'" if is_frequent or (is_single_line and (has_quoted_name or has_quoted_delimiter)) else '"'
