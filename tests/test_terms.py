"""Every use of a model's terms gives the same scores, for each basis and family."""

from datetime import UTC, datetime
from functools import cache
from itertools import product

import numpy as np
import onnxruntime
import orjson
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from pytest import approx
from scipy.interpolate import CubicSpline, make_interp_spline
from scipy.special import softmax

from logitd.errors import InvalidInputError
from logitd.export.json import export_json, parse_export
from logitd.export.onnx import export_onnx
from logitd.export.sql import export_sql
from logitd.model.record import Curves, Model, NumericMoments, Training, UpdateState
from logitd.schema.features import CategoricalFeature, NumericFeature, TableSchema
from logitd.schema.imputation import Imputer
from logitd.schema.inputs import ImputedInputs
from logitd.scoring import row_tables
from logitd.scoring.scorer import Scorer
from logitd.terms.bases import LevelBasis, LinearBasis, ScaledBasis, SplineBasis, ZeroBasis
from logitd.terms.spec import ModelSpec, select_family
from logitd.terms.term import Term, evaluate_terms
from tests.databases import open_database
from tests.server import assert_json_response

PLAN = CategoricalFeature(name="plan", levels=["basic", "plus", "pro"])
PLAN_FREQUENCIES = [0.7, 0.2, 0.1]
CITY = CategoricalFeature(name="city", levels=["Oslo", "(other)", "(missing)"])
FEATURES = [NumericFeature(name="a", type="numeric"), PLAN, NumericFeature(name="b", type="numeric"), CITY]
HAT_KNOTS = {"a": [-4, -1.5, 0, 0.25, 3], "b": [-2, 1, 1.5, 4.5]}
CUBIC_KNOTS = {"a": [-3, -1, 0.5, 4], "b": [-4, 0, 2]}


def build_numeric_bases(feature, input_index):
    """Return a basis of each kind, by feature and kind."""
    fields = {"feature": feature, "input_index": input_index}
    return {
        f"{feature} linear": LinearBasis(**fields),
        f"{feature} scaled": ScaledBasis(**fields, center=-1.5, scale=4),
        f"{feature} zero": ZeroBasis(**fields),
        f"{feature} hats": SplineBasis(**fields, knots=HAT_KNOTS[feature]),
        f"{feature} ramp": SplineBasis(**fields, knots=[-1, 2]),
        f"{feature} unbounded_hats": SplineBasis(**fields, knots=CUBIC_KNOTS[feature], is_flat_outside=False),
        f"{feature} cubic": SplineBasis(**fields, knots=CUBIC_KNOTS[feature], degree=3, is_flat_outside=False),
        f"{feature} flat_cubic": SplineBasis(**fields, knots=HAT_KNOTS[feature], degree=3),
    }


BASES = {
    **build_numeric_bases("a", 0),
    **build_numeric_bases("b", 1),
    "plan": LevelBasis.from_feature(PLAN, 2).replace_fields(frequencies=PLAN_FREQUENCIES),
    "city": LevelBasis.from_feature(CITY, 3),
}
PAIRED_FEATURES = [("a", "b"), ("a", "plan"), ("city", "b"), ("plan", "city")]
PAIRS = [keys for keys in product(BASES, BASES) if tuple(BASES[key].feature for key in keys) in PAIRED_FEATURES]
# The keys of BASES in each term. Dense terms come first, and linear ones first among them.
TERMS = sorted(
    dict.fromkeys([(), ("a linear",), ("b linear",), *product(BASES), *PAIRS]),
    key=lambda keys: not all(BASES[key].is_dense for key in keys),
)
CLASSES = {"binomial": ([0, 1], 1), "first class positive": ([0, 1], 0), "multinomial": ([0, 1, 2], None)}

NUMBERS = st.none() | st.sampled_from([*HAT_KNOTS["a"], *HAT_KNOTS["b"]]).map(float) | st.floats(-6, 6)
PLANS = st.sampled_from([*PLAN.levels, "unseen", None])
CITIES = st.sampled_from(["Oslo", "unseen", None])
ROWS = st.lists(st.fixed_dictionaries({"a": NUMBERS, "plan": PLANS, "b": NUMBERS, "city": CITIES}), min_size=1)


def evaluate_natural_cubic(knots, number):
    """Return the columns of every knot but the first, with straight lines outside the knots."""
    spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    nearest = np.clip(number, knots[0], knots[-1])
    return spline(nearest) + spline(nearest, 1) * (number - nearest)


