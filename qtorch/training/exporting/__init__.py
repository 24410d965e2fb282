"""A trained model as one ONNX file, from the user's columns to predictions in their units."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from qtorch.analysis.models import exact_evaluation
from qtorch.layers.switching import use_backend, warn_of_unused_noise
from qtorch.training.arrays import ArrayCodec
from qtorch.training.errors import UsageError
from qtorch.training.tables import atomic_path, check_output

from .exportable import ExportableModel


def export(
    model: ExportableModel, path: str | os.PathLike[str], inputs: Iterable[str | None] = ()
) -> str:
    """Write `model` to `path` once onnxruntime agrees with `predict`, and describe the file.

    Args:
        model: The model, which is exported as the exact simulator runs it, whatever its backend.
        path: A name that ends in .onnx.
        inputs: Files beside the model's own tables that must not be overwritten.
    """
    if absent := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise UsageError(
            f"Exporting needs {', '.join(absent)}. Run: pip install 'qtorch-layers[export]'"
        )
    from .array_inputs import ArrayInputs
    from .checking import ExportCheck
    from .network_export import add_network
    from .onnx_graph import OnnxGraph
    from .predictions import add_predictions
    from .table_inputs import TableInputs

    file = Path(path).expanduser()
    if file.suffix.lower() != ".onnx":
        raise UsageError(f"`output={file}` does not end in .onnx. Give a name such as model.onnx.")
    check_output(file, [*inputs, *model.source.files])
    codec, dtype = model.codec, model.dtype
    graph_inputs = (
        ArrayInputs(codec, dtype) if isinstance(codec, ArrayCodec) else TableInputs(codec, dtype)
    )
    graph = OnnxGraph(graph_inputs.names)
    warn_of_unused_noise(model.network, "The exported file holds")
    # `use_backend` also converts PennyLane's own `TorchLayer`s, which torch cannot export.
    with exact_evaluation(model.network), use_backend(model.network, "simulator"):
        check = ExportCheck(model, graph_inputs.examples)
        add_predictions(
            graph, codec, add_network(graph, model, graph_inputs.add_inputs(graph), check.x)
        )
    contents = graph.serialised()
    verdict = check.run(contents)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(file) as temporary:
            temporary.write_bytes(contents)
    except OSError as error:
        raise UsageError(f"`output={file}` cannot be written: {error.strerror}.") from None
    return f"{graph.described()}\n{verdict}"
