"""Postprocessing as ONNX nodes: from the network's outputs to the columns that `predict` gives."""

import numpy as np

from qtorch.training.tables import TableCodec

from .onnx_graph import OnnxGraph


def add_predictions(graph: OnnxGraph, codec: TableCodec, outputs: str) -> None:
    """`TableCodec.decode`, with one output for each of its columns, in their order."""
    op, names = graph.op, list(codec.decode(np.zeros((1, codec.n_outputs))).columns)
    outputs = graph.cast(outputs, float)
    if codec.classes:
        labels = np.array(codec.classes, object if isinstance(codec.classes[0], str) else None)
        chosen = op("Gather", labels, op("ArgMax", outputs, axis=1, keepdims=0))
        graph.output(names.pop(0), chosen, labels.dtype)
        numbers = op("Softmax", outputs, axis=1)
    else:
        numbers = op("Add", op("Mul", outputs, codec.target_scale), codec.target_center)
    for index, name in enumerate(names):
        graph.output(name, op("Gather", numbers, index, axis=1), float)