def evaluate_hats(knots, number):
    return np.array([np.interp(number, knots, values) for values in np.eye(len(knots))])


@cache
def evaluate_numeric_basis(feature, kind, number):
    match kind:
        case "linear":
            return np.array([number])
        case "scaled":
            return np.array([(number + 1.5) / 4])
        case "zero":
            return np.array([number == 0])
        case "hats":
            return evaluate_hats(HAT_KNOTS[feature], number)
        case "ramp":
            return evaluate_hats([-1, 2], number)
        case "unbounded_hats":
            return make_interp_spline(CUBIC_KNOTS[feature], np.eye(len(CUBIC_KNOTS[feature])), k=1)(number)
        case "cubic":
            return evaluate_natural_cubic(CUBIC_KNOTS[feature], number)
        case "flat_cubic":
            knots = HAT_KNOTS[feature]
            return evaluate_natural_cubic(knots, np.clip(number, knots[0], knots[-1]))


def evaluate_basis(key, row):
    """Return a basis's columns from the documented rules, without any of the product's code."""
    match key:
        case "plan":
            return np.eye(3)[PLAN.levels.index(row[key])] if row[key] in PLAN.levels else np.array(PLAN_FREQUENCIES)
        case "city":
            return np.eye(3)[{"Oslo": 0, "unseen": 1, None: 2}[row[key]]]
        case _:
            feature, kind = key.split()
            return evaluate_numeric_basis(feature, kind, row[feature] or 0.0)


def build_expected_design(rows, term_keys=TERMS):
    design = []
    for row in rows:
        term_columns = []
        for keys in term_keys:
            columns = np.ones(1)
            for key in keys:
                columns = np.outer(columns, evaluate_basis(key, row)).ravel()
            term_columns.append(columns)
        design.append(np.concatenate(term_columns))
    return np.array(design)


def build_spec(classes, positive, term_keys=TERMS):
    schema = TableSchema(
        columns=[*(feature.name for feature in FEATURES), "y"],
        target="y",
        classes=classes,
        positive=positive,
        features=FEATURES,
        imputer=Imputer(fill_values=[0, 0]),
    )
    terms = [Term(bases=tuple(BASES[key] for key in keys)) for keys in term_keys]
    return ModelSpec(table_schema=schema, terms=terms, family=select_family(schema))


def build_scorer(spec):
    """Return a scorer of random coefficients, after a round trip through the stored format."""
    random = np.random.default_rng(0)
    ones = [1] * spec.dense_column_count
    numeric_ones = [1] * len(spec.table_schema.numeric_features)
    model = Model(
        id="test",
        created_at=datetime.now(UTC),
        table_schema=spec.table_schema,
        terms=spec.terms,
        family=spec.family,
        penalty_strengths=[1] * len(spec.terms),
        threshold=0.5,
        coefficients=random.normal(scale=0.05, size=(spec.family.score_count, spec.column_count)).tolist(),
        column_means=[1, *random.random(spec.column_count - 1)],
        measured_moments=NumericMoments(means=numeric_ones, deviations=numeric_ones),
        training=Training(
            rows=1,
            dropped_rows=0,
            solver="auto",
            l2=1,
            l1=0,
            firth=False,
            fit_intercept=True,
            missing="zero",
            converged=True,
            iterations=1,
            log_likelihood=None,
            seconds={},
        ),
        validation=None,
        curves=Curves(),
        detected_format={},
        warnings=[],
        update_state=UpdateState(center=ones, scale=ones, deviation=ones, penalty_factors=ones, total_weight=1),
    )
    return Scorer(Model.model_validate_json(model.model_dump_json()))


@pytest.fixture(scope="module", params=CLASSES)
def scorer(request):
    return build_scorer(build_spec(*CLASSES[request.param]))


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgresql", "mysql"])
def database(request):
    with open_database(request.param) as opened_database:
        yield opened_database


def compute_expected_scores(scorer, rows, term_keys=TERMS):
    return build_expected_design(rows, term_keys) @ np.array(scorer.model.coefficients).T


def compute_expected_probabilities(scorer, rows, term_keys=TERMS):
    scores = compute_expected_scores(scorer, rows, term_keys)
    if scorer.schema.positive is not None:
        scores = np.insert(scores, 1 - scorer.schema.positive, 0, axis=1)
    return softmax(scores, axis=1)


def score_batch(scorer, rows):
    extracted_rows, _ = scorer.row_encoder.extract_rows({"rows": rows})
    return scorer.column_scorer.score_batch(scorer.row_encoder.encode_columns(extracted_rows), 0.5)


