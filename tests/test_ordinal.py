"""Proportional odds, against MASS::polr and statsmodels' OrderedModel."""

import itertools

import numpy as np
import onnxruntime
import polars as pl
import pytest
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from tests.databases import open_database
from tests.server import Server, assert_error_response, assert_json_response
from tests.tables import get_validation_metrics

CLASSES = ["none", "mild", "bad", "awful"]
OPTIONS = {"target": "y", "ordinal": ",".join(CLASSES)}
UNPENALIZED = OPTIONS | {"l2": 0, "reference": "c=a", "validation": "none"}


def make_ordinal_table(row_count, seed=0, compute_extra_scores=lambda x, z: 0):
    random = np.random.default_rng(seed)
    x, z = random.standard_normal((2, row_count))
    levels = random.integers(0, 3, row_count)
    latent = x - 0.5 * z + 0.6 * levels + compute_extra_scores(x, z) + random.logistic(size=row_count)
    labels = np.searchsorted([-0.7, 0.6, 2.2], latent)
    return pl.DataFrame({"x": 5 + 2 * x, "z": z, "c": np.array([*"abc"])[levels], "y": np.array(CLASSES)[labels]})


def build_design(table):
    return np.column_stack([table["x"], table["z"], table["c"] == "b", table["c"] == "c"]).astype(float)


def encode_labels(table):
    return np.array([CLASSES.index(label) for label in table["y"]])


def fit_reference(table, design=None, offset=None, **fit_options):
    model = OrderedModel(encode_labels(table), build_design(table) if design is None else design, offset, "logit")
    return model.fit(method="newton", disp=False, **fit_options)


def list_values(model, key, cutpoint_key=None):
    """Return a field of the estimated coefficients, and then of the cutpoints."""
    coefficients = [entry[key] for entry in model["coefficients"] if not entry.get("reference")]
    return np.array(coefficients + [entry[cutpoint_key or key] for entry in model["cutpoints"]])


def list_estimates(model):
    return list_values(model, "coefficient", "value")


def list_warning_codes(model):
    return [warning["code"] for warning in model["warnings"]]


def assert_equals_reference(model, reference):
    """statsmodels estimates the first cutpoint and the log gaps, so the delta method gives its cutpoints' errors."""
    cutpoints = reference.model.transform_threshold_params(reference.params)[1:-1]
    count = len(cutpoints)
    jacobian = np.eye(len(reference.params))
    jacobian[-count:, -count:] = np.tri(count) * [1, *np.diff(cutpoints)]
    errors = np.sqrt(np.diag(jacobian @ reference.cov_params() @ jacobian.T))
    assert list_estimates(model) == approx([*reference.params[:-count], *cutpoints], abs=1e-5)
    assert list_values(model, "std_error") == approx(errors, rel=1e-3)
    assert [model["training"]["log_likelihood"], model["training"]["aic"]] == approx([reference.llf, reference.aic])


def compute_probabilities(cutpoints, scores):
    return np.diff(expit(np.array(cutpoints) - np.array(scores)[:, None]), prepend=0, append=1)


@pytest.fixture(scope="module")
def table():
    return make_ordinal_table(800)


@pytest.fixture(
    scope="module",
    params=[{}, {"l2": 0, "splines": "x", "interactions": "z:c,x:z"}, {"splines": "x", "interactions": "z:c"}],
    ids=str,
)
def model(server, table, request):
    return server.train(table, **OPTIONS, **request.param)


