"""Jobs, and the failure of the workers and servers that run them."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
from filelock import FileLock

from tests.server import Server, assert_error_response, assert_json_response, wait_until
from tests.tables import STUDY_CSV

ASYNC_HEADERS = {"prefer": "respond-async"}
# These never converge, so max_iter sets the duration of the job.
SLOW_FIT_OPTIONS = {
    "target": "passed",
    "solver": "gradient",
    "learning_rate": 1e-4,
    "tolerance": 0,
    "l2": 1,
    "validation": "none",
}


def wait_for_status(server, job, expected_status):
    wait_until(lambda: server.get_model(job)["status"] == expected_status)


def start_slow_job(server, max_iter=10**9, **options):
    response = server.post("/train", STUDY_CSV, ASYNC_HEADERS, max_iter=max_iter, **SLOW_FIT_OPTIONS, **options)
    job = assert_json_response(response, 202)
    wait_for_status(server, job, "training")
    return job


def list_workers(server):
    """Return the children of the server's forkserver."""
    return [worker for child in psutil.Process(server.process.pid).children() for worker in child.children()]


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def list_table_files(server):
    """Return the files in the models directory that contain the uploaded table."""
    return [
        path for path in server.models_directory.rglob("*") if path.is_file() and b"hours,passed" in path.read_bytes()
    ]


def test_prefer_wait_returns_the_model_if_it_is_ready_in_time(server):
    response = server.post("/train", STUDY_CSV, {"prefer": "wait=60"}, target="passed")
    assert assert_json_response(response, 201)["status"] == "ready"


def test_prefer_wait_returns_the_job_after_the_timeout(server):
    response = server.post("/train", STUDY_CSV, {"prefer": "wait=0.1"}, max_iter=30_000, **SLOW_FIT_OPTIONS)
    job = assert_json_response(response, 202)
    assert job.keys() == {"id", "name", "version", "created_at", "live", "status", "progress"}
    assert response.headers["location"] == f"/models/{job['id']}"
    wait_until(lambda: 0 < server.get_model(job).get("progress", 0) < 1)
    wait_for_status(server, job, "ready")


def test_concurrent_retries_with_one_idempotency_key_train_once(server):
    def post_table(table):
        return server.post("/train", table, {"idempotency-key": "nightly"}, target="passed", name="retried")

    # A failed request does not consume the key.
    assert assert_error_response(post_table("hours,passed\n1,1\n")).startswith("one_class")
    with ThreadPoolExecutor(4) as executor:
        responses = list(executor.map(post_table, [STUDY_CSV] * 4))
    model_ids = {assert_json_response(response, 201)["id"] for response in responses}
    assert len(model_ids) == 1
    assert assert_error_response(post_table(STUDY_CSV + "13,1\n")).startswith("key_reused")


def test_queue_is_bounded_and_cancellation_frees_a_slot(tmp_path):
    with Server(tmp_path, max_queue=1) as server:
        job = start_slow_job(server)
        response = server.post("/train", STUDY_CSV, target="passed")
        assert assert_error_response(response, 429).startswith("queue_full")
        assert int(response.headers["retry-after"]) > 0
        assert "logitd_queue_depth 1.0" in server.http.get("/metrics").text

        workers = list_workers(server)
        assert server.http.delete(f"/models/{job['id']}").status_code == 204
        wait_until(lambda: not all(map(is_alive, workers)))
        assert server.train(STUDY_CSV, target="passed")["status"] == "ready"
        assert list_table_files(server) == []


def test_killed_worker_fails_only_its_own_job(tmp_path):
    with Server(tmp_path) as server:
        model = server.train(STUDY_CSV, target="passed")
        job = start_slow_job(server)
        workers = list_workers(server)
        for worker in workers:
            worker.kill()
        wait_until(lambda: not any(worker.is_running() for worker in workers))
        wait_for_status(server, job, "failed")
        failed_job = server.get_model(job)
        assert failed_job.keys() == {"id", "name", "version", "created_at", "live", "status", "error"}
        assert failed_job["error"]["code"] == "worker_died"
        assert server.evaluate(model, STUDY_CSV)["rows"] == 12
        assert list_table_files(server) == []


def test_replica_takes_over_the_job_of_a_killed_server(tmp_path):
    with Server(tmp_path) as surviving_server:
        with Server(tmp_path) as killed_server:
            job = start_slow_job(killed_server, max_iter=40_000, name="reassigned")
            orphaned_workers = list_workers(killed_server)
            killed_server.process.kill()
            wait_until(lambda: not any(map(is_alive, orphaned_workers)))
        wait_for_status(surviving_server, job, "ready")
        assert [(model["id"], model["version"]) for model in surviving_server.list_models()] == [(job["id"], 1)]
        wait_until(lambda: not list(surviving_server.models_directory.rglob("table")))  # deleted after the commit
        assert list_table_files(surviving_server) == []


