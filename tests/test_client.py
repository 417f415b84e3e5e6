"""`logitd.Client` against a real server."""

import pytest

from logitd import Client, LogitdError
from tests.tables import STUDY_CSV


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Client(server.url) as connected_client:
        yield connected_client


def test_train_model_returns_the_stored_model_and_prints_nothing(client, server, capfd):
    model = client.train_model(STUDY_CSV.encode(), target="passed", name=None)
    assert model["status"] == "ready"
    assert model["coefficients"] == server.get_model(model)["coefficients"]
    assert capfd.readouterr() == ("", "")


def test_list_models_joins_pages_up_to_the_limit(client, server, monkeypatch):
    monkeypatch.setattr("logitd.client.MAX_PAGE_SIZE", 2)
    for _ in range(4):
        server.train(STUDY_CSV, target="passed", name="paginated")

    partial_page = client.list_models(name="paginated", limit=3)
    assert [model["version"] for model in partial_page["models"]] == [4, 3, 2]
    assert partial_page["next"] is not None

    full_page = client.list_models(name="paginated", limit=10)
    assert [model["version"] for model in full_page["models"]] == [4, 3, 2, 1]
    assert full_page["next"] is None


@pytest.mark.parametrize("model", ["absent", "", ".."])
def test_get_model_raises_not_found_for_an_unknown_model(client, model):
    with pytest.raises(LogitdError) as exception_info:
        client.get_model(model)
    assert exception_info.value.status == 404
