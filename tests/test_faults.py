"""A kill, a full disk and an I/O error at every system call of every write. Nothing acknowledged may be lost."""

import errno
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError
from logitd.options import PredictOptions
from logitd.scoring.json_output import score_json_rows
from logitd.scoring.scorer import Scorer
from logitd.store import recovery
from logitd.store.disk import SUBDIRECTORIES
from logitd.store.job_records import Job
from logitd.store.lease import ServerLease
from logitd.store.promotion import LiveComparison
from logitd.store.store import Store
from tests.server import Server
from tests.tables import REPOSITORY_ROOT, STUDY_CSV

MODEL_NAME = "faults"
FIRST_ID, SECOND_ID, FAILING_ID, CANCELED_ID = (f"{number:024x}" for number in range(1, 5))
FIXTURE_STORE = Store(REPOSITORY_ROOT / "tests" / "stored" / "format-1" / "models")
MODEL = FIXTURE_STORE.load_model("species")
HESSIAN = FIXTURE_STORE.models.load_hessian(MODEL)


def enqueue_job(store, lease, job_id):
    table_path = lease.temp_directory / "upload"
    table_path.write_text("rows")
    job = Job(
        id=job_id,
        kind="train",
        created_at=datetime.now(UTC),
        name=MODEL_NAME,
        options={},
        promote="auto",
        owner_token=lease.token,
        is_durable=True,
        idempotency_key=job_id,
    )
    return store.jobs.enqueue_job(job, table_path, fingerprint="", max_queue_length=10)


def commit_model(store, job):
    comparison = LiveComparison(store.names.load_record(job.name).live_id)
    store.jobs.commit_model(job, MODEL.replace_fields(id=job.id, name=job.name), HESSIAN, comparison)


def run_write_sequence(store):
    """Perform every kind of write. Yield an event when a write is acknowledged, and one before the promotion."""
    lease = ServerLease(store.directory)
    lease.acquire()
    for job_id in (FIRST_ID, SECOND_ID):
        job = enqueue_job(store, lease, job_id)
        yield f"accepted {job_id}"
        commit_model(store, job)
    yield "promotion requested"
    store.models.promote_model(store.load_model(FIRST_ID))
    yield "promoted"
    store.delete_reference(SECOND_ID)
    yield "deleted"
    job = enqueue_job(store, lease, FAILING_ID)
    with store.directory.acquire_lock():
        store.jobs.terminate_job(job, InvalidInputError(ErrorCode.ONE_CLASS, "The target has one class."))
    yield "failed"
    enqueue_job(store, lease, CANCELED_ID)
    store.delete_reference(CANCELED_ID)
    yield "canceled"


def run_with_fault(root, fault, fault_index, event_sender):
    """Run the write sequence in this process, with `fault` injected at the system call number `fault_index`."""
    store = Store(root)
    store.directory.create_subdirectories()
    call_counter = itertools.count()

    def inject_fault(function):
        def call_with_fault(*arguments, **keywords):
            call_index = next(call_counter)
            if call_index == fault_index and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            is_disk_full = fault == "full" and call_index > fault_index
            is_removal = function.__name__ in ("unlink", "rmdir")
            if call_index == fault_index or (is_disk_full and not is_removal):
                raise OSError(errno.ENOSPC if fault == "full" else errno.EIO, "injected")
            return function(*arguments, **keywords)

        return call_with_fault

    for function_name in ("open", "fsync", "replace", "mkdir", "unlink", "rmdir"):
        setattr(os, function_name, inject_fault(getattr(os, function_name)))
    with suppress(OSError):
        for event in run_write_sequence(store):
            event_sender.send(event)
    if next(call_counter) <= fault_index:
        event_sender.send("no fault injected")


def collect_events(context, root, fault, fault_index):
    """Call `run_with_fault` in a child process, and return the events that it acknowledged."""
    event_receiver, event_sender = context.Pipe(duplex=False)
    child = context.Process(target=run_with_fault, args=(root, fault, fault_index, event_sender))
    child.start()
    event_sender.close()
    acknowledged_events = []
    with event_receiver, suppress(EOFError):
        while True:
            acknowledged_events.append(event_receiver.recv())
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return acknowledged_events


