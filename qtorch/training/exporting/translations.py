"""Operations that torch cannot put into ONNX, or not in a form that onnxruntime runs well."""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from onnxscript import ir, opset20

# `opset20` is annotated for tensors, but during export its operands are graph values or numbers.
op: Any = opset20

#: onnxruntime has these in float32 alone. A circuit's angles are worked out in float64.
_FLOAT32_ONLY = {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan", "Erf"}
_FLOAT32_ONLY |= {"Celu", "Elu", "Gelu", "HardSigmoid", "LeakyRelu", "PRelu", "Selu", "Softplus"}
_FLOAT32_ONLY |= {"AveragePool", "Conv", "ConvTranspose", "InstanceNormalization", "Softsign"}


def narrow_precision(graph: onnx.GraphProto) -> None:
    """Run in float32 whatever onnxruntime has no other kernel for."""
    nodes = []
    for node in graph.node:
        if node.op_type not in _FLOAT32_ONLY:
            nodes.append(node)
            continue
        first, (result,) = node.input[0], node.output
        for place, name in enumerate(node.input):
            if name:  # An omitted optional input has an empty name.
                node.input[place] = narrow = f"{result}/{place}"
                nodes.append(helper.make_node("Cast", [name], [narrow], to=onnx.TensorProto.FLOAT))
        node.output[0] = f"{result}/float32"
        nodes += [node, helper.make_node("CastLike", [node.output[0], first], [result])]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _searchsorted(
    sorted_sequence: Any,
    self: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Any:
    """A binary search, unrolled: the count of smaller entries grows by falling powers of two."""
    length = sorted_sequence.shape[-1]
    gather = op.Gather if len(sorted_sequence.shape) == 1 else op.GatherElements
    precedes = op.LessOrEqual if right or side == "right" else op.Less
    count = op.Expand(op.Constant(value_int=0), op.Shape(self))
    for power in reversed(range(length.bit_length())):
        more = op.Min(op.Add(count, 2**power), length)
        entry = gather(sorted_sequence, op.Sub(more, 1), axis=-1)
        count = op.Where(precedes(entry, self), more, count)
    return op.Cast(count, to=onnx.TensorProto.INT32) if out_int32 else count


def _index_add(self: Any, dim: int, index: Any, source: Any, alpha: float = 1.0) -> Any:
    """`index_add` without ScatterND, whose threads in onnxruntime race on duplicate indices."""
    rank = len(self.shape)
    places = op.Reshape(index, [-1 if axis == dim % rank else 1 for axis in range(rank)])
    terms = op.Mul(source, op.CastLike(op.Constant(value=ir.tensor(np.float64(alpha))), source))
    places = op.Expand(places, op.Shape(source))
    return op.ScatterElements(self, places, terms, axis=dim, reduction="add")


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.aten.searchsorted.Tensor: _searchsorted,
    torch.ops.aten.index_add.default: _index_add,
}
