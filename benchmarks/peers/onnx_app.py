"""FastAPI + ONNX Runtime, tuned: async, no middleware or telemetry, one thread, orjson, and the same predictions."""

import json
import os
from operator import attrgetter, getitem
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Response
from onnx import TensorProto, helper, numpy_helper
from pydantic import BaseModel, create_model


def create_session(intercept: float, slopes: list[float], level_effects: list[float]) -> onnxruntime.InferenceSession:
    """The input `levels`, which exists only if there are `level_effects`, has indices into them."""
    nodes = [helper.make_node("Gemm", ["features", "slopes", "intercept"], ["scores"])]
    inputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["n", len(slopes)])]
    outputs = [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["n", 1])]
    initializers = [
        numpy_helper.from_array(np.array(slopes, np.float32)[:, None], "slopes"),
        numpy_helper.from_array(np.array([intercept], np.float32), "intercept"),
    ]
    if level_effects:
        inputs.append(helper.make_tensor_value_info("levels", TensorProto.INT64, ["n", "categorical_count"]))
        initializers += [
            numpy_helper.from_array(np.array(level_effects, np.float32), "level_effects"),
            numpy_helper.from_array(np.array([1]), "axes"),
        ]
        nodes += [
            helper.make_node("Gather", ["level_effects", "levels"], ["effects"]),
            helper.make_node("ReduceSum", ["effects", "axes"], ["level_scores"]),
            helper.make_node("Add", ["scores", "level_scores"], ["total_scores"]),
        ]
    nodes.append(helper.make_node("Sigmoid", nodes[-1].output, ["probabilities"]))
    graph = helper.make_graph(nodes, "model", inputs, outputs, initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1
    session_options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), session_options)


coefficient_by_term = json.loads(Path(os.environ["COEFFICIENTS_PATH"]).read_text())
intercept = coefficient_by_term.pop("(intercept)")
slope_by_name = {term: value for term, value in coefficient_by_term.items() if "=" not in term}
effect_by_level = {term: value for term, value in coefficient_by_term.items() if "=" in term}
level_indices_by_name: dict[str, dict[str, int]] = {}
for level_index, term in enumerate(effect_by_level):
    name, _, level = term.partition("=")
    level_indices_by_name.setdefault(name, {})[level] = level_index
level_indices = list(level_indices_by_name.values())

session = create_session(intercept, list(slope_by_name.values()), list(effect_by_level.values()))
Row = create_model(
    "Row", **dict.fromkeys(slope_by_name, (float, 0.0)), **dict.fromkeys(level_indices_by_name, (str, ...))
)
get_row_numbers = attrgetter(*slope_by_name)
get_row_levels = attrgetter(*level_indices_by_name) if level_indices else None
app = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False})


class PredictRequest(BaseModel):
    rows: list[Row]


@app.post("/predict")
async def handle_predict(body: PredictRequest):
    inputs = {"features": np.array(list(map(get_row_numbers, body.rows)), np.float32)}
    if get_row_levels:
        inputs["levels"] = np.array(
            [list(map(getitem, level_indices, get_row_levels(row), strict=True)) for row in body.rows]
        )
    (probabilities,) = session.run(None, inputs)
    predictions = [
        {
            "label": int(probability > 0.5),
            "probability": probability,
            "probabilities": {"0": 1 - probability, "1": probability},
        }
        for probability in probabilities[:, 0].tolist()
    ]
    return Response(orjson.dumps({"predictions": predictions}), media_type="application/json")