def recover_store(root):
    store = Store(root)
    lease = ServerLease(store.directory)
    lease.acquire()
    for job in recovery.recover_jobs(store.jobs, lease, running_ids=(), has_data_roots=True):
        commit_model(store, job)
    recovery.prune_expired_records(store.jobs)
    lease.release()
    return store


def predict_row(model):
    body, _ = score_json_rows(Scorer(model), {"rows": [{"year": 2008}]}, PredictOptions(model=MODEL_NAME), 1000)
    return body.partition(b"predictions")[2]


def list_summaries(store):
    return {summary.id: summary for summary in store.list_models(name=None, limit=10, cursor=None).models}


def select_ready_ids(summaries):
    return {model_id for model_id, summary in summaries.items() if summary.status == "ready"}


def assert_store_is_consistent(store):
    summaries = list_summaries(store)
    ready_ids = select_ready_ids(summaries)
    assert ready_ids >= summaries.keys() - {FAILING_ID}
    for model_id in ready_ids:
        model = store.load_model(model_id)
        assert predict_row(model) == predict_row(MODEL)
        assert (store.models.load_hessian(model) == HESSIAN).all()
    ids_by_version = {summaries[model_id].version: model_id for model_id in ready_ids}
    assert ids_by_version == store.names.load_record(MODEL_NAME).ids_by_version

    root = store.directory.root
    file_names = {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}
    model_files = {name for name in file_names if not name.startswith(("names/", "keys/", "failed/", ".lock"))}
    model_files = {name for name in model_files if not name.endswith(".name")}
    assert model_files == {model_id + suffix for model_id in ready_ids for suffix in (".json", ".npz")}


def assert_events_are_preserved(store, acknowledged_events):
    summaries = list_summaries(store)
    ready_ids = select_ready_ids(summaries)
    if f"accepted {FIRST_ID}" in acknowledged_events:
        assert FIRST_ID in ready_ids
    if f"accepted {SECOND_ID}" in acknowledged_events and "promoted" not in acknowledged_events:
        assert SECOND_ID in ready_ids
    if "deleted" in acknowledged_events:
        assert SECOND_ID not in summaries
    if "canceled" in acknowledged_events:
        assert CANCELED_ID not in summaries
    if "failed" in acknowledged_events:
        assert summaries[FAILING_ID].status == "failed"
    if ready_ids and not ready_ids & {FAILING_ID, CANCELED_ID}:
        live_id = store.resolve_model_id(MODEL_NAME)
        if "promoted" in acknowledged_events:
            assert live_id == FIRST_ID
        elif "promotion requested" in acknowledged_events:
            assert live_id in ready_ids
        else:
            assert live_id == max(ready_ids)


@pytest.mark.parametrize("fault", ["kill", "full", "io"])
def test_store_recovers_from_fault_at_every_system_call(tmp_path, fault):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", Store.__module__, score_json_rows.__module__, "tests.tables"])
    for fault_index in itertools.count():
        root = tmp_path / str(fault_index)
        acknowledged_events = collect_events(context, root, fault, fault_index)
        store = recover_store(root)
        assert_store_is_consistent(store)
        assert_events_are_preserved(store, acknowledged_events)
        if "no fault injected" in acknowledged_events:
            break
    assert fault_index > 100
    assert "canceled" in acknowledged_events


def create_store_with_versions(root, model_ids):
    store = Store(root)
    lease = ServerLease(store.directory)
    lease.acquire()
    for model_id in model_ids:
        commit_model(store, enqueue_job(store, lease, model_id))
    lease.release()
    return store


def delete_without_disk_space(root, model_ids):
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))  # every write of data fails
    for model_id in model_ids:
        Store(root).delete_reference(model_id)


