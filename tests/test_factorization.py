"""`factorize_series` numbers the distinct values in order of first occurrence."""

import random

import polars as pl
import pytest

from logitd.tables.series import MIN_LOOKUP_CELLS, factorize_series


@pytest.mark.parametrize("convert", [int, float, bool, str, "a level with a long name, {}".format])
@pytest.mark.parametrize("value_count", [1, 3, 400, 5000])
def test_codes_match_a_dictionary(convert, value_count):
    generator = random.Random(0)
    numbers = [generator.randrange(value_count) for _ in range(MIN_LOOKUP_CELLS)] + [-1, 0, -2, -1]
    cells = [None if generator.random() < 0.05 else convert(number) for number in numbers]
    expected_values = list(dict.fromkeys(cell for cell in cells if cell is not None))
    expected_codes = {value: code for code, value in enumerate([*expected_values, None])}
    codes, values = factorize_series(pl.Series(cells))
    assert values.to_list() == expected_values
    assert codes.tolist() == [expected_codes[cell] for cell in cells]
