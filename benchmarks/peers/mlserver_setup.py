"""Writes an MLServer model repository with logitd's coefficients, and generates gRPC load, which wrk cannot."""

import json
import time
from pathlib import Path

import grpc
import joblib
import numpy as np
from mlserver.grpc.dataplane_pb2 import ModelInferRequest, ModelInferResponse
from sklearn.linear_model import LogisticRegression

BATCH_SETTINGS_BY_MODEL = {"plain": {}, "batched": {"max_batch_size": 32, "max_batch_time": 0.002}}
CONCURRENT_REQUEST_COUNT = 4


def write_repository(output_directory: str, coefficients: list[float], http_port: int, grpc_port: int) -> None:
    """Write the server's settings and a model with and without batching. `coefficients` starts with the intercept."""
    model = LogisticRegression()
    model.intercept_ = np.array(coefficients[:1])
    model.coef_ = np.array([coefficients[1:]])
    model.classes_ = np.arange(2)
    for name, batch_settings in BATCH_SETTINGS_BY_MODEL.items():
        model_directory = Path(output_directory, name)
        model_directory.mkdir(parents=True)
        joblib.dump(model, model_directory / "model.joblib")
        model_settings = {
            "name": name,
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": "model.joblib"},
        }
        (model_directory / "model-settings.json").write_text(json.dumps(model_settings | batch_settings))
    server_settings = {
        "host": "127.0.0.1",
        "http_port": http_port,
        "grpc_port": grpc_port,
        "metrics_endpoint": None,
        "debug": False,
        "parallel_workers": 0,
        "gzip_enabled": False,
    }
    Path(output_directory, "settings.json").write_text(json.dumps(server_settings))


def measure_grpc_throughput(
    port: int, rows: list[list[float]], expected_probability: float, duration_seconds: float
) -> float:
    """Return the rows per second. Each response must have `expected_probability` for the first row's positive class."""
    request = ModelInferRequest(model_name="plain", outputs=[{"name": "predict_proba"}])
    tensor = request.inputs.add(name="x", datatype="FP64", shape=np.shape(rows))
    tensor.contents.fp64_contents.extend(np.ravel(rows))
    request_bytes = request.SerializeToString()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        infer_method = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        scored_row_count = 0
        start_time = time.perf_counter()
        while time.perf_counter() - start_time < duration_seconds:
            futures = [infer_method.future(request_bytes) for _ in range(CONCURRENT_REQUEST_COUNT)]
            for future in futures:
                response = ModelInferResponse.FromString(future.result())
                assert abs(response.outputs[0].contents.fp64_contents[1] - expected_probability) < 1e-9
                scored_row_count += len(rows)
        return scored_row_count / (time.perf_counter() - start_time)
