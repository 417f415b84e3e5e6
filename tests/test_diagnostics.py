"""Training warnings and separation errors, with a linear program as the oracle for separation."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import linprog
from sklearn import datasets

from logitd.optimizer.separation import find_separating_columns
from tests.objectives import build_objective
from tests.server import assert_error_response
from tests.tables import FIT_OPTIONS, get_coefficients, get_warnings, make_arrays, make_table


def is_separable(features, labels):
    """Return whether some coefficients give no negative margin and at least one positive margin."""
    design_matrix = sm.add_constant(features)
    one_hot_labels = np.eye(labels.max() + 1)
    margin_matrix = np.array(
        [
            np.kron(one_hot_labels[label] - other_class, row)
            for row, label in zip(design_matrix, labels, strict=True)
            for other_class in one_hot_labels
        ]
    )
    margin_matrix /= np.maximum(abs(margin_matrix).max(axis=1, keepdims=True), 1)
    solution = linprog(-margin_matrix.sum(axis=0), -margin_matrix, np.zeros(len(margin_matrix)), bounds=(-1, 1))
    return solution.fun < -1e-6


@pytest.mark.parametrize("seed", range(12))
def test_separation_error_matches_linear_program(server, seed):
    class_count = 2 + seed % 2
    table = make_table(12 + seed, 3, class_count, seed=seed).with_columns(pl.col("n0").round())
    labels = table["y"].rank("dense").to_numpy() - 1
    expected_code = "separation" if is_separable(table.drop("y").to_numpy(), labels) else None
    response = server.post("/train", table, target="y", l2=0, validation="none")
    assert response.json().get("code") == expected_code


def make_heavy_tailed_table(seed):
    """Return a small table whose values span many orders of magnitude, and which is separated about half the time."""
    generator = np.random.default_rng(seed)
    class_count = 2 + seed % 4
    features = generator.normal(size=(8 * class_count, 3))
    scores = 2 * features @ generator.normal(size=(3, class_count))
    labels = (scores + generator.gumbel(size=scores.shape)).argmax(axis=1)
    return np.exp(3 * features), np.unique(labels, return_inverse=True)[1]


def test_separation_error_matches_linear_program_for_heavy_tails(server):
    expected_codes = []
    actual_codes = []
    for features, labels in map(make_heavy_tailed_table, range(40)):
        expected_codes.append("separation" if is_separable(features, labels) else None)
        table = pl.DataFrame(features).with_columns(y=labels)
        actual_codes.append(server.post("/train", table, target="y", l2=0, validation="none").json().get("code"))
    assert actual_codes == expected_codes
    assert 10 < expected_codes.count(None) < 30


@pytest.mark.parametrize("is_separated", [True, False])
def test_linear_program_decides_separation_of_many_blocks(is_separated):
    features, labels = make_arrays(100_000, 3, class_count=3)
    if is_separated:
        labels = np.where(features[:, 0] > 1, 3, labels)
    objective = build_objective(features.T, labels)
    # At 0 and with no flat direction, the fit offers no candidate, so only the linear program can find one.
    identity = np.eye(objective.parameter_count)
    columns = find_separating_columns(objective, np.zeros(len(identity)), identity, identity)
    assert columns.tolist() == ([1] if is_separated else [])


@pytest.mark.parametrize(("row_count", "class_count", "rare_level"), [(300, 2, "a"), (300, 3, "z"), (200_000, 2, "z")])
def test_separation_error_names_column_with_single_class_level(server, row_count, class_count, rare_level):
    single_row_mask = pl.int_range(row_count) == pl.col("y").arg_max()
    levels = pl.when(single_row_mask).then(pl.lit(rare_level)).otherwise("c0")
    table = make_table(row_count, 1, class_count, level_counts=[3]).with_columns(c0=levels)
    error = assert_error_response(server.post("/train", table, target="y", l2=0))
    assert error.startswith("separation")
    assert "c0" in error
    assert "n0" not in error


@pytest.mark.parametrize(("outlier", "overlap"), [(30, 1), (1e5, 1), (1e7, 1), (1e9, 1), (1e15, 1), (30, 1e-3)])
def test_small_class_overlap_is_not_separation(server, outlier, overlap):
    values = np.r_[-20:0, overlap, -overlap, 1:20, outlier]
    labels = np.arange(42) > 20
    model = server.train(pl.DataFrame({"x": values, "y": labels}), target="y", l2=0, validation="none")
    expected_fit = sm.Logit(labels, sm.add_constant(np.minimum(values, 30))).fit(disp=0, maxiter=100)
    assert get_coefficients(model)["x"] == approx(expected_fit.params[1], rel=1e-4)


def select_by_class(positive_value, negative_value):
    return pl.when(pl.col("y") == 1).then(positive_value).otherwise(negative_value)


@pytest.mark.parametrize(
    ("expected_code", "extra_column", "options"),
    [
        ("collinear", pl.col("n0") - 2 * pl.col("n1"), {}),
        ("collinear", pl.col("n0") - 2 * pl.col("n1"), {"firth": True}),
        ("collinear", pl.col("c0") + "s", {"l2": 0}),
        ("leakage", pl.col("y") * 100 + pl.col("n0"), {}),
        ("leakage", select_by_class(pl.col("c0"), None), {}),
        ("leakage", select_by_class(pl.col("n0").abs() + 1, None), {}),
        ("leakage", select_by_class(pl.col("n0").sin(), None), {}),
        ("leakage", select_by_class(pl.col("n0").sin(), None), {"missing": "regression"}),
        ("leakage", select_by_class(pl.int_range(300).cast(pl.Date), None), {}),
        ("leakage", select_by_class(2, pl.int_range(300) % 2 * 2 + 1), {}),
    ],
)
def test_warning_names_collinear_or_leaking_column(server, expected_code, extra_column, options):
    table = make_table(300, 2, level_counts=[3]).with_columns(extra=extra_column)
    model = server.train(table, target="y", validation="none", **options)
    warnings = {(code, column) for code, column in get_warnings(model) if code != "zero_out_of_range"}
    assert warnings == {(expected_code, "extra")}


def list_warned_columns(server, code, labels, **columns):
    table = pl.DataFrame(columns | {"y": labels}, nan_to_null=True)
    model = server.train(table, target="y", features=",".join(columns), l2=1, validation="none")
    return {column for warning_code, column in get_warnings(model) if warning_code == code}


def make_noisy_labels(row_count, positive_fraction, error_rate):
    """Return boolean labels, and a copy in which exactly `error_rate` of each class is inverted."""
    labels = np.arange(row_count) < row_count * positive_fraction
    inverted_rows = np.linspace(0, row_count - 1, round(row_count * error_rate)).astype(int)
    noisy_labels = labels.copy()
    noisy_labels[inverted_rows] ^= True
    order = np.random.default_rng(0).permutation(row_count)
    return labels[order], noisy_labels[order]


def encode_flags(flags):
    """Return columns of every kind from which `flags` can be read."""
    generator = np.random.default_rng(1)
    noise = generator.random(len(flags))
    letters = generator.choice(list("abcd"), len(flags))
    return {
        "flag": flags.astype(int),
        "amount": flags + noise,
        "status": np.where(flags, 2, generator.choice([1, 3], len(flags))),
        "present_number": np.where(flags, noise - 0.5, np.nan),
        "level": np.char.add(letters, flags.astype(str)),
        "present_level": np.where(flags, letters, ""),
    }


@pytest.mark.parametrize(
    ("row_count", "positive_fraction"),
    [(34, 0.5), (100, 0.4), (1000, 0.4), (1000, 0.15), (20_000, 0.5), (20_000, 0.02)],
)
@pytest.mark.parametrize(("error_rate", "is_leaking"), [(0.03, True), (0.09, False)])
def test_leakage_requires_about_97_percent_of_labels(server, row_count, positive_fraction, error_rate, is_leaking):
    labels, flags = make_noisy_labels(row_count, positive_fraction, error_rate)
    columns = encode_flags(flags)
    assert list_warned_columns(server, "leakage", labels, **columns) == (columns.keys() if is_leaking else set())


@pytest.mark.parametrize(("row_count", "level_count"), [(200, 2), (200, 40), (200, 100), (4000, 400), (30_000, 3000)])
def test_leakage_is_independent_of_level_count(server, row_count, level_count):
    labels, flags = make_noisy_labels(row_count, 0.5, 0.02)
    numbers = np.random.default_rng(1).integers(0, level_count // 2, row_count)
    leaking_levels = np.char.add("v", (2 * numbers + flags).astype(str))
    unrelated_levels = np.random.default_rng(2).permutation(leaking_levels)
    assert list_warned_columns(server, "leakage", labels, leaking=leaking_levels, other=unrelated_levels) == {"leaking"}


@pytest.mark.parametrize("positive_count", [12, 100])
def test_accuracy_from_imbalance_is_not_leakage(server, positive_count):
    labels = np.arange(5000) < positive_count
    generator = np.random.default_rng(0)
    strong_predictor = generator.normal(size=5000) + 2.5 * labels  # its AUC is 0.96
    levels = np.char.add("v", generator.integers(0, 500, 5000).astype(str))
    assert not list_warned_columns(server, "leakage", labels, strong=strong_predictor, levels=levels)


def test_leakage_of_many_classes(server):
    generator = np.random.default_rng(0)
    labels = np.arange(600) % 6
    leaked_labels = np.where(np.arange(600) % 35 == 0, (labels + 3) % 6, labels)
    scores = generator.permutation(6)[leaked_labels] + generator.random(600)
    assert list_warned_columns(server, "leakage", labels, score=scores, one_class=labels == 0) == {"score"}


RATINGS = [1, 2, 3, 4, 5] * 20
AGES = list(range(18, 81)) * 2
DATES = [date(2020, 1, 1) + timedelta(days=9 * index) for index in range(100)]


@pytest.mark.parametrize(
    ("values", "sentinels"),
    [
        (RATINGS, [9] * 5),
        (RATINGS, [99]),
        (RATINGS, [97, 98, 99] * 2),
        (RATINGS, [-99] * 3 + [99] * 3),
        (RATINGS + [None] * 20, [-1] * 5),
        (AGES, [99] * 10),
        (AGES, [-1] * 3),
        (AGES, [999] * 2000),
        (AGES, [365_243] * 5),
        (AGES * 1000, [9999]),
        ([age + 0.5 for age in AGES], [-999.9]),
        ([age + 1940 for age in AGES], [0] * 5),
        (DATES, [date(1900, 1, 1)]),
        (DATES, [date(1970, 1, 1)] * 5),
        (DATES, [date(9999, 12, 31)] * 50),
    ],
    ids=lambda values: str(values[-1]),
)
def test_warning_names_sentinels_and_missing_values_removes_it(server, values, sentinels):
    table = pl.DataFrame({"x": values + sentinels}).with_columns(y=pl.int_range(pl.len()) % 2 + 1)
    model = server.train(table, **FIT_OPTIONS)
    (message,) = [warning["message"] for warning in model["warnings"] if warning["code"] == "possible_sentinel"]
    listed_values = ", ".join(map(str, sorted(set(sentinels))))
    assert message.startswith(f"{listed_values} is far from the column's other values, in {len(sentinels):,} of")
    model = server.train(table, missing_values=listed_values.replace(" ", ""), **FIT_OPTIONS)
    assert ("possible_sentinel", "x") not in get_warnings(model)


def test_update_warns_of_a_new_sentinel_only(server):
    model = server.train(pl.DataFrame({"x": [*range(100)] * 2, "y": [0] * 100 + [1] * 100}), **FIT_OPTIONS)
    for value, is_sentinel in ((99, False), (999, True)):
        new_rows = pl.DataFrame({"x": RATINGS + [value] * 10, "y": [0, 1] * 55})
        assert (("possible_sentinel", "x") in get_warnings(server.update(model, new_rows))) == is_sentinel


def test_ordinary_extremes_are_not_sentinels(server):
    generator = np.random.default_rng(0)
    row_count = 20_000
    columns = {
        "percent": generator.integers(0, 100, row_count),
        "top_coded": np.minimum(generator.lognormal(5, 1, row_count).round(), 999),
        "heavy_tail": generator.lognormal(0, 3, row_count),
        "direction": generator.integers(-1, 2, row_count),
        "cylinders": generator.choice([4, 6, 8], row_count),
        "dose": generator.choice([0, 1, 3, 10, 100], row_count),
        "imputed_year": np.where(generator.random(row_count) < 0.3, np.nan, generator.integers(1990, 2020, row_count)),
    }
    assert not list_warned_columns(server, "possible_sentinel", np.arange(row_count) % 2, **columns)


@pytest.mark.parametrize("positive_class", ["rare", "usual"])
def test_warning_names_rare_class(server, positive_class):
    table = make_table(200, 2).with_columns(y=np.where(np.arange(200) < 4, "rare", "usual"))
    (warning,) = server.train(table, target="y", positive=positive_class)["warnings"]
    assert warning["code"] == "rare_class"
    assert "rare" in warning["message"]
    assert "usual" not in warning["message"]


@pytest.mark.parametrize("load_dataset", [datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer])
def test_standard_datasets_have_no_warnings(server, load_dataset):
    features, labels = load_dataset(return_X_y=True)
    model = server.train(pl.DataFrame(features).with_columns(y=labels), target="y", validation="none")
    assert model["warnings"] == []
