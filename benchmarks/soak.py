"""Five minutes of concurrent training, promotion, deletion and prediction, on two serving processes."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.footprint import measure_total_memory_mb
from benchmarks.reporting import print_header, print_row
from tests.server import Server, assert_json_response
from tests.tables import make_table

DURATION_SECONDS = 300
MEMORY_SAMPLE_COUNT = 5
MODEL_NAMES = ("a", "b")
PROBE_ROWS = make_table(1, 5).drop("y").to_dicts()


class ProbeResult(NamedTuple):
    model_id: str
    probability: float


class SoakTest:
    """Records what each version predicts when requested by id, and what requests by name receive meanwhile."""

    def __init__(self, server: Server, deadline: float) -> None:
        self.server = server
        self.deadline = deadline
        self.expected_results: set[ProbeResult] = set()
        self.observed_results: set[ProbeResult] = set()

    def score_probe(self, model_reference: str) -> ProbeResult:
        body = assert_json_response(self.server.post("/predict", PROBE_ROWS, model=model_reference))
        return ProbeResult(body["model"], body["predictions"][0]["probability"])

    def train_version(self, name: str, seed: int) -> str:
        model_id = self.server.train(make_table(500, 5, seed=seed), target="y", name=name)["id"]
        self.expected_results.add(self.score_probe(model_id))
        return model_id

    def replace_versions(self, name: str) -> int:
        """Train, roll back, promote and delete versions of `name` until the deadline. Return the number trained."""
        previous_id = self.server.get_model(name)["id"]
        version_count = 0
        while time.monotonic() < self.deadline:
            version_count += 1
            new_id = self.train_version(name, seed=version_count)
            for live_id in (previous_id, new_id):
                assert_json_response(self.server.http.post(f"/models/{live_id}/promote"))
                assert self.score_probe(name).model_id == live_id
            assert self.server.http.delete(f"/models/{previous_id}").status_code == 204
            previous_id = new_id
        return version_count

    def send_predictions(self, name: str) -> int:
        """Score the probe by `name` until the deadline. Return the number of requests."""
        request_count = 0
        while time.monotonic() < self.deadline:
            self.observed_results.add(self.score_probe(name))
            request_count += 1
        return request_count


def run_benchmarks(temp_directory: Path) -> None:
    deadline = time.monotonic() + DURATION_SECONDS
    with Server(temp_directory, "--workers", "2") as server, ThreadPoolExecutor(2 * len(MODEL_NAMES)) as executor:
        soak_test = SoakTest(server, deadline)
        for name in MODEL_NAMES:
            soak_test.train_version(name, seed=0)
        version_futures = [executor.submit(soak_test.replace_versions, name) for name in MODEL_NAMES]
        prediction_futures = [executor.submit(soak_test.send_predictions, name) for name in MODEL_NAMES]
        memory_samples = []
        for _ in range(MEMORY_SAMPLE_COUNT):
            time.sleep(DURATION_SECONDS / MEMORY_SAMPLE_COUNT - 1)  # so that the last sample precedes the deadline
            memory_samples.append(f"{measure_total_memory_mb(server):.0f}")
        version_count = sum(future.result() for future in version_futures)
        prediction_count = sum(future.result() for future in prediction_futures)
        assert soak_test.observed_results <= soak_test.expected_results
        assert len(server.list_models()) == len(MODEL_NAMES)
    print_header("Versions trained, promoted and deleted", "Predictions", "Memory by minute, MB")
    print_row(version_count, prediction_count, ", ".join(memory_samples))
