"""The coefficients by iteration, and the plot `weights`."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from logitd.optimizer.solvers.options import MAX_SNAPSHOT_VALUES, Solution
from tests.server import assert_error_response
from tests.tables import PENGUINS_PATH


def get_paths(server, model):
    return server.http.get(f"/models/{model['id']}/export").json()["logitd_model"]["curves"]["coefficient_paths"]


def test_paths_match_textbook_gradient_descent(server):
    random = np.random.default_rng(0)
    x = random.normal(size=60)
    y = (random.random(60) < expit(x)).astype(int)
    options = {"solver": "gradient", "learning_rate": 0.001, "max_iter": 501, "tolerance": 0, "init": "ones", "l2": 0}
    model = server.train(pl.DataFrame({"x": x, "y": y}), target="y", standardize=False, **options)
    design = np.c_[np.ones(60), x]
    iterates = [np.ones(2)]
    for _ in range(501):
        iterates.append(iterates[-1] + 0.001 * design.T @ (y - expit(design @ iterates[-1])))
    paths = get_paths(server, model)
    assert paths["iterations"] == [*range(0, 501, 4), 501]
    np.testing.assert_allclose(paths["values"], np.array(iterates)[paths["iterations"]].T, atol=1e-9)


@pytest.mark.parametrize("solver", ["gradient", "sgd"])
def test_paths_end_at_reported_coefficients(server, solver):
    model = server.train(PENGUINS_PATH, target="species", solver=solver, validation="none")
    coefficients = {f"{entry['class']}: {entry['term']}": entry["coefficient"] for entry in model["coefficients"]}
    paths = get_paths(server, model)
    assert len(paths["labels"]) == 12
    expected_values = [coefficients[label] for label in paths["labels"]]
    assert [values[-1] for values in paths["values"]] == pytest.approx(expected_values)
    assert paths["labels"][0] in server.http.get(f"/models/{model['id']}/plots/weights.svg").text


def test_other_solver_gets_conflict(server):
    model = server.train(PENGUINS_PATH, target="species", solver="newton")
    error = assert_error_response(server.http.get(f"/models/{model['id']}/plots/weights.svg"), 409)
    assert error.startswith("no_iterations") and "solver=newton" in error


def test_snapshots_of_wide_model_are_bounded():
    parameters = np.zeros(50_000)
    solution = Solution(parameters, 1, snapshots={0: parameters})
    for _ in range(1000):
        solution.record_iteration(parameters, 1)
    assert list(solution.snapshots) == list(range(0, 1000, 64))
    assert len(solution.snapshots) * parameters.size <= MAX_SNAPSHOT_VALUES