def score_rows_separately(scorer, rows):
    encoded_rows = scorer.row_encoder.validate_rows(scorer.row_encoder.extract_rows({"rows": rows})[0])
    scores = [scorer.row_scorer.compute_scores(row) for row in encoded_rows]
    return np.array([scorer.model.family.compute_row_probabilities(row_scores) for row_scores in scores])


def score_with_sql(scorer, rows, database):
    features = scorer.schema.features
    column_types = {item.name: "TEXT" if item.type == "categorical" else "DOUBLE PRECISION" for item in features}
    database.create_input(column_types, [[row[name] for name in column_types] for row in rows])
    results = database.execute(export_sql(scorer, database.name)).fetchall()
    return np.array([result[-len(scorer.schema.classes) :] for result in results])


def score_with_onnx(scorer, rows):
    inputs = {item.name: np.array([[row[item.name]] for row in rows], float) for item in scorer.schema.numeric_features}
    for feature in scorer.schema.categorical_features:
        inputs[feature.name] = np.array([[row[feature.name] or ""] for row in rows], object)
    (probabilities,) = open_onnx_session(scorer).run(None, inputs)
    return probabilities


@cache
def open_onnx_session(scorer):
    return onnxruntime.InferenceSession(export_onnx(scorer))


@settings(max_examples=20)
@given(ROWS)
def test_column_scorer_equals_the_definition(scorer, rows):
    assert approx(compute_expected_probabilities(scorer, rows), abs=1e-12) == score_batch(scorer, rows).probabilities.T


@settings(max_examples=20)
@given(ROWS)
def test_row_scorer_equals_the_definition(scorer, rows):
    rows = [row | {"a": row["a"] or 0.0, "b": row["b"] or 0.0} for row in rows]
    assert score_rows_separately(scorer, rows) == approx(compute_expected_probabilities(scorer, rows), abs=1e-12)


@pytest.mark.parametrize("max_list_lookups", [0, 1000], ids=["arrays", "lists"])
def test_both_row_tables_equal_the_definition(scorer, monkeypatch, max_list_lookups):
    monkeypatch.setattr(row_tables, "MAX_LIST_LOOKUPS", max_list_lookups)
    numbers = [-6.0, -4.0, -1.5, -0.0, 0.1, 1.0, 3.0, 4.5, 5.0]
    cells = product(numbers, numbers, ["basic", "unseen", None])
    rows = [{"a": a, "plan": plan, "b": b, "city": "Oslo"} for a, b, plan in cells]
    expected = compute_expected_probabilities(scorer, rows)
    assert score_rows_separately(Scorer(scorer.model), rows) == approx(expected, abs=1e-12)


def test_large_batch_equals_the_definition(scorer):
    """It spans several chunks, and its pieces are found without a binary search."""
    numbers = [-6.0, -4.0, -1.5, 0.0, 0.1, 1.0, 3.0, 4.5, 5.0]
    rows = [{"a": a, "plan": "pro", "b": b, "city": None} for a, b in product(numbers, numbers)]
    expected = np.tile(compute_expected_probabilities(scorer, rows), (150, 1))
    np.testing.assert_allclose(score_batch(scorer, rows * 150).probabilities.T, expected, atol=1e-12)


def test_row_scorer_predicts_as_the_column_scorer_does(scorer):
    rows = [{"a": a, "plan": "pro", "b": -1.0, "city": "Oslo"} for a in np.linspace(-1.5, 1.5, 7).tolist()]
    batch = score_batch(scorer, rows)
    encoded_rows = scorer.row_encoder.validate_rows(scorer.row_encoder.extract_rows({"rows": rows})[0])
    predictions = [scorer.row_scorer.score_row(row, 0.5) for row in encoded_rows]
    assert [prediction["label"] for prediction in predictions] == batch.labels.tolist()
    assert np.array([list(item["probabilities"].values()) for item in predictions]) == approx(batch.probabilities.T)


@settings(max_examples=20)
@given(ROWS)
def test_explanation_sums_to_the_score(scorer, rows):
    baselines, contributions = scorer.explainer.explain_batch(score_batch(scorer, rows))
    assert baselines + contributions.sum(axis=0) == approx(compute_expected_scores(scorer, rows).max(axis=1))