def test_weighted_fit_equals_polr_on_housing(server):
    counts = [21, 21, 28, 34, 22, 36, 10, 11, 36, 61, 23, 17, 43, 35, 40, 26, 18, 54, 13, 9, 10, 8, 8, 12, 6, 7, 9, 18]
    counts += [6, 7, 15, 13, 13, 7, 5, 11, 14, 19, 37, 17, 23, 40, 3, 5, 23, 78, 46, 43, 48, 45, 86, 15, 25, 62, 20, 23]
    counts += [20, 10, 22, 24, 7, 10, 21, 57, 23, 13, 31, 21, 13, 5, 6, 13]
    grades = ["Low", "Medium", "High"]
    cells = itertools.product(["Low", "High"], ["Tower", "Apartment", "Atrium", "Terrace"], grades, grades)
    housing = pl.DataFrame(list(cells), ["Cont", "Type", "Infl", "Sat"], orient="row").with_columns(n=pl.Series(counts))
    reference = "Infl=Low,Type=Tower,Cont=Low"
    model = server.train(housing, target="Sat", ordinal="Low,Medium,High", weight="n", reference=reference, l2=0)
    entries = {entry["term"]: (entry["coefficient"], entry["std_error"]) for entry in model["coefficients"]}
    entries |= {entry["term"]: (entry["value"], entry["std_error"]) for entry in model["cutpoints"]}
    assert entries["Infl=High"] == approx((1.2888, 0.1272), abs=1e-4)
    assert entries["Type=Atrium"] == approx((-0.3662, 0.1552), abs=1e-4)
    assert entries["Low|Medium"] == approx((-0.4961, 0.1248), abs=1e-4)
    assert entries["Medium|High"] == approx((0.6907, 0.1255), abs=1e-4)
    assert model["training"]["aic"] == approx(3495.149, abs=1e-3)
    assert model["classes"] == grades and model["warnings"] == []


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "gradient"])
def test_each_solver_equals_statsmodels(server, table, solver):
    assert_equals_reference(server.train(table, **UNPENALIZED, solver=solver), fit_reference(table))


def test_offset_and_interaction_equal_statsmodels(server, table):
    offset = np.random.default_rng(1).standard_normal(len(table))
    model = server.train(table.with_columns(o=offset), **UNPENALIZED, offset="o", interactions="x:z")
    design = np.column_stack([build_design(table), table["x"] * table["z"]])
    assert_equals_reference(model, fit_reference(table, design, offset))


def test_two_classes_equal_statsmodels(server, table):
    rows = table.filter(pl.col("y").is_in(CLASSES[:2]))
    model = server.train(rows, **UNPENALIZED | {"ordinal": "none,mild"})
    assert model["classes"] == ["none", "mild"] and model["positive"] == "mild"
    assert_equals_reference(model, fit_reference(rows))


@pytest.mark.parametrize("l1", [0, 30])
def test_penalties_spare_the_cutpoints(server, table, l1):
    model = server.train(table.drop("c"), **OPTIONS, l2=40, l1=l1, standardize=False, validation="none")
    reference = OrderedModel(encode_labels(table), build_design(table)[:, :2], distr="logit")

    def compute_objective(parameters):
        return 20 * sum(parameters[:2] ** 2) + l1 * sum(abs(parameters[:2])) - reference.loglike(parameters)

    optimum = minimize(compute_objective, [0.5, -0.5, 1, 0, 0]).x
    expected = [*optimum[:2], *reference.transform_threshold_params(optimum)[1:-1]]
    assert list_estimates(model) == approx(expected, abs=1e-4)


def test_default_fit_is_tuned_and_its_contrasts_give_its_probabilities(server, table):
    model = server.train(table, **OPTIONS, reference="c=a")
    estimates = list_estimates(model)
    expected = compute_probabilities(estimates[4:], build_design(table) @ estimates[:4])
    assert np.array(server.predict_probabilities(model, table)) == approx(expected)
    assert model["training"]["l2"] > 0 and model["warnings"] == []
    assert model["validation"]["log_loss"] == approx(-fit_reference(table).llf / len(table), abs=0.02)
    assert [effect["df"] for effect in model["effects"] if effect["name"] == "c"] == [2]