def test_deletion_on_full_disk_frees_space(tmp_path):
    store = create_store_with_versions(tmp_path / "models", [FIRST_ID, SECOND_ID])
    backup_path = tmp_path / "backup"
    backup_path.hardlink_to(store.models.get_model_path(FIRST_ID))
    arguments = (store.directory.root, [FIRST_ID, SECOND_ID])
    child = multiprocessing.get_context("forkserver").Process(target=delete_without_disk_space, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert list_summaries(store) == {}
    assert sum(path.stat().st_size for path in store.directory.root.rglob("0000*")) == 0
    assert backup_path.stat().st_size > 0

    assert_store_is_consistent(recover_store(store.directory.root))
    assert create_store_with_versions(store.directory.root, [FAILING_ID]).load_model(MODEL_NAME).version == 3


def test_stray_files_and_directories_are_ignored(tmp_path):
    store = create_store_with_versions(tmp_path / "models", [FIRST_ID])
    for subdirectory in (".", *SUBDIRECTORIES):
        directory = store.directory.root / subdirectory
        for file_name in (".DS_Store", "notes.json", f"._{FIRST_ID}.json", "a" * 24, "a" * 32, "a.00000000.json"):
            (directory / file_name).write_bytes(b"\0\1")
        for directory_name in ("lost+found", "old.json", f"{'b' * 24}.json"):
            (directory / directory_name).mkdir()
    with Server(tmp_path, max_queue=1) as server:
        assert server.train(STUDY_CSV, target="passed", name=MODEL_NAME, promote=True)["version"] == 2
        assert server.http.delete(f"/models/{FIRST_ID}").status_code == 204
        assert [model["status"] for model in server.list_models()] == ["ready"]
        assert [server.http.get(f"/models/{letter * 24}").status_code for letter in "ab"] == [404, 404]
    assert "sweep_failed" not in server.log_path.read_text()


def test_removed_subdirectories_are_created_again(tmp_path):
    with Server(tmp_path) as server:
        models = [server.train(STUDY_CSV, target="passed", name="kept") for _ in range(3)]
        server.http.post("/models/kept@1/promote").raise_for_status()
        server.http.delete("/models/kept@3").raise_for_status()
        for subdirectory in SUBDIRECTORIES:
            shutil.rmtree(server.models_directory / subdirectory)
        assert len(server.list_models()) == 2
        assert server.get_model("kept")["id"] == models[0]["id"]
        assert server.train(STUDY_CSV, target="passed", name="kept")["version"] == 4


def test_removed_leases_do_not_make_replicas_take_over_running_jobs(tmp_path):
    store = Store(tmp_path)
    owner_lease = ServerLease(store.directory)
    other_lease = ServerLease(store.directory)
    owner_lease.acquire()
    other_lease.acquire()
    enqueue_job(store, owner_lease, FIRST_ID)
    shutil.rmtree(tmp_path / "scratch")
    assert recovery.recover_jobs(store.jobs, other_lease, running_ids=(), has_data_roots=True) == []
    assert recovery.recover_jobs(store.jobs, owner_lease, running_ids=[FIRST_ID], has_data_roots=True) == []
    assert recover_store(tmp_path).jobs.load_pending_job(FIRST_ID).owner_token == owner_lease.token
    owner_lease.release()
    other_lease.release()


def test_name_of_earlier_release_survives_deletion_of_its_record(tmp_path):
    shutil.copytree(FIXTURE_STORE.directory.root, tmp_path / "models")
    store = Store(tmp_path / "models")
    recovery.prune_expired_records(store.jobs)
    store.names.get_record_path("history").unlink()
    assert store.names.load_record("history") == FIXTURE_STORE.names.load_record("history")


def test_comparison_with_replaced_live_version_does_not_promote(tmp_path):
    store = create_store_with_versions(tmp_path, [FIRST_ID, SECOND_ID])
    lease = ServerLease(store.directory)
    lease.acquire()
    job = enqueue_job(store, lease, FAILING_ID)
    store.jobs.commit_model(job, MODEL.replace_fields(id=job.id, name=job.name), HESSIAN, LiveComparison(FIRST_ID))
    lease.release()
    assert store.resolve_model_id(MODEL_NAME) == SECOND_ID
    assert "another version became live" in store.load_model(FAILING_ID).warnings[-1].message