def test_partial_scores_of_all_features_are_the_scores(scorer):
    rows = [{"a": 2.0, "plan": "plus", "b": -1.0, "city": "Oslo"}]
    values = {"city": np.array([0.0]), "b": np.array([-1.0]), "plan": np.array([1.0]), "a": np.array([2.0])}
    assert approx(compute_expected_scores(scorer, rows)) == scorer.explainer.compute_partial_scores(values).T


def test_sql_equals_the_definition(scorer, database):
    random = np.random.default_rng(0)
    numbers = [None, *map(float, HAT_KNOTS["a"] + HAT_KNOTS["b"]), *random.uniform(-6, 6, 15).tolist()]
    choices = {"a": numbers, "plan": [*PLAN.levels, "unseen", None], "b": numbers, "city": ["Oslo", "unseen", None]}
    rows = [{name: values[random.integers(len(values))] for name, values in choices.items()} for _ in range(100)]
    assert score_with_sql(scorer, rows, database) == approx(compute_expected_probabilities(scorer, rows), abs=1e-9)


@settings(max_examples=10)
@given(ROWS)
def test_onnx_equals_the_definition(scorer, rows):
    assert score_with_onnx(scorer, rows) == approx(compute_expected_probabilities(scorer, rows), abs=1e-9)


def test_value_far_outside_the_knots_scores_as_the_boundary_knot(database, monkeypatch):
    term_keys = [(), ("a hats",), ("b flat_cubic",), ("plan",), ("city",), ("a hats", "b hats"), ("a ramp", "plan")]
    scorer = build_scorer(build_spec([0, 1, 2], None, term_keys))
    numbers = [-1e300, -1e6, 0.5, 1e6, 1e300]
    rows = [{"a": a, "plan": "pro", "b": b, "city": "Oslo"} for a, b in product(numbers, numbers)]
    expected = approx(compute_expected_probabilities(scorer, rows, term_keys), abs=1e-12)
    assert score_rows_separately(scorer, rows) == expected
    assert expected == score_batch(scorer, rows).probabilities.T
    assert score_with_onnx(scorer, rows) == expected
    assert score_with_sql(scorer, rows, database) == expected
    monkeypatch.setattr(row_tables, "MAX_LIST_LOOKUPS", 0)
    assert score_rows_separately(Scorer(scorer.model), rows) == expected


@pytest.mark.parametrize("origin, unit", [(0, 1e-200), (0, 1e200), (1e9, 1e-3)])
def test_scorers_are_exact_for_extreme_knots(origin, unit):
    knots = (origin + unit * np.array([0, 1, 3])).tolist()
    bases = [SplineBasis(feature=name, input_index=index, knots=knots) for index, name in enumerate("ab")]
    spec = build_spec([0, 1], 1, [(), ("plan",)])
    scorer = build_scorer(spec.replace_terms([spec.terms[0], Term(bases=bases)]))
    row = {"a": origin + 0.3 * unit, "plan": "pro", "b": origin + 2.1 * unit, "city": "Oslo"}
    columns = np.r_[1, np.kron(evaluate_hats(knots, row["a"]), evaluate_hats(knots, row["b"]))]
    expected = approx(softmax([[0, columns @ scorer.model.coefficients[0]]]), abs=1e-12)
    assert score_rows_separately(scorer, [row]) == expected
    assert expected == score_batch(scorer, [row]).probabilities.T
    assert score_with_onnx(scorer, [row]) == expected


@pytest.mark.parametrize(
    "class_count, options",
    [
        (4, {"terms": "smooth", "interactions": "a:b,a:plan"}),
        (2, {"splines": "a", "interactions": "a:b", "monotone": "b=increasing"}),
        (2, {"splines": "a,b", "interactions": "a:b,b:plan", "l2": 0}),
        (2, {"interactions": "a:b,a:plan"}),
    ],
    ids=["surfaces", "monotone", "natural cubic", "scaled"],
)
def test_trained_model_scores_equally_on_every_interface(server, class_count, options):
    random = np.random.default_rng(0)
    a, b = random.uniform(-2, 2, (2, 900))
    labels = (a**2 + a * b + b + random.logistic(size=900)).argsort().argsort() * class_count // 900
    table = pl.DataFrame({"a": a, "b": b, "plan": random.choice(PLAN.levels, 900), "y": labels})
    model = server.train(table, target="y", validation="none", **options)
    content = server.http.get(f"/models/{model['id']}/export?format=json").content
    imported = assert_json_response(server.http.post("/models", content=content), 201)
    rows = table.drop("y").head(8).to_dicts()
    scorer = Scorer(parse_export(content)[0])
    expected = approx(score_batch(scorer, rows).probabilities.T, abs=1e-12)

    predictions = assert_json_response(server.post("/predict", rows, model=imported["id"]))["predictions"]
    assert np.array([list(item["probabilities"].values()) for item in predictions]) == expected
    tensors = [
        {"name": name, "datatype": datatype, "shape": [len(rows)], "data": [row[name] for row in rows]}
        for name, datatype in {"a": "FP64", "b": "FP64", "plan": "BYTES"}.items()
    ]
    response = server.http.post(f"/v2/models/{model['id']}/infer", json={"inputs": tensors})
    assert np.reshape(assert_json_response(response)["outputs"][1]["data"], (len(rows), -1)) == expected
    assert score_with_onnx(scorer, rows) == expected
    with open_database("sqlite") as sqlite:
        assert score_with_sql(scorer, rows, sqlite) == expected


