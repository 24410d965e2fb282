"""Converting the network itself to ONNX, by way of `torch.export`."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import ir, optimizer
from torch import Tensor, nn

from qtorch.training.errors import UsageError
from qtorch.training.tables import Rows

from .exportable import ExportableModel
from .onnx_graph import OPSET, OnnxGraph
from .translations import TRANSLATIONS, narrow_precision


class _Outputs(nn.Module):
    """`TrainedModel.outputs` of the codec's rows, in one call."""

    def __init__(self, model: ExportableModel) -> None:
        super().__init__()
        self.network, self.model, self.training = model.network, model, False

    def forward(self, x: Any) -> Tensor:
        outputs = self.network(self.model.tensors(Rows(x, None, np.empty(0)))[0])
        return self.model.as_rows(outputs, x.shape[0])


def add_network(graph: OnnxGraph, model: ExportableModel, x: str, examples: np.ndarray) -> str:
    """The network's outputs for encoded rows `x`, which are like `examples`."""
    example = torch.tensor(examples, device=next(model.network.parameters()).device)
    return graph.call(to_onnx(_Outputs(model), example), x, model.rows_on_cpu)


def to_onnx(network: nn.Module, example: Tensor) -> onnx.GraphProto:
    """The network's graph with a dynamic batch size, and with source paths stripped."""
    try:
        with _quiet(), torch.no_grad():
            shapes = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.onnx.export(
                torch.export.export(network, (example,), dynamic_shapes=shapes, strict=False),
                dynamo=True,
                opset_version=OPSET,
                custom_translation_table=TRANSLATIONS,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            # Only fold constants, which is exact. The optimiser's rewrite rules treat 1e-12 as 0.
            optimizer.fold_constants(program.model)
            optimizer.remove_unused_nodes(program.model)
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        first_line = str(cause).strip().partition("\n")[0]
        raise UsageError(
            f"The network cannot be exported ({type(cause).__name__}: {first_line}). It must "
            "take any number of rows, not branch on values, and use operations that ONNX has, "
            "which excludes complex numbers. qtorch predict serves any network."
        ) from error
    # Each node carries the stack trace that made it.
    graph = ir.to_proto(ClearMetadataAndDocStringPass()(program.model).model).graph
    narrow_precision(graph)
    return graph


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's remarks on its own workings, such as that torchvision is absent."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
