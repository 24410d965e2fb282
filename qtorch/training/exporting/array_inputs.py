"""An `ArrayCodec`'s preprocessing as ONNX nodes, with one input, `x`."""

from dataclasses import dataclass

import numpy as np

from qtorch.training.arrays import ArrayCodec

from .onnx_graph import OnnxGraph


@dataclass(frozen=True)
class ArrayInputs:
    """The counterpart of `TableInputs` for a model that was trained on arrays."""

    codec: ArrayCodec
    dtype: str
    names = ("x",)

    def add_inputs(self, graph: OnnxGraph) -> str:
        """Declare `x`, and return the network's input, as `ArrayCodec.with_inputs` computes it."""
        codec, op = self.codec, graph.op
        x = graph.input("x", self._input_dtype, "The examples, as in training.", codec.shape)
        if codec.center:
            x = op("Div", op("Sub", op("Flatten", x), codec.center), codec.scale)
        return x if codec.integers else graph.finite(x, self.dtype)

    def examples(self, rows: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Random rows: normal if the codec standardises, else in [0, 1], a safe range."""
        codec, random = self.codec, np.random.default_rng(0)
        shape = (rows, codec.n_features)
        x = (
            random.normal(codec.center, codec.scale, shape)
            if codec.center
            else random.random(shape)
        )
        x = (
            (x.round() if codec.integers else x)
            .reshape(rows, *codec.shape)
            .astype(self._input_dtype)
        )
        return x, {"x": x}

    @property
    def _input_dtype(self) -> str:
        return "int64" if self.codec.integers else "float64" if self.codec.center else self.dtype
