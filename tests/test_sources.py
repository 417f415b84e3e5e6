"""Training from a `source`: on local disk, under a memory limit, in object storage and on a Dask cluster."""

import glob
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from distributed import Client
from pytest import approx

from logitd.errors import ConflictError, ForbiddenError, InvalidInputError
from logitd.sources.files import list_source_files
from tests.server import (
    Server,
    assert_error_response,
    assert_json_response,
    build_environment,
    find_free_port,
    wait_until,
)
from tests.tables import get_coefficients, get_validation_metrics, make_table

ASYNC_HEADERS = {"prefer": "respond-async"}
TRAIN_OPTIONS = {"target": "y", "missing": "mean"}
CURVE_OPTIONS = TRAIN_OPTIONS | {"terms": "auto", "interactions": "n0:c0", "monotone": "n2=increasing", "validation": 2}
ORDINAL_OPTIONS = {"target": "c0", "ordinal": "level0,level1,level2,level3,level4", "l2": 0, "validation": 2}
NON_CONVERGING_OPTIONS = {
    "target": "y",
    "solver": "gradient",
    "learning_rate": 1e-4,
    "tolerance": 0,
    "l2": 1,
    "validation": "none",
}
# Sorted, so that each partition lacks some classes and levels.
TABLE = make_table(3000, 3, level_counts=[5]).with_columns(pl.when(pl.col("n1") > -5).then("n1")).sort("y", "c0")


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    """A directory with TABLE as Parquet partitions, as CSV partitions and in Hive layout."""
    root = tmp_path_factory.mktemp("data_root")
    for directory in (root / "parquet", root / "csv"):
        directory.mkdir()
        (directory / "_SUCCESS").touch()
    for index, partition in enumerate(TABLE.iter_slices(700)):
        partition.write_parquet(root / "parquet" / f"{index}.parquet")
        partition.write_csv(root / "csv" / f"{index}.csv")
    TABLE.write_parquet(root / "hive", partition_by="c0")
    return root


@pytest.fixture(scope="module")
def in_memory_model(server):
    return server.train(TABLE, **TRAIN_OPTIONS)


@pytest.fixture(scope="module")
def streaming_server(tmp_path_factory, data_root):
    """A server whose memory budget is too small for TABLE."""
    with Server(tmp_path_factory.mktemp("streaming"), data_roots=data_root, table_memory_mb=0.01) as server:
        yield server


def assert_models_match(model, expected_model):
    assert get_coefficients(model) == approx(get_coefficients(expected_model), abs=1e-6)
    assert get_validation_metrics(model) == approx(get_validation_metrics(expected_model), abs=1e-5)
    assert model["marginal_effects"] == [approx(entry, abs=1e-6) for entry in expected_model["marginal_effects"]]


def assert_inference_matches(model, expected_model):
    assert get_coefficients(model, "std_error") == approx(get_coefficients(expected_model, "std_error"), rel=1e-5)
    statistics = [effect["statistic"] for effect in model["effects"]]
    assert statistics == approx([effect["statistic"] for effect in expected_model["effects"]], rel=1e-4)
    assert all(statistics)
    assert model["marginal_effects"] == [approx(entry, abs=1e-5) for entry in expected_model["marginal_effects"]]


@pytest.mark.parametrize("options", [{}, {"group": "c0"}, {"covariance": "robust"}], ids=str)
def test_streamed_inference_matches_in_memory_inference(server, streaming_server, options):
    model = streaming_server.train(None, source="parquet", l2=0, **options, **TRAIN_OPTIONS)
    assert model["training"]["passes"]
    assert_inference_matches(model, server.train(TABLE, l2=0, **options, **TRAIN_OPTIONS))


def assert_source_rejected(server, source, expected_code, status=422):
    """Assert that training on `source` fails with `expected_code`, and return the error text."""
    error = assert_error_response(server.post("/train", None, source=str(source), **TRAIN_OPTIONS), status)
    assert error.startswith(f"{expected_code}:")
    return error


@contextmanager
def run_process(*command, **popen_options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen_options) as process:
        try:
            yield process
        finally:
            process.kill()


