"""Builds the nodes and constants of an ONNX graph."""

import itertools
from typing import Any

import numpy as np
from onnx import helper, numpy_helper


class Graph:
    """Collects nodes and constants. Each method returns the name of the tensor that it adds."""

    def __init__(self, reserved_names: set[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        candidate_names = (f"step{number}" for number in itertools.count())
        self._names = (name for name in candidate_names if name not in reserved_names)

    def add_constant(self, values: Any) -> str:
        name = next(self._names)
        self.constants.append(numpy_helper.from_array(np.asarray(values, order="C"), name))
        return name

    def add_node(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