def test_both_scorers_and_the_explanation_agree(server, table, model):
    rows = table.drop("y").head(400)
    predictions = server.predict(model, rows, explain=True)
    explanations = [prediction["explanation"] for prediction in predictions]
    scores = [entry["baseline"] + sum(entry["contributions"].values()) for entry in explanations]
    expected = compute_probabilities([entry["value"] for entry in model["cutpoints"]], scores)
    assert np.array(server.predict_probabilities(model, rows)) == approx(expected)
    assert [prediction["label"] for prediction in predictions] == [CLASSES[i] for i in expected.argmax(axis=1)]
    for row, batch_prediction in zip(rows.head(10).to_dicts(), predictions, strict=False):
        (prediction,) = server.predict(model, [row])
        assert prediction["label"] == batch_prediction["label"]
        assert prediction["probabilities"] == approx(batch_prediction["probabilities"])
    log_loss = -np.log(expected[np.arange(400), encode_labels(table)[:400]]).mean()
    assert server.evaluate(model, table.head(400))["log_loss"] == approx(log_loss)


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgresql", "mysql"])
def database(request):
    with open_database(request.param) as opened_database:
        yield opened_database


@pytest.fixture(scope="module")
def scored_rows(table):
    extremes = pl.DataFrame({"x": [1e6, -1e6], "z": [0.0, 0.0], "c": ["a", "unseen"]})
    return pl.concat([table.drop("y").head(30), extremes])


def test_sql_scores_as_the_service_does(server, model, database, scored_rows):
    database.create_input({"x": "DOUBLE PRECISION", "z": "DOUBLE PRECISION", "c": "TEXT"}, scored_rows.rows())
    query = server.http.get(f"/models/{model['id']}/export", params={"format": "sql", "dialect": database.dialect}).text
    actual = np.array([row[-4:] for row in database.execute(query).fetchall()], float)
    assert actual == approx(np.array(server.predict_probabilities(model, scored_rows)), abs=1e-9)


def test_onnx_json_and_v2_score_as_the_service_does(server, model, scored_rows):
    expected = np.array(server.predict_probabilities(model, scored_rows))
    session = onnxruntime.InferenceSession(server.http.get(f"/models/{model['id']}/export?format=onnx").content)
    inputs = {column.name: column.to_numpy()[:, None] for column in scored_rows}
    assert session.run(["probabilities"], inputs)[0] == approx(expected, abs=1e-9)

    document = server.http.get(f"/models/{model['id']}/export").json()
    imported = assert_json_response(server.http.post("/models", json=document), 201)
    assert imported["cutpoints"] == model["cutpoints"]
    assert server.predict_probabilities(imported, scored_rows) == approx(expected)

    datatypes = {"x": "FP64", "z": "FP64", "c": "BYTES"}
    tensors = [
        {"name": column.name, "datatype": datatypes[column.name], "shape": [len(column)], "data": column.to_list()}
        for column in scored_rows
    ]
    outputs = assert_json_response(server.http.post(f"/v2/models/{model['id']}/infer", json={"inputs": tensors}))
    (probabilities,) = [output["data"] for output in outputs["outputs"] if output["name"] == "probabilities"]
    assert probabilities == approx(expected.ravel())


@pytest.mark.parametrize("kind", ["boundary", "roc", "calibration", "coefficients", "importance", "effect"])
def test_plots_render(server, model, kind):
    response = server.http.get(f"/models/{model['id']}/plots/{kind}.svg")
    assert response.status_code == 200 and "<svg" in response.text, response.text


@pytest.mark.parametrize("l2", [0, 1])
def test_updates_approach_the_full_fit_even_if_batches_lack_a_class(server, l2):
    table = make_ordinal_table(3000, seed=2)
    options = UNPENALIZED | {"l2": l2}
    model = server.train(table.head(2000), **options)
    for batch in [*table[2000:2006].iter_slices(1), table[2006:]]:
        model = server.update(model, batch)
    assert list_estimates(model) == approx(list_estimates(server.train(table, **options)), abs=0.01)
    extended = server.update(model, table.head(50).with_columns(c=pl.lit("d")))
    assert list_estimates(extended)[-3:] == approx(list_estimates(model)[-3:], abs=0.1)


@pytest.mark.parametrize("row_count", [600, 50_000])
def test_curves_widen_the_cutpoints_as_the_true_terms_do(server, row_count):
    table = make_ordinal_table(row_count, compute_extra_scores=lambda x, z: 2 * x**2 - 2)
    linear = server.train(table, **OPTIONS, validation="none")
    smooth = server.train(table, **OPTIONS, terms="auto", validation="none")
    assert "nonlinear" in list_warning_codes(linear) and smooth["warnings"] == []
    true_terms = server.train(table.with_columns(square=pl.col("x") ** 2), **UNPENALIZED)
    assert np.diff(list_estimates(smooth)[-3:]) == approx(np.diff(list_estimates(true_terms)[-3:]), rel=0.08)


