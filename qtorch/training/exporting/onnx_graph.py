"""A builder of ONNX graphs. Each value (tensor) is referred to by its name."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, numpy_helper

from qtorch.training.tables.names import listing

#: The first opset with regular expressions, and the version of the format that came with it.
OPSET, _IR_VERSION = 20, 9


class OnnxGraph:
    """Collects nodes. Only the inputs and outputs have names that mean anything.

    Args:
        reserved: The names that the inputs will have, which no other value may take.
    """

    def __init__(self, reserved: Sequence[str]) -> None:
        self._proto = onnx.GraphProto(name="qtorch")
        self._reserved, self._numbers, self._prefix = reserved, itertools.count(), "_"
        while any(name.startswith(self._prefix) for name in reserved):
            self._prefix += "_"

    def input(
        self, name: str, dtype: DTypeLike, description: str, shape: Sequence[int] = ()
    ) -> str:
        """An input of any number of rows, each of this shape."""
        self._proto.input.append(_declared(name, dtype, shape, description))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int] = ()) -> None:
        """Declare `value` as an output. If `name` is taken, underscores are appended."""
        while name in [*self._reserved, *(output.name for output in self._proto.output)]:
            name += "_"
        self._proto.node.append(helper.make_node("Identity", [value], [name]))
        self._proto.output.append(_declared(name, dtype, shape, ""))

    def op(self, kind: str, *operands: ArrayLike, **attributes: Any) -> str:
        """The result of an operator. An operand that is not a value's name is a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        result = self._new_name()
        self._proto.node.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def cast(self, value: str, dtype: DTypeLike) -> str:
        """`value` in a NumPy dtype."""
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def finite(self, value: str, dtype: str) -> str:
        """`cast`, failing on NaN or infinity as `predict` does. The network would clamp them.

        ONNX has no assertion, but an index out of range fails, with the name of its node.
        """
        op, value = self.op, self.cast(value, dtype)
        bad = self.cast(op("Or", op("IsInf", value), op("IsNaN", value)), np.int32)
        name = "A number is not finite, or is too far from the training values"
        return op("Add", value, op("Gather", np.zeros(1, dtype), bad, name=name))

    def call(self, other: onnx.GraphProto, value: str, most_rows: int) -> str:
        """The `(rows, outputs)` that another graph gives, run on at most so many rows at a time.

        `Scan` takes parts of one size, so the last row is repeated to fill the last part.
        """
        op, body = self.op, compose.add_prefix_graph(other, f"{self._new_name()}/")
        rows = op("Shape", value, end=1)
        last = op("Sub", rows, 1)
        parts = op("Add", op("Div", op("Max", last, 0), most_rows), 1)
        size = op("Div", op("Add", last, parts), parts)
        places = op("Min", op("Range", 0, op("Squeeze", op("Mul", parts, size)), 1), last)
        places = op("Reshape", places, op("Concat", parts, size, axis=0), allowzero=1)
        results = op("Scan", op("Gather", value, places), body=body, num_scan_inputs=1)
        return op("Slice", op("Flatten", results, axis=2), [0], rows)

    def serialised(self) -> bytes:
        """The contents of the file."""
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            self._proto, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="qtorch"
        )
        return model.SerializeToString()

    def described(self) -> str:
        """The names of the inputs and outputs, for the user."""
        inputs = listing(value.name for value in self._proto.input)
        outputs = listing(value.name for value in self._proto.output)
        return f"Inputs: {inputs}.\nOutputs: {outputs}."

    def _constant(self, value: ArrayLike) -> str:
        name = self._new_name()
        self._proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _new_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"


def _declared(name: str, dtype: DTypeLike, shape: Sequence[int], text: str) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape], text)
