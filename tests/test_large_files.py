"""The content of a file does not depend on the chunks in which it is received or parsed."""

import io
from types import SimpleNamespace
from unittest.mock import patch

import polars as pl
import pytest

from logitd.api.multipart import MultipartForm
from logitd.options import ReadOptions
from logitd.tables import delimited
from logitd.tables.header import HeaderHints
from logitd.tables.read import read_batches
from logitd.tables.table import MIN_SHRINK_ROWS, Table


@pytest.mark.parametrize("chunk_size", range(1, 30))
def test_a_form_has_the_same_file_in_chunks_of_any_size(chunk_size):
    content = b"a,b\n1,2\n" * 9 + b"\r\n--boundar" + b"3,4\n" * 20 + b"\n--boundary\n\r" + b"5,6\n" * 20
    body = (
        b'--boundary\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + content + b"\r\n"
        b'--boundary\r\nContent-Disposition: form-data; name="target"\r\n\r\n' + b"b" * 70 + b"\r\n--boundary--\r\n"
    )
    file_chunks = []
    form = MultipartForm(b"multipart/form-data; boundary=boundary", SimpleNamespace(write_chunks=file_chunks.extend))
    for start_index in range(0, len(body), chunk_size):
        form.write_chunks([body[start_index : start_index + chunk_size], b""])
    assert b"".join(file_chunks) == content
    assert form.decode_options() == [("target", "b" * 70)]
    assert form.is_complete


def read_in_small_chunks(lines):
    file = io.BytesIO("\n".join(["a,b", *lines]).encode())
    with patch.multiple(delimited, MIN_CHUNK_BYTES=1 << 16, BATCH_BYTES_PER_COLUMN=1 << 17):
        return [table.frame for table in read_batches(file, ReadOptions(), HeaderHints())]


def test_a_batch_of_several_chunks_has_one_buffer_for_each_column():
    frames = read_in_small_chunks(f"{index}.5,{index}.25" for index in range(100_000))
    assert len(frames) < 10
    assert {series.n_chunks() for frame in frames for series in frame} == {1}
    assert pl.concat(frames).rows() == [(index + 0.5, index + 0.25) for index in range(100_000)]


def test_a_word_turns_only_its_own_column_to_text_in_later_chunks():
    lines = [f"{index}.5,{'NA' if index == 100_000 else index + 0.25}" for index in range(150_000)]
    frames = read_in_small_chunks(lines)
    assert frames[0].dtypes == [pl.Float64, pl.Float64]
    assert frames[-1].dtypes == [pl.Float64, pl.String]
    assert [f"{a},{b}" for frame in frames for a, b in frame.rows()] == lines


def test_shrinking_keeps_the_cells_and_shares_the_float_buffers():
    cells = {"^a$": [1, None, -300], "b": [0.5, None, 2.0], "c": [float("nan"), None, 1.0], "d": [2**62, 0, 1]}
    frame = pl.DataFrame({name: values * MIN_SHRINK_ROWS for name, values in cells.items()})
    table = Table(frame, has_column_names=True, detected_format={})
    table.shrink_number_columns()
    assert repr(table.frame.to_dict(as_series=False)) == repr(frame.to_dict(as_series=False))
    assert table.frame.dtypes == [pl.Int16, pl.Float64, pl.Float64, pl.Int64]
    assert table.frame["b"].to_arrow().buffers()[1].address == table.get_column("b").finite_numbers.ctypes.data
