"""Penalized curves and pairs recover a known function, for each kind of table, and update and stay monotone."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.special import expit, logit, softmax

from tests.server import assert_json_response
from tests.tables import get_coefficients, make_table

AUTO_OPTIONS = {"target": "y", "terms": "auto", "validation": "none"}


def make_features(row_count, seed):
    random = np.random.default_rng(seed)
    columns = dict(zip(["wave", "step", "slope", "noise"], random.uniform(-3, 3, (4, row_count)).round(3), strict=True))
    return pl.DataFrame(columns | {"region": random.choice(["east", "north", "west"], row_count)})


def compute_true_scores(table):
    slope_signs = np.where(table["region"] == "east", 0.7, -0.3)
    return (
        1.5 * np.sin(1.5 * table["wave"].to_numpy())
        + (table["step"].to_numpy() > 1)
        + slope_signs * table["slope"].to_numpy()
    )


def make_labeled_table(row_count, seed=0):
    table = make_features(row_count, seed)
    return table.with_columns(y=np.random.default_rng([seed, 1]).binomial(1, expit(compute_true_scores(table))))


def predict_scores(server, model, table):
    return logit([prediction["probability"] for prediction in server.predict(model, table)])


def compute_score_error(server, model, transform=lambda table: table):
    """Return the root-mean-square error of the log-odds on new rows. That of a linear model is about 1.4."""
    table = make_features(2000, seed=99)
    return np.sqrt(np.mean((predict_scores(server, model, transform(table)) - compute_true_scores(table)) ** 2))


def list_pairs(model):
    return [effect["name"] for effect in model["effects"] if effect["kind"] == "interaction"]


def get_kinds(model):
    return {effect["name"]: effect["kind"] for effect in model["effects"]}


@pytest.mark.parametrize("row_count, max_error", [(1000, 0.55), (8000, 0.25), (120_000, 0.1)])
def test_auto_terms_converge_to_the_true_function(server, row_count, max_error):
    model = server.train(make_labeled_table(row_count), **AUTO_OPTIONS)
    assert model["training"]["converged"]
    assert list_pairs(model)[0] == "slope:region"
    assert compute_score_error(server, model) < max_error


def test_smooth_terms_add_no_pairs_and_splines_add_only_named_curves(server):
    table = make_labeled_table(4000)
    smooth = server.train(table, target="y", terms="smooth", validation="none")
    assert sorted(get_kinds(smooth).values()) == ["levels", *["spline"] * 4]
    named = server.train(table, target="y", splines="wave", interactions="slope:region", l2=1)
    assert [name for name, kind in get_kinds(named).items() if kind == "spline"] == ["wave"]
    assert get_coefficients(named)["slope:region=north"] == approx(-1, abs=0.12)
    assert compute_score_error(server, named) < 0.45


def test_result_does_not_depend_on_units_or_on_dates(server):
    def convert_units(table):
        dates = [date(2020, 1, 1) + timedelta(days=round(1000 * value)) for value in table["step"]]
        return table.with_columns(pl.col("wave") * 1e-9, pl.col("slope") * 1e3 + 1e9, step=pl.Series(dates))

    table = make_labeled_table(4000)
    expected = compute_score_error(server, server.train(table, **AUTO_OPTIONS))
    converted_model = server.train(convert_units(table), **AUTO_OPTIONS)
    assert compute_score_error(server, converted_model, convert_units) == approx(expected, abs=0.01)


@pytest.mark.parametrize("missing", ["zero", "mean", "similar"])
def test_missing_values_leave_the_curves_of_observed_values(server, missing):
    def shift_wave(table):
        return table.with_columns(pl.col("wave") + 2000)

    is_observed = pl.int_range(pl.len())
    table = shift_wave(make_labeled_table(8000)).with_columns(
        pl.when(is_observed % 10 > 0).then("wave"), pl.when(is_observed % 2000 > 0).then("region")
    )
    model = server.train(table, missing=missing, **AUTO_OPTIONS)
    assert compute_score_error(server, model, shift_wave) < 0.33


def test_offset_is_not_refitted(server):
    def add_offset(table):
        return table.with_columns(known=1.5 * (1.5 * pl.col("wave")).sin()).drop("wave")

    model = server.train(add_offset(make_labeled_table(5000)), offset="known", **AUTO_OPTIONS)
    assert compute_score_error(server, model, add_offset) < 0.25
    low, high = predict_scores(server, model, [{"region": "east", "known": 0}, {"region": "east", "known": 5}])
    assert high - low == approx(5)


def test_counts_equal_repeated_rows(server):
    table = make_labeled_table(30_000).with_columns(pl.col("wave", "step", "slope").round()).drop("noise")
    counts = table.group_by(table.columns, maintain_order=True).len("count")
    weighted = server.train(counts, weight="count", weight_type="frequency", **AUTO_OPTIONS)
    expected = predict_scores(server, server.train(table, **AUTO_OPTIONS), counts)
    assert predict_scores(server, weighted, counts) == approx(expected, abs=0.1)


@pytest.mark.parametrize("kind", ["large weights", "repeated subjects"])
def test_overstated_row_counts_do_not_cause_overfitting(server, kind):
    table = make_labeled_table(1500)
    expected = compute_score_error(server, server.train(table, **AUTO_OPTIONS))
    if kind == "large weights":
        model = server.train(table.with_columns(w=1000 + pl.int_range(pl.len()) % 2), weight="w", **AUTO_OPTIONS)
    else:
        model = server.train(pl.concat([table.with_row_index("subject")] * 8), group="subject", **AUTO_OPTIONS)
    assert compute_score_error(server, model) < 1.15 * expected


def test_rare_class_of_a_sampled_table_keeps_its_base_rate(server):
    table = make_features(100_000, seed=0)
    labels = np.random.default_rng(1).binomial(1, expit(compute_true_scores(table) - 6))
    model = server.train(table.with_columns(y=labels), **AUTO_OPTIONS)
    assert expit(predict_scores(server, model, table.head(20_000))).mean() == approx(labels.mean(), rel=0.05)


def test_labels_without_structure_give_the_linear_model(server):
    table = make_table(400, 6, level_counts=[3])
    assert get_coefficients(server.train(table, **AUTO_OPTIONS)) == get_coefficients(server.train(table, target="y"))


def test_validation_repeats_the_selection(server):
    model = server.train(make_labeled_table(2500), target="y", terms="auto", validation=3)
    expected = server.evaluate(model, make_labeled_table(20_000, seed=1))["log_loss"]
    assert model["validation"]["log_loss"] == approx(expected, abs=0.025)


def test_wide_table_is_screened(server):
    random = np.random.default_rng(0)
    features = random.normal(size=(2500, 1000)).astype(np.float32)
    scores = features[:, 700] ** 2 - 1 + features[:, 900]
    table = pl.DataFrame(features).with_columns(y=random.binomial(1, expit(scores)))
    model = server.train(table, **AUTO_OPTIONS)
    assert {effect["name"] for effect in model["effects"][:2]} == {"column_700", "column_900"}
    assert get_kinds(model)["column_700"] == "spline"


@pytest.mark.parametrize("class_count", [3, 12], ids=["dense Hessian", "Hessian by term"])
def test_update_of_many_classes_approaches_a_refit(server, class_count):
    def make_class_table(row_count, seed):
        table = make_features(row_count, seed)
        phases = np.arange(class_count) * 2 * np.pi / class_count
        scores = 2 * np.sin(table["wave"].to_numpy()[:, None] + phases) + np.cos(
            table["step"].to_numpy()[:, None] - phases
        )
        thresholds = softmax(scores, axis=1).cumsum(axis=1)
        labels = (np.random.default_rng([seed, 1]).random((row_count, 1)) > thresholds).sum(axis=1)
        return table.with_columns(y=np.char.add("class", labels.astype(str)))

    first, second, held_out = (
        make_class_table(row_count, seed) for seed, row_count in enumerate([5000, 20_000, 20_000])
    )
    model = server.train(first, **AUTO_OPTIONS)
    exported = server.http.get(f"/models/{model['id']}/export").content
    imported = assert_json_response(server.http.post("/models", content=exported), 201)
    refit = server.train(pl.concat([first, second]), **AUTO_OPTIONS)
    losses = [server.evaluate(item, held_out)["log_loss"] for item in (model, server.update(imported, second), refit)]
    assert losses[1] - losses[2] < 0.4 * (losses[0] - losses[2])


def test_update_learns_a_new_level_of_a_pair(server):
    model = server.train(make_labeled_table(4000), **AUTO_OPTIONS)
    new_rows = make_labeled_table(9000, seed=1).with_columns(pl.col("region").replace("east", "south"))
    updated = server.update(model, new_rows)
    low, high = predict_scores(server, updated, [{"region": "south", "slope": -2}, {"region": "south", "slope": 2}])
    assert high - low == approx(2.8, abs=0.6)


def assert_monotone(server, model, feature, sign):
    grid = pl.DataFrame({feature: np.linspace(-4, 4, 161)})
    rows = make_features(15, seed=5).drop(feature).with_columns(pl.col("region").replace("west", "unseen"))
    scores = predict_scores(server, model, rows.join(grid, how="cross", maintain_order="left_right"))
    assert (sign * np.diff(scores.reshape(15, -1)) >= -1e-12).all()


@pytest.mark.parametrize(
    "options",
    [{}, {"terms": "smooth"}, {"terms": "auto"}, {"interactions": "slope:region,wave:slope"}, {"splines": "wave"}],
    ids=str,
)
def test_monotone_holds_for_every_row_and_after_an_update(server, options):
    constraints = "wave=decreasing,slope=increasing,step=decreasing"
    model = server.train(make_labeled_table(4000), target="y", monotone=constraints, validation="none", **options)
    for version in (model, server.update(model, make_labeled_table(4000, seed=1))):
        assert version["training"]["converged"]
        for feature, sign in {"wave": -1, "slope": 1, "step": -1}.items():
            assert_monotone(server, version, feature, sign)


def test_violated_linear_constraint_equals_omitting_the_feature(server):
    table = make_labeled_table(2000)
    constrained = get_coefficients(server.train(table, target="y", l2=1, monotone="step=decreasing"))
    expected = get_coefficients(server.train(table, target="y", l2=1, ignore="step"))
    assert constrained == approx(expected | {"step": 0}, abs=1e-5)


@pytest.mark.parametrize("row_count", [4, 12, 60])
@pytest.mark.parametrize("options", [{"terms": "auto"}, {"splines": "wave", "interactions": "wave:region"}], ids=str)
def test_tiny_separated_table_trains(server, row_count, options):
    table = make_features(row_count, seed=3).with_columns(y=pl.col("wave").abs().rank() > row_count / 2)
    model = server.train(table, target="y", categorical="region", **options)
    assert np.isfinite(predict_scores(server, model, table)).all()


def test_imputed_zeros_do_not_distort_a_surface(server):
    def shift_slope(table):
        return table.with_columns(pl.col("slope") + 50)

    table = shift_slope(make_labeled_table(12_000)).with_columns(pl.when(pl.int_range(pl.len()) % 3 > 0).then("slope"))
    model = server.train(table, monotone="step=increasing", interactions="slope:step", **AUTO_OPTIONS)
    rows = [{"region": region, "slope": slope} for slope in (47, None) for region in ("east", "west")]
    lowest_east, lowest_west, blank_east, blank_west = predict_scores(server, model, rows)
    assert lowest_east - lowest_west == approx(-3, abs=0.6)
    assert blank_east - blank_west == approx(0, abs=0.3)
    assert_monotone(server, model, "step", 1)


@pytest.mark.parametrize("group_count", [3, 10])
def test_few_large_groups_keep_their_curves(server, group_count):
    table = make_features(6000, seed=0).with_columns(site=pl.int_range(pl.len()) % group_count)
    site_effects = np.linspace(-0.5, 0.5, group_count)[table["site"]]
    labels = np.random.default_rng(1).binomial(1, expit(compute_true_scores(table) + site_effects))
    model = server.train(table.with_columns(y=labels), group="site", **AUTO_OPTIONS)
    assert compute_score_error(server, model) < 0.3
