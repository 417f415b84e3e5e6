"""A large CSV file gives the same output whether or not its lines are reused."""

import gzip
from functools import partial

import polars as pl
import pytest

from logitd import limits
from logitd.jobs.handlers.common import build_model_hints, load_scorer
from logitd.jobs.handlers.input_tables import read_payload_batches
from logitd.jobs.payload import RequestPayload
from logitd.options import PredictOptions
from logitd.scoring.batches import score_table
from logitd.scoring.line_output import LineWriter, scan_plain_csv
from logitd.settings import Settings
from tests.tables import FIT_OPTIONS, make_table

HEADER = "n0,n1,c0,extra,label\n"
ROWS = "".join(f"{index % 7}.50,-{index % 5}e-1,level{index % 3},{index}.25,row {index}\n" for index in range(30_000))
REUSABLE_TEXTS = {
    "plain": HEADER + ROWS,
    "crlf": (HEADER + ROWS).replace("\n", "\r\n"),
    "no_final_newline": HEADER + ROWS.rstrip(),
    "bom_and_quoted_header": '\ufeff"n0","n1","c0","extra","label"\n' + ROWS,
    "warnings_in_last_row": HEADER + ROWS + ",+1e9,unseen, 007,é\n",
}
OTHER_TEXTS = {
    "formula": HEADER + ROWS + "1,2,level0,3,=1+1\n",
    "negative_infinity": HEADER + ROWS + "1,2,level0,-inf,x\n",
    "quotes": HEADER + ROWS + '1,"2",level0,3,"x"\n',
    "empty_row": HEADER + ROWS + ",,,,\n" + ROWS,
    "blank_line": HEADER + ROWS + "\n" + ROWS,
    "repeated_header": HEADER + ROWS + HEADER + ROWS,
    "title": "Report,,,,\n" + HEADER + ROWS,
    "footer": HEADER + ROWS + "Source: a survey,,,,\n",
    "trailing_delimiters": (HEADER + ROWS).replace("\n", ",\n"),
    "semicolons": (HEADER + ROWS).replace(",", ";"),
}


@pytest.fixture(scope="module")
def model_id(server):
    return server.train(make_table(300, 2, level_counts=(3,)), **FIT_OPTIONS)["id"]


def score_to_csv(server, model_id, content):
    response = server.post("/predict", content, {"accept": "text/csv"}, model=model_id)
    assert response.status_code == 200, response.text
    return response.content


@pytest.mark.parametrize("name", REUSABLE_TEXTS | OTHER_TEXTS)
def test_output_equals_that_of_compressed_file(server, model_id, name):
    content = (REUSABLE_TEXTS | OTHER_TEXTS)[name].encode()
    assert len(content) > limits.MAX_INLINE_BYTES
    expected_lines = score_to_csv(server, model_id, gzip.compress(content, 1)).split(b"\n")
    assert score_to_csv(server, model_id, content).split(b"\n") == expected_lines


@pytest.mark.parametrize("name", REUSABLE_TEXTS)
def test_lines_are_reused(server, model_id, name, tmp_path):
    input_path = tmp_path / "input"
    input_path.write_bytes(REUSABLE_TEXTS[name].encode())
    scorer = load_scorer(model_id, Settings(models_dir=server.models_directory))
    options = PredictOptions(model=model_id)
    read_tables = partial(read_payload_batches, RequestPayload(input_path), options, build_model_hints(scorer))
    create_writer = partial(LineWriter, scan_plain_csv(input_path))
    score_table(scorer, read_tables, options, "csv", tmp_path / "output", 100 * limits.MB, create_writer)
    first_row = pl.read_csv(tmp_path / "output", infer_schema=False).row(0)
    assert first_row[:5] == ("0.50", "-0e-1", "level0", "0.25", "row 0")