def test_job_is_abandoned_after_three_server_failures(tmp_path):
    with Server(tmp_path) as server:
        job = start_slow_job(server)
    for _ in range(2):
        with Server(tmp_path) as server:
            wait_for_status(server, job, "training")
    with Server(tmp_path) as server:
        wait_for_status(server, job, "failed")
        assert server.get_model(job)["error"]["code"] == "job_abandoned"
    assert list_table_files(server) == []


def test_sigterm_completes_open_requests_and_leaves_accepted_jobs_queued(tmp_path):
    with Server(tmp_path) as server, ThreadPoolExecutor(1) as executor:
        job = start_slow_job(server)
        open_request = executor.submit(server.post, "/train", STUDY_CSV, max_iter=20_000, **SLOW_FIT_OPTIONS)
        wait_until(lambda: len(server.list_models()) == 2)
        server.process.send_signal(signal.SIGTERM)
        assert assert_json_response(open_request.result(), 201)["status"] == "ready"
        assert server.process.wait(20) in (0, -signal.SIGTERM)
        assert '"level":"error"' not in server.log_path.read_text()
    with Server(tmp_path) as server:
        wait_for_status(server, job, "training")


def test_server_without_data_roots_does_not_take_over_a_source_job(tmp_path):
    source_path = tmp_path / "study.csv"
    source_path.write_text(STUDY_CSV)
    options = SLOW_FIT_OPTIONS | {"source": str(source_path), "max_iter": 40_000}
    with Server(tmp_path, data_roots=tmp_path) as server:
        job = assert_json_response(server.post("/train", None, ASYNC_HEADERS, **options), 202)
    with Server(tmp_path) as server:
        server.train(STUDY_CSV, target="passed")  # long enough for the job to fail, had it been taken over
        assert server.get_model(job)["status"] != "failed"
    with Server(tmp_path, data_roots=tmp_path) as server:
        wait_for_status(server, job, "ready")


def test_predictions_continue_while_another_process_holds_the_lock(tmp_path):
    request_count = 40
    with Server(tmp_path) as server, ThreadPoolExecutor(request_count) as executor:
        model = server.train(STUDY_CSV, target="passed")
        with FileLock(server.models_directory / ".lock"):
            blocked_requests = [
                executor.submit(server.train, STUDY_CSV, target="passed", validation="none")
                for _ in range(request_count)
            ]
            wait_until(lambda: len(list_table_files(server)) == request_count, timeout_seconds=20)
            assert len(server.predict(model, [[3]])) == 1
            assert not any(request.done() for request in blocked_requests)
        assert {request.result()["status"] for request in blocked_requests} == {"ready"}


def test_job_timeout_frees_the_slot_and_excludes_time_in_the_queue(tmp_path):
    with Server(tmp_path, job_timeout_s=3, max_fits=1) as server:
        slow_job = start_slow_job(server)
        with ThreadPoolExecutor(1) as executor:
            slow_request = executor.submit(server.post, "/train", STUDY_CSV, max_iter=10**9, **SLOW_FIT_OPTIONS)
            wait_until(lambda: len(server.list_models()) == 2)
            assert server.train(STUDY_CSV, target="passed", l2=1, validation="none")["status"] == "ready"
        message = assert_error_response(slow_request.result())
        assert message.startswith("job_timeout: The job was stopped after 3 s (LOGITD_JOB_TIMEOUT_S)")
        assert server.get_model(slow_job)["error"]["code"] == "job_timeout"
        assert list_table_files(server) == []


def test_threshold_update_needs_no_training_slot(tmp_path):
    with Server(tmp_path, max_fits=1) as server:
        server.train(STUDY_CSV, target="passed", name="study")
        slow_job = start_slow_job(server)
        response = server.post("/models/study/update", None, {"prefer": "wait=60"}, threshold=0.3)
        assert assert_json_response(response, 201)["threshold"] == 0.3
        response = server.post("/models/study/update", STUDY_CSV, {"prefer": "wait=1"}, threshold=0.4)
        assert assert_json_response(response, 202)["status"] == "queued"
        assert server.get_model(slow_job)["status"] == "training"


def test_source_job_has_a_longer_timeout(tmp_path):
    (tmp_path / "study.csv").write_text(STUDY_CSV)
    with Server(tmp_path, job_timeout_s=0.05, data_roots=tmp_path) as server:
        response = server.post("/train", None, source="study.csv", max_iter=10**9, **SLOW_FIT_OPTIONS)
        assert "after 1.2 s (24 times LOGITD_JOB_TIMEOUT_S)" in assert_error_response(response)


def test_all_processes_exit_after_their_parent_is_killed(tmp_path):
    with Server(tmp_path, "--workers", "2") as server:
        start_slow_job(server)
        descendants = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        wait_until(lambda: not any(map(is_alive, descendants)))
