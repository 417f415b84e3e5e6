"""The SQL syntax that differs between databases. Each method takes and returns SQL expressions."""

import math
import string
from typing import Literal

from logitd.errors import quote_value
from logitd.export.support import build_export_error
from logitd.options import SqlDialectName

type TrimFunction = Literal["TRIM", "LTRIM", "RTRIM"]


class Dialect:
    """What SQLite, DuckDB and PostgreSQL have in common, which includes no regular expressions and no date function."""

    def __init__(self, *, max_columns: float) -> None:
        self.max_columns = max_columns  # of a table

    def quote_identifier(self, name: str) -> str:
        return _quote(name, '"')

    def quote_text(self, text: str) -> str:
        return _quote(text, "'")

    def cast_to_text(self, value: str) -> str:
        """Every type can be cast to text, whereas PostgreSQL casts no boolean or date to a number."""
        return f"CAST({value} AS TEXT)"

    def cast_to_double(self, value: str) -> str:
        return f"CAST({value} AS DOUBLE PRECISION)"

    def concatenate_texts(self, *texts: str) -> str:
        return " || ".join(texts)

    def trim_characters(self, function: TrimFunction, text: str, characters: str) -> str:
        """Remove any of `characters`, which is not an expression, from one or both ends of `text`."""
        return f"{function}({text}, {self.quote_text(characters)})"

    def build_number_condition(self, text: str) -> str:
        """Return whether lowercase `text` is a decimal number. SQLite would cast `1,5` to 1, and any word to 0."""
        remainder = text
        for characters in ("+-", string.digits, ".", string.digits):
            remainder = self.trim_characters("LTRIM", remainder, characters)
        conditions = [
            f"{self.trim_characters('RTRIM', remainder, string.digits)} IN ('', 'e', 'e+', 'e-')",
            f"SUBSTR(LTRIM({text}, '+-.'), 1, 1) NOT IN ('', 'e')",
            f"SUBSTR({text}, LENGTH({text})) NOT IN ('e', '+', '-')",
            f"SUBSTR({text}, 2, 1) NOT IN ('+', '-')",
            f"{text} NOT LIKE '%..%'",
        ]
        return " AND ".join(conditions)

    def build_text_type_condition(self, column: str) -> str:
        """Return whether a cell is stored as text, and not as a number. The databases share no function for that."""
        # DuckDB and PostgreSQL convert the literal to the column's type, which removes its space.
        literal = f"COALESCE(NULLIF({column}, {column}), ' 0')"
        # SQLite does not, but it sorts every number before every text. COALESCE removes the column's affinity.
        is_sorted_as_text = f"(COALESCE({column}, NULL) > {literal}) = ({self.cast_to_text(column)} > ' 0')"
        return f"{self.cast_to_text(literal)} = ' 0' AND {is_sorted_as_text}"


class PostgresqlDialect(Dialect):
    def quote_text(self, text: str) -> str:
        """An escape string has one meaning, whatever the value of standard_conforming_strings."""
        literal = super().quote_text(text)
        return "E" + literal.replace("\\", "\\\\") if "\\" in text else literal


class MysqlDialect(Dialect):
    def quote_identifier(self, name: str) -> str:
        return _quote(name, "`")

    def quote_text(self, text: str) -> str:
        """The literal has one meaning, whatever NO_BACKSLASH_ESCAPES and the connection's character set are."""
        literal = super().quote_text(text)
        if "\\" in text:
            return f"_utf8mb4 X'{text.encode().hex()}'"
        return literal if text.isascii() else f"_utf8mb4 {literal}"

    def cast_to_text(self, value: str) -> str:
        # The default collation ignores accents and letter case.
        text = f"CONVERT({value} USING utf8mb4) COLLATE utf8mb4_bin"
        # A BIT(1) boolean converts to one byte.
        return f"CASE {text} WHEN _utf8mb4 X'00' THEN '0' WHEN _utf8mb4 X'01' THEN '1' ELSE {text} END"

    def cast_to_double(self, value: str) -> str:
        return f"CAST({value} AS DOUBLE)"

    def concatenate_texts(self, *texts: str) -> str:
        return f"CONCAT({', '.join(texts)})"

    def trim_characters(self, function: TrimFunction, text: str, characters: str) -> str:
        escaped_characters = (f"\\{item}" if item in string.punctuation else item for item in characters)
        run = f"[{''.join(escaped_characters)}]+"
        patterns = {"TRIM": rf"^{run}|{run}\z", "LTRIM": f"^{run}", "RTRIM": rf"{run}\z"}
        return f"REGEXP_REPLACE({text}, {self.quote_text(patterns[function])}, '')"

    def build_number_condition(self, text: str) -> str:
        return f"{text} REGEXP '^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?$'"

    def build_text_type_condition(self, column: str) -> str:
        return f"CHARSET({column}) <> 'binary'"


DIALECTS: dict[SqlDialectName, Dialect] = {
    "portable": Dialect(max_columns=1600),
    "sqlite": Dialect(max_columns=2000),
    "duckdb": Dialect(max_columns=math.inf),
    "postgresql": PostgresqlDialect(max_columns=1600),
    "mysql": MysqlDialect(max_columns=1017),
}


def format_number(value: float) -> str:
    """With an exponent, no database reads the literal as an integer or rounds it to a fixed scale."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def _quote(text: str, quote: str) -> str:
    if "\0" in text:
        raise build_export_error("SQL", f"the NUL character in {quote_value(text)}", "Remove it from the table")
    return quote + text.replace(quote, 2 * quote) + quote
