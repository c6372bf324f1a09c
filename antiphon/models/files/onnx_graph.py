"""Reads models that are published only as ONNX graphs."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class OnnxGraph:
    def __init__(self, path: Path) -> None:
        import onnx  # it comes with the extra `voice`

        self._onnx, self._model = onnx, onnx.load(path)
        self._nodes = {node.name: node for node in self._model.graph.node}
        self._constants = {tensor.name: tensor for tensor in self._model.graph.initializer}

    def __contains__(self, node: str) -> bool:
        return node in self._nodes

    def tensor(self, name: str) -> Tensor:
        return torch.tensor(self._onnx.numpy_helper.to_array(self._constants[name]))

    def weights(self, node: str) -> list[Tensor]:
        """Returns a node's constant inputs. An export renames most weights, but not their nodes."""
        return [self.tensor(name) for name in self._nodes[node].input if name in self._constants]

    def input_of(self, weight: str) -> str | None:
        """Returns the value that the node with this weight works on, if there is such a node."""
        return next(
            (node.input[0] for node in self._model.graph.node if weight in node.input), None
        )

    def part(self, start: str | None, end: str | None) -> bytes:
        """Returns the subgraph between two float values. None is the model's inputs or output."""
        onnx, graph = self._onnx, self._model.graph

        def declared(name: str) -> Any:
            return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)

        output = declared(end) if end else graph.output[0]
        needed, nodes = {output.name}, []
        for node in reversed(graph.node):
            if start not in node.output and not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        inputs = [*graph.input, *map(declared, filter(None, [start]))]
        part = onnx.helper.make_graph(
            nodes[::-1],
            graph.name,
            [value for value in inputs if value.name in needed],
            [output],
            [tensor for tensor in graph.initializer if tensor.name in needed],
        )
        versions = {"ir_version": self._model.ir_version, "opset_imports": self._model.opset_import}
        return onnx.helper.make_model(part, **versions).SerializeToString()
