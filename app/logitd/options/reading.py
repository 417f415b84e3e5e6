"""The options that say how a table is read."""

from typing import Literal

from pydantic import Field, field_validator

from logitd.options.base import Options, StringList

DELIMITER_BY_NAME = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|", "space": " "}


class ReadOptions(Options):
    """Overrides for the detected format of a table."""

    delimiter: str | None = Field(None, description="One character, or comma, semicolon, tab, bar or space.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal separator: '.' or ','.")
    day_first: bool | None = Field(None, description="true if 03/04/2024 is in April, false if in March.")
    header: bool | None = Field(None, description="true if the first row names the columns, else false.")
    skip_rows: int | None = Field(
        None, ge=0, le=10_000, description="The number of lines to skip before the table, from 0 to 10,000."
    )
    encoding: str | None = Field(None, description="A text encoding, such as utf-8, cp1252 or gbk.")
    sheet: str | None = Field(None, description="A workbook's sheet, by name or by number from 1.")

    @field_validator("delimiter")
    @classmethod
    def _parse_delimiter(cls, value: str | None) -> str | None:
        if value is None:
            return None
        delimiter = DELIMITER_BY_NAME.get(value, value)
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise ValueError
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "utf-8")
        except LookupError:
            raise ValueError from None
        return value


class SourceOptions(ReadOptions):
    source: str | None = Field(
        None,
        max_length=4096,
        description="Instead of an uploaded table: a Parquet or CSV file, directory or glob under LOGITD_DATA_ROOTS.",
    )


class PreviewOptions(ReadOptions):
    target: str | None = Field(None, description="The column to predict.")
    missing_values: StringList = Field([], description="A list of additional missing-value tokens.")