def is_listening(port):
    try:
        socket.create_connection(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def start_slow_job(server, max_iter):
    response = server.post("/train", None, ASYNC_HEADERS, source="parquet", max_iter=max_iter, **NON_CONVERGING_OPTIONS)
    return assert_json_response(response, 202)


@pytest.mark.parametrize("source", ["parquet", "csv/*.csv", "**/[0-9].csv"])
def test_streamed_source_matches_in_memory_upload(streaming_server, data_root, in_memory_model, source):
    model = streaming_server.train(None, source=f"{data_root}/{source}", **TRAIN_OPTIONS)
    assert_models_match(model, in_memory_model)
    assert model["training"]["passes"]["read"] == 2
    assert not list(streaming_server.models_directory.glob("jobs/*"))


def test_streamed_curves_and_pairs_match_in_memory_upload(streaming_server, server):
    model = streaming_server.train(None, source="parquet", **CURVE_OPTIONS)
    assert_models_match(model, server.train(TABLE, **CURVE_OPTIONS))


def test_upload_over_the_memory_budget_is_streamed(streaming_server, in_memory_model):
    model = streaming_server.train(TABLE, **TRAIN_OPTIONS)
    assert_models_match(model, in_memory_model)
    assert model["training"]["passes"]
    assert not in_memory_model["training"]["passes"]


def test_evaluate_and_update_read_hive_partitions(streaming_server, server, in_memory_model):
    model = streaming_server.train(TABLE, **TRAIN_OPTIONS)
    evaluation = streaming_server.evaluate(model, None, source="hive")
    assert evaluation["auc"] == approx(server.evaluate(in_memory_model, TABLE)["auc"])

    updated_model = streaming_server.update(model, None, source="hive")
    expected_model = server.update(in_memory_model, TABLE)
    assert get_coefficients(updated_model) == approx(get_coefficients(expected_model), abs=1e-6)


def test_errors_name_the_invalid_file(streaming_server, data_root):
    directory = data_root / "invalid"
    shutil.copytree(data_root / "parquet", directory)
    TABLE.drop("n0").write_parquet(directory / "extra.parquet")
    error = assert_source_rejected(streaming_server, "invalid", "parts_disagree")
    assert "extra.parquet" in error
    assert "n0" in error

    truncated_content = (directory / "0.parquet").read_bytes()[:500]
    (directory / "extra.parquet").write_bytes(truncated_content)
    assert "extra.parquet" in assert_source_rejected(streaming_server, "invalid", "not_a_table")


def test_train_rejects_a_source_without_files(streaming_server):
    assert "absent" in assert_source_rejected(streaming_server, "absent", "empty_source")


def write_files(root, *relative_paths):
    for relative_path in relative_paths:
        path = root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x,y\n1,0\n")


def list_relative_paths(root, source):
    return [file.relative_path for file in list_source_files(source, [str(root)])]


@pytest.mark.parametrize("source", [".", "t", "t/data", "t/data/day=1/*.parquet", "**/*.parquet", "link"])
@pytest.mark.parametrize(
    ("format_name", "log_path"),
    [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_source_in_a_table_with_a_log_is_rejected_by_name(tmp_path, source, format_name, log_path):
    write_files(tmp_path, "t/data/day=1/0.parquet", f"t/{log_path}")
    (tmp_path / "link").symlink_to("t/data")
    with pytest.raises(InvalidInputError, match=f"source_unsupported.*{format_name}"):
        list_relative_paths(tmp_path, source)
    assert list_relative_paths(tmp_path, "t/data/day=1/0.parquet") == ["0.parquet"]


def test_ordinary_metadata_directory_is_not_an_iceberg_table(tmp_path):
    write_files(tmp_path, "data/0.csv", "metadata/columns.json", "other/_delta_log/0.json")
    assert list_relative_paths(tmp_path, "data") == ["0.csv"]


def test_zero_byte_files_are_skipped(tmp_path):
    write_files(tmp_path, "part-1")
    (tmp_path / "part-0").touch()
    assert list_relative_paths(tmp_path, "part-*") == ["part-1"]
    with pytest.raises(InvalidInputError, match="only zero-byte files"):
        list_relative_paths(tmp_path, "*-0")


@pytest.mark.parametrize("source", ["*.csv", "*/*.csv", "**/*.csv", "**/b/?.csv", "[ac]/**/[12].csv", "*/b/3.csv"])
def test_glob_matches_the_same_files_as_the_standard_library(tmp_path, source):
    write_files(tmp_path, "0.csv", "a/1.csv", "a/b/2.csv", "a/b/3.csv", "c/b/3.csv", "c/4.txt", ".d/5.csv")
    actual_paths = [file.path for file in list_source_files(source, [str(tmp_path)])]
    assert actual_paths == sorted(glob.glob(f"{tmp_path}/{source}", recursive=True))


@pytest.mark.parametrize("source", ["**/*.csv", "**/**/**/*.csv", "*/" * 30 + "*.csv", "**"])
def test_glob_through_link_cycles_lists_each_file_once(tmp_path, source):
    write_files(tmp_path, "0.csv")
    for name in "abc":
        (tmp_path / name).symlink_to(".")
    assert [file.path for file in list_source_files(source, [str(tmp_path)])] == [str(tmp_path / "0.csv")]


@pytest.mark.parametrize("prefix", ["link/", "l*/", "**/", "*/nested/", "*/absent/"])
@pytest.mark.parametrize("name_pattern", ["sec*", "absent*", "secret.csv", "absent.csv"])
def test_glob_through_an_outside_link_is_forbidden_whatever_it_matches(tmp_path, prefix, name_pattern):
    write_files(tmp_path, "root/0.csv", "outside/secret.csv", "outside/nested/secret.csv")
    (tmp_path / "root" / "link").symlink_to(tmp_path / "outside")
    with pytest.raises(ForbiddenError):
        list_relative_paths(tmp_path / "root", prefix + name_pattern)


def test_sgd_rejects_a_streamed_source(streaming_server):
    assert "sgd" in assert_error_response(streaming_server.post("/train", None, source="csv", solver="sgd"))


def test_modifying_an_open_source_file_raises(tmp_path):
    path = tmp_path / "1.parquet"
    TABLE.head(10).write_parquet(path)
    (source_file,) = list_source_files(str(path), [str(tmp_path)])
    with pytest.raises(ConflictError, match=r"1\.parquet"), source_file.open(temp_directory=None):
        TABLE.write_parquet(path)


def test_sources_outside_the_data_roots_are_forbidden(streaming_server, data_root, tmp_path):
    sibling_directory = Path(f"{data_root}-secret")
    sibling_directory.mkdir()
    TABLE.write_csv(sibling_directory / "t.csv")
    (data_root / "linked").mkdir()
    (data_root / "linked" / "t.csv").symlink_to(sibling_directory / "t.csv")
    forbidden_sources = [
        sibling_directory,
        f"{data_root}*",
        f"../{sibling_directory.name}",
        "linked",
        "link*/*.csv",
        f"file://{data_root}",
        tmp_path / "absent",
    ]
    for source in forbidden_sources:
        assert_source_rejected(streaming_server, source, "source_forbidden", status=403)


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit requires Linux")
def test_train_streams_a_table_four_times_the_memory_limit(tmp_path):
    memory_limit_bytes = 640 << 20
    file_count = 104
    partition = make_table(100_000, 32).with_columns(pl.exclude("y").round(1))
    assert file_count * partition.estimated_size() > 4 * memory_limit_bytes
    data_directory = tmp_path / "data"
    data_directory.mkdir()
    partition.write_parquet(data_directory / "0.parquet")
    for index in range(1, file_count):
        os.link(data_directory / "0.parquet", data_directory / f"{index}.parquet")

    # Thread stacks count toward the memory limit.
    thread_limits = {"OPENBLAS_NUM_THREADS": 1, "POLARS_MAX_THREADS": 2, "MALLOC_ARENA_MAX": 2}
    cpu_ids = sorted(os.sched_getaffinity(0))[:2]
    command_prefix = ["taskset", "-c", ",".join(map(str, cpu_ids)), "prlimit", f"--data={memory_limit_bytes}"]
    with Server(tmp_path, prefix=command_prefix, data_roots=data_directory, **thread_limits) as server:
        model = server.train(None, source=str(data_directory), target="y", l2=file_count, validation="none")
        assert model["training"]["rows"] == file_count * len(partition)
        assert model["training"]["passes"]["fit"] < 12
        single_file_model = server.train(None, source="0.parquet", target="y", l2=1, validation="none")
        assert get_coefficients(model) == approx(get_coefficients(single_file_model), abs=1e-4)


@pytest.mark.skipif(not shutil.which("rclone") and not os.environ.get("CI"), reason="rclone is not on PATH")
def test_train_reads_object_storage_within_the_data_roots(tmp_path, data_root, in_memory_model):
    storage_directory = tmp_path / "s3"
    shutil.copytree(data_root / "parquet", storage_directory / "bucket" / "open" / "parts")
    write_files(storage_directory / "bucket" / "open", "delta/day=1/0.csv", "delta/_delta_log/0.json")
    port = find_free_port()
    rclone_flags = ["--addr", f"127.0.0.1:{port}", "--auth-key", "test-key,test-secret", "--config", os.devnull]
    aws_environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test-key",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with (
        run_process("rclone", "serve", "s3", storage_directory, *rclone_flags),
        Server(tmp_path, data_roots="s3://bucket/open", table_memory_mb=0.01, **aws_environment) as server,
    ):
        wait_until(lambda: is_listening(port))
        for source in ("s3://bucket/open/parts", "parts/*.parquet"):
            assert_models_match(server.train(None, source=source, **TRAIN_OPTIONS), in_memory_model)
        for source in ("s3://bucket/opened", "s3://bucket/open/../closed", "s3://bucket/*"):
            assert_source_rejected(server, source, "source_forbidden", status=403)
        assert_source_rejected(server, "absent", "empty_source")
        assert_source_rejected(server, "delta/day=1/*.csv", "source_unsupported")


def test_cluster_recovers_from_worker_loss_and_reports_scheduler_loss(tmp_path, data_root, server, in_memory_model):
    dask_path = Path(sys.executable).with_name("dask")
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker_flags = ["--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
    worker_flags += ["--preload", "logitd.optimizer.kernels"]
    worker_command = [dask_path, "worker", address, *loopback_flags, *worker_flags]
    popen_options = {"env": build_environment(tmp_path), "cwd": tmp_path}
    with (
        run_process(dask_path, "scheduler", "--port", str(port), *loopback_flags, **popen_options) as scheduler,
        run_process(*worker_command, **popen_options) as first_worker,
        run_process(*worker_command, **popen_options) as second_worker,
        Server(tmp_path, data_roots=data_root, dask_address=address) as cluster_server,
    ):
        with Client(address, timeout=60) as client:
            client.wait_for_workers(2)
            grouped_model = cluster_server.train(None, source="parquet", group="c0", l2=1, **TRAIN_OPTIONS)
            assert_models_match(grouped_model, server.train(TABLE, group="c0", l2=1, **TRAIN_OPTIONS))
            time_options = TRAIN_OPTIONS | {"time": "n0"}
            time_model = cluster_server.train(None, source="parquet", **time_options)
            assert_models_match(time_model, server.train(TABLE, **time_options))
            for options in ({"group": "c0", "l2": 0}, {"l2": 0}):
                tested_model = cluster_server.train(None, source="parquet", **options, **TRAIN_OPTIONS)
                assert_inference_matches(tested_model, server.train(TABLE, **options, **TRAIN_OPTIONS))
            curve_model = cluster_server.train(None, source="parquet", **CURVE_OPTIONS)
            assert_models_match(curve_model, server.train(TABLE, **CURVE_OPTIONS))
            ordinal_model = cluster_server.train(None, source="parquet", **ORDINAL_OPTIONS)
            expected_cutpoints = server.train(TABLE, **ORDINAL_OPTIONS)["cutpoints"]
            assert ordinal_model["cutpoints"] == [approx(entry, abs=1e-6) for entry in expected_cutpoints]
            live_model = cluster_server.train(TABLE, name="cluster", **TRAIN_OPTIONS)
            model = cluster_server.train(None, source="parquet", name="cluster", **TRAIN_OPTIONS)
            assert_models_match(model, in_memory_model)
            assert (model["live"], model["promotion"]["compared_with"]) == (True, live_model["id"])

            # Killing the worker with the most partitions does not change the result.
            job = start_slow_job(cluster_server, max_iter=60)
            wait_until(lambda: 0.6 < cluster_server.get_model(job)["progress"] < 0.95)
            keys_by_worker = client.has_what()
            busiest_worker = max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))
            worker_pid = client.run(os.getpid)[busiest_worker]
            assert worker_pid in (first_worker.pid, second_worker.pid)
            psutil.Process(worker_pid).kill()
            wait_until(lambda: cluster_server.get_model(job)["status"] != "training")
            coefficients = get_coefficients(cluster_server.get_model(job))
            expected_coefficients = get_coefficients(server.train(TABLE, max_iter=60, **NON_CONVERGING_OPTIONS))
            assert np.allclose(list(coefficients.values()), list(expected_coefficients.values()), atol=1e-12)

            # Canceling a job releases its partitions.
            job = start_slow_job(cluster_server, max_iter=10**6)
            wait_until(lambda: cluster_server.get_model(job)["progress"] > 0.3)
            cluster_server.http.delete(f"/models/{job['id']}")
            wait_until(lambda: not client.who_has())

        # Killing the scheduler fails the running job and later requests.
        job = start_slow_job(cluster_server, max_iter=10**6)
        wait_until(lambda: cluster_server.get_model(job)["progress"] > 0.3)
        scheduler.kill()
        wait_until(lambda: cluster_server.get_model(job)["status"] == "failed", 40)
        assert cluster_server.get_model(job)["error"]["code"] == "cluster_failure"
        assert "cannot be reached" in assert_source_rejected(cluster_server, "parquet", "cluster_failure", status=503)