# The intercept, 5 + 2 + 3 + 3 columns of main effects, and 3 of a pair.
EXPORTED_TERMS = [(), ("a hats",), ("b cubic",), ("plan",), ("city",), ("b scaled", "plan")]
HESSIAN_ENTRY_COUNT = 17 + 5**2 + 2**2 + 3 * 3**2


def export_curve_model(hessian_entry_count=HESSIAN_ENTRY_COUNT):
    return export_json(build_scorer(build_spec([0, 1], 1, EXPORTED_TERMS)).model, np.ones(hessian_entry_count))


def test_import_requires_the_hessian_block_of_each_sparse_term():
    assert parse_export(export_curve_model())[1].shape == (HESSIAN_ENTRY_COUNT,)
    with pytest.raises(InvalidInputError, match="curvature must match"):
        parse_export(export_curve_model(17))


@pytest.mark.parametrize(
    "term_index, term_fields, basis_fields, message",
    [
        (1, {"constraint": "offset"}, {}, "'a' cannot have the constraint offset"),
        (3, {"constraint": "increasing"}, {}, "'plan' cannot have the constraint increasing"),
        (5, {"constraint": "decreasing"}, {}, "'b:plan' cannot have the constraint decreasing"),
        (1, {}, {"knots": [0, 1, 1, 2, 3]}, "knots must be increasing"),
        (1, {}, {"knots": [0, 1]}, "coefficients for each class"),
        (1, {}, {"feature": "plan", "input_index": 2}, "must match its feature"),
        (2, {}, {"knots": [0, 1e-299, 1e300]}, "'b' overflow"),
        (5, {}, {"scale": 0}, "greater than 0"),
        (5, {}, {"scale": 1e-320}, "'b:plan' overflow"),
    ],
)
def test_import_rejects_an_invalid_term(term_index, term_fields, basis_fields, message):
    document = orjson.loads(export_curve_model())
    term = document["logitd_model"]["terms"][term_index]
    term.update(term_fields)
    term["bases"][0].update(basis_fields)
    with pytest.raises(InvalidInputError, match=message):
        parse_export(orjson.dumps(document))


def test_training_blocks_equal_the_definition():
    spec = build_spec([0, 1], 1)
    rows = [{"a": 2.0, "plan": "plus", "b": -1.0, "city": "Oslo"}, {"a": 0.0, "plan": "pro", "b": 3.0, "city": None}]
    inputs = ImputedInputs(np.array([[2.0, 0.0], [-1.0, 3.0]]), np.array([[1, 0], [2, 2]]), {})
    blocks = list(evaluate_terms(spec.terms[1:], inputs))
    columns = np.vstack([block.compute_scores(np.eye(block.column_count)) for block in blocks])
    assert approx(build_expected_design(rows)[:, 1:]) == columns.T


def test_new_levels_keep_the_names_of_mapped_columns():
    spec = build_spec([0, 1], 1)
    features = [*FEATURES[:3], CITY.replace_fields(levels=[*CITY.levels, "Rome"])]
    extended_spec = spec.replace_schema(spec.table_schema.replace_fields(features=features))
    assert [extended_spec.column_names[column] for column in extended_spec.map_columns(spec)] == spec.column_names
    assert "plan=pro:city=Rome" in extended_spec.column_names


@pytest.mark.parametrize(
    "term_keys, message",
    [([("a linear",), ()], "intercept"), ([(), ("plan",), ("a linear",)], "dense terms must precede")],
)
def test_invalid_term_order_is_rejected(term_keys, message):
    with pytest.raises(ValidationError, match=message):
        build_spec([0, 1], 1, term_keys)