def test_monotone_constraint_holds(server, table):
    model = server.train(table, **OPTIONS, monotone="z=increasing", validation="none")
    assert [entry["coefficient"] for entry in model["coefficients"] if entry["term"] == "z"] == approx([0], abs=1e-8)


@pytest.mark.parametrize(
    ("cells", "ordinal", "expected"),
    [
        (["3", "1", "10"], "10.0, 3,1", [10, 3, 1]),
        (["Low", "Mid", "High"], '[" low", "MID ", "High"]', ["Low", "Mid", "High"]),
        (["0", "0.25", "0.5", "1"], "[0, 0.25, 0.50, 1]", ["0", "0.25", "0.5", "1"]),
        (["true", "false"], "[true, false]", [True, False]),
    ],
)
def test_entries_match_labels_as_positive_does(server, cells, ordinal, expected):
    table = pl.DataFrame({"x": np.arange(60) % 7, "y": cells * (60 // len(cells))})
    model = server.train(table, target="y", ordinal=ordinal, validation="none")
    assert model["classes"] == expected and model["warnings"] == []


@pytest.mark.parametrize(
    ("options", "expected_words"),
    [
        ({"ordinal": "none,mild,bad"}, ["lacks", "awful"]),
        ({"ordinal": "none"}, ["lacks", "at least two"]),
        ({"ordinal": "[]"}, ["lacks", "at least two"]),
        ({"ordinal": "none,mild,bad,awful,fatal"}, ["fatal"]),
        ({"ordinal": "none,mild,MILD,bad,awful"}, ["mild", "more than once"]),
        ({"weight": "w"}, ["bad", "does not occur"]),
        ({"positive": "bad"}, ["positive"]),
        ({"trials": "w"}, ["trials"]),
        ({"firth": True}, ["firth"]),
        ({"threshold": 0.3}, ["threshold"]),
        ({"solver": "sgd"}, ["sgd"]),
        ({"fit_intercept": False}, ["fit_intercept"]),
    ],
)
def test_invalid_lists_and_conflicts_are_named(server, table, options, expected_words):
    response = server.post("/train", table.with_columns(w=(pl.col("y") != "bad").cast(int)), **OPTIONS | options)
    assert_error_response(response)
    assert [word for word in ["ordinal", *expected_words] if word not in response.json()["detail"]] == []


@pytest.mark.parametrize("kind", ["complete", "lowest", "highest"])
def test_separation_is_detected(server, table, kind):
    labels = encode_labels(table)
    noise = np.random.default_rng(0).random(len(table))
    columns = {
        "complete": labels + 0.9 * noise,
        "lowest": (labels == 0) & (noise < 0.1),
        "highest": (labels == 3) & (noise < 0.1),
    }
    separated = table.with_columns(s=columns[kind].astype(float))
    response = server.post("/train", separated, **UNPENALIZED)
    assert_error_response(response)
    assert response.json()["code"] == "separation" and "'s'" in response.json()["detail"]
    assert server.train(separated, **OPTIONS)["training"]["converged"]


def test_level_of_only_a_middle_class_is_not_separation(server, table):
    column = ((encode_labels(table) == 1) & (np.arange(len(table)) < 50)).astype(float)
    model = server.train(table.with_columns(s=column), **UNPENALIZED)
    assert_equals_reference(model, fit_reference(table, np.column_stack([build_design(table), column])))


def test_class_of_one_row_and_more_columns_than_rows(server):
    random = np.random.default_rng(0)
    values = random.standard_normal((40, 120))
    labels = np.where(values[:, :30].sum(axis=1) > 0, 3, 1)
    labels[0] = 2
    model = server.train(pl.DataFrame(values).with_columns(y=labels), target="y", ordinal="1,2,3")
    assert model["training"]["converged"] and model["validation"]["log_loss"] < 1


@pytest.mark.parametrize("options", [{}, {"l2": 0}, {"terms": "smooth"}], ids=str)
def test_streamed_fit_equals_the_fit_in_memory(tmp_path, server, table, options):
    rows = table.sort("y")  # each partition lacks some classes
    (tmp_path / "data").mkdir()
    for index, partition in enumerate(rows.iter_slices(150)):
        partition.write_parquet(tmp_path / "data" / f"{index}.parquet")
    with Server(tmp_path, data_roots=tmp_path / "data", table_memory_mb=0.001) as streaming_server:
        model = streaming_server.train(None, source=str(tmp_path / "data"), **OPTIONS, **options)
    expected = server.train(rows, **OPTIONS, **options)
    assert model["training"]["passes"]
    assert list_estimates(model) == approx(list_estimates(expected), abs=1e-5)
    assert get_validation_metrics(model) == approx(get_validation_metrics(expected), abs=1e-5)


@pytest.mark.parametrize("l2", ["auto", 0])
@pytest.mark.parametrize("late_class", CLASSES)
def test_fits_to_earlier_rows_tolerate_an_absent_class(server, table, late_class, l2):
    """The inner folds of `time`, and those of the check for drift, lack a class that begins late."""
    is_late = pl.col("y") == late_class
    other_rows = table.filter(~is_late)
    rows = pl.concat([other_rows[:-130], table.filter(is_late).head(5), other_rows[-130:]])
    rows = rows.with_columns(day=pl.int_range(pl.len()).cast(pl.Date))
    assert server.train(rows, **OPTIONS, time="day", l2=l2)["validation"]["log_loss"] < 1.3
    last_rows = pl.concat([other_rows, table.filter(is_late).head(5)]).with_columns(day=rows["day"])
    assert server.train(last_rows, **OPTIONS, l2=l2)["training"]["converged"]


def make_nonproportional_table(row_count, difference, seed=0):
    """The slope of z falls by `difference` for two standard deviations, from the first cutpoint to the last."""
    random = np.random.default_rng(seed)
    x = random.standard_normal(row_count)
    z = random.uniform(-(3**0.5), 3**0.5, row_count)
    latent = x + random.logistic(size=row_count)
    labels = sum(latent - index * difference / 4 * z > cutpoint for index, cutpoint in enumerate([-1, 0, 1]))
    levels = random.choice([*"abcd"], row_count, p=[0.6, 0.3, 0.09, 0.01])
    return pl.DataFrame({"x": x, "z": z, "c": levels, "y": np.array(CLASSES)[labels]})


@pytest.mark.parametrize("options", [{}, {"l2": 0}, {"terms": "smooth"}], ids=str)
def test_failure_of_proportional_odds_is_named(server, options):
    model = server.train(make_nonproportional_table(1500, 1.5), **OPTIONS, **options, validation="none")
    (warning,) = model["warnings"]
    assert warning["code"] == "nonproportional_odds" and warning["column"] == "z"
    assert "'x'" not in warning["message"] and "Omit ordinal" in warning["message"]


def test_significant_but_small_difference_gets_no_warning(server):
    large = make_nonproportional_table(300_000, 0.3).with_columns(pl.col("x").round(1), pl.col("z").round(1))
    counts = large.drop("c").group_by("x", "z", "y", maintain_order=True).len("n")
    assert server.train(counts, **OPTIONS, weight="n", weight_type="frequency", validation="none")["warnings"] == []
    assert server.train(large, **OPTIONS, validation="none")["warnings"] == []


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"group": "g"}], ids=str)
def test_false_alarms_are_rare(server, options):
    alarm_count = 0
    for seed in range(30):
        rows = make_nonproportional_table(300, 0, seed)
        if "weight" in options:
            rows = rows.with_columns(w=np.random.default_rng(seed).lognormal(size=len(rows)))
        if "group" in options:
            rows = pl.concat([rows.with_row_index("g")] * 6)
        model = server.train(rows, **OPTIONS, **options, l2=1, validation="none")
        alarm_count += "nonproportional_odds" in list_warning_codes(model)
    assert alarm_count <= 1
