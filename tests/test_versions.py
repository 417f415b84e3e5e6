"""Names, versions, promotion and listing."""

from concurrent.futures import ThreadPoolExecutor

from tests.server import Server, assert_error_response, assert_json_response
from tests.tables import STUDY_CSV, get_warnings, make_table
from tests.test_jobs import ASYNC_HEADERS, start_slow_job, wait_for_status

NOT_PROMOTED_WARNING = ("not_promoted", None)


def get_served_model_id(server, name):
    return assert_json_response(server.post("/predict", [[3]], model=name))["model"]


def test_promotion_rollback_and_deletion(server):
    first_model = server.train(STUDY_CSV, target="passed", name="rolling")
    second_model = server.train(STUDY_CSV, target="passed", name="rolling")
    assert get_served_model_id(server, "rolling") == second_model["id"]
    assert not server.get_model(first_model)["live"]

    assert assert_json_response(server.http.post("/models/rolling@1/promote"))["live"]
    assert get_served_model_id(server, "rolling") == first_model["id"]

    assert assert_error_response(server.http.delete("/models/rolling"), 409).startswith("live_version")
    statuses = [server.http.delete(f"/models/rolling@{version}").status_code for version in (2, 1, 1)]
    assert statuses == [204, 204, 404]
    assert assert_error_response(server.post("/predict", [[3]], model="rolling"), 404).startswith("unknown_model")
    assert server.train(STUDY_CSV, target="passed", name="rolling")["version"] == 3


def test_incompatible_version_is_not_promoted_automatically(server):
    first_model = server.train(STUDY_CSV, target="passed", name="guarded")
    reordered_csv = "\n".join(",".join(reversed(line.split(","))) for line in STUDY_CSV.split())
    for table, options, expected_reason in [
        (reordered_csv, {}, "order"),
        (STUDY_CSV, {"positive": 0}, "positive class"),
        (STUDY_CSV, {"max_iter": 1}, "did not converge"),
        (STUDY_CSV, {"missing": "drop"}, "missing values"),
    ]:
        model = server.train(table, target="passed", name="guarded", **options)
        messages_by_code = {warning["code"]: warning["message"] for warning in model["warnings"]}
        assert not model["live"]
        assert expected_reason in messages_by_code["not_promoted"]
    assert get_served_model_id(server, "guarded") == first_model["id"]
    assert server.train(reordered_csv, target="passed", name="guarded", promote=True)["live"]


def test_name_without_live_version_reports_its_newest_version(server):
    server.train(STUDY_CSV, target="passed", name="unpromoted", promote=False)
    error = assert_error_response(server.post("/predict", [[3]], model="unpromoted"), 409)
    assert error.startswith("not_live")
    assert "unpromoted@1" in error


def test_queued_job_does_not_override_a_later_promotion(server):
    first_model = server.train(STUDY_CSV, target="passed", name="pinned")
    server.train(STUDY_CSV, target="passed", name="pinned")
    blocking_job = start_slow_job(server, name="pinned")
    response = server.post("/train", STUDY_CSV, ASYNC_HEADERS, target="passed", name="pinned", promote=True)
    queued_job = assert_json_response(response, 202)

    assert_json_response(server.http.post("/models/pinned@1/promote"))
    assert server.get_model(queued_job)["status"] == "queued"
    server.http.delete(f"/models/{blocking_job['id']}")
    wait_for_status(server, queued_job, "ready")

    assert get_served_model_id(server, "pinned") == first_model["id"]
    assert NOT_PROMOTED_WARNING in get_warnings(server.get_model(queued_job))


def test_pagination_lists_each_model_once_newest_first(server):
    created_ids = [server.train(STUDY_CSV, target="passed", name="paged")["id"] for _ in range(5)]
    listed_ids = []
    cursor = ""
    while cursor is not None:
        page = assert_json_response(server.http.get("/models", params={"name": "paged", "limit": 2, "cursor": cursor}))
        listed_ids += [model["id"] for model in page["models"]]
        cursor = page["next"]
    assert listed_ids == created_ids[::-1]


def test_concurrent_updates_through_two_replicas_are_all_applied(tmp_path):
    table = make_table(900, 2)
    with Server(tmp_path) as first_server, Server(tmp_path) as second_server, ThreadPoolExecutor(8) as executor:
        first_server.train(table.head(100), target="y", name="stream", l2=1)
        servers = [first_server, second_server] * 4
        batches = table.tail(800).iter_slices(100)
        updates = [
            executor.submit(server.update, "stream", batch) for server, batch in zip(servers, batches, strict=True)
        ]
        models = [update.result() for update in updates]
        row_counts_by_version = {model["version"]: model["training"]["rows"] for model in models}
        assert row_counts_by_version == {version: 100 * version for version in range(2, 10)}
        assert first_server.get_model("stream")["id"] == second_server.get_model("stream@9")["id"]
