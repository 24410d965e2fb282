"""One call of a quantum function."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pennylane as qml
import torch
from torch import Tensor

from qtorch.circuits.circuit import Circuit
from qtorch.frontend.signature import Arguments, Signature
from qtorch.maths.float64 import in_float64
from qtorch.tracing.libraries import is_library
from qtorch.tracing.pennylane.originals import PennyLaneQNode

_DOUBLES = (torch.float64, torch.complex128)


class Call(NamedTuple):
    """A call of a QNode or of a `Circuit`.

    Attributes:
        inputs: `(*, features)`: the one argument of a layer that has rows.
        weights: The other tensors among the arguments.
        dtype: The precision of the results.
        copies: How many independent copies of a `Circuit` run. As in a grouped convolution, they
            lie side by side along the last dimension of the inputs and of the results, and along
            the first dimension of the weights.
        wants_state: The result is the final state, whatever the function measures.
        in_float64: The state is in float64, whatever the precision of the arguments.
        arguments: Those of a bare QNode. All its tensors are `weights`, and its `inputs` have no
            features. Their shape and the `dtype` are only known once the function has run.
        on_own_device: The QNode was given no other backend.
    """

    function: qml.QNode | Circuit
    signature: Signature
    inputs: Tensor
    weights: Sequence[Tensor]
    dtype: torch.dtype
    copies: int = 1
    wants_state: bool = False
    in_float64: bool = False
    arguments: Arguments | None = None
    on_own_device: bool = False

    @property
    def circuit(self) -> Circuit | None:
        """The function, if it is a `Circuit`."""
        return None if isinstance(self.function, PennyLaneQNode) else self.function

    @property
    def is_built_in(self) -> bool:
        """Whether the function is one of qtorch's circuits, which never look at a value."""
        return self.circuit is not None and is_library(type(self.circuit).__module__)

    @property
    def qnode(self) -> qml.QNode:
        """The function as PennyLane can run it."""
        return _as_qnode(self.function) if self.circuit else self.function

    @property
    def name(self) -> str:
        """What messages call the function."""
        if self.circuit:
            return type(self.circuit).__name__
        return getattr(self.qnode.func, "__name__", "The circuit")

    @property
    def shots(self) -> int | None:
        """The shots that the function itself asks for."""
        return None if self.circuit else self.qnode.shots.total_shots

    @property
    def rows(self) -> int:
        """How many rows the inputs have."""
        return self.inputs.shape[:-1].numel()

    @property
    def batch(self) -> Tensor:
        """The inputs as the function gets them: one row, or `(rows, features)`."""
        return self.inputs.flatten(0, -2) if self.inputs.dim() > 2 else self.inputs

    def state_dtype(self, others: Iterable[Tensor]) -> torch.dtype | None:
        """float64 if the call or one of these tensors asks for it, or None to leave it open."""
        is_double = self.in_float64 or any(each.dtype in _DOUBLES for each in others)
        return torch.float64 if is_double else None

    def queue(self, inputs: Tensor, weights: Sequence[object]) -> object:
        """Call the Python function on these tensors, which queues its gates."""
        args, kwargs = self.signature.bind(inputs, weights)
        return (self.circuit or self.qnode.func)(*args, **kwargs)

    def result_shape(self, row_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the results, given that for one row of one copy."""
        if self.copies > 1:
            row_shape = (self.copies * row_shape[0],)
        return (*self.inputs.shape[:-1], *row_shape)

    def each_copy(self) -> Iterator[Call]:
        """One call for each copy, with arguments in the shapes that the function takes."""
        if not self.circuit:
            yield self
            return
        # In float64, as a trace's angles are, so that a large multiple of an input loses nothing.
        inputs = in_float64(self.inputs).reshape(self.rows, self.copies, self.circuit.num_inputs)
        weights = in_float64(self.weights[0]).reshape(self.copies, self.circuit.num_weights)
        for own_inputs, own_weights in zip(inputs.unbind(1), weights, strict=True):
            yield self._replace(inputs=own_inputs, weights=[own_weights], copies=1)

    def with_stand_ins(self, rows: int) -> Call:
        """A call of one copy on made-up values. A built-in circuit gets a single row.

        Each row is (1, 0, ..., 0), which is both a unit vector and a string of bits.
        """
        if self.arguments:
            made_up = list(map(_ones_for, self.arguments.given))
            arguments = Arguments(*self.signature.bind(self.inputs, made_up))
            return self._replace(weights=arguments.tensors, arguments=arguments)
        shape, weight_shapes = self.inputs.shape[-1:], [each.shape for each in self.weights]
        dtype, device = self.dtype, "cpu" if self.inputs.is_meta else self.inputs.device
        if self.circuit:
            shape, dtype, device = torch.Size([self.circuit.num_inputs]), torch.float64, "cpu"
            weight_shapes = [torch.Size([self.circuit.num_weights])]
        kind = dtype.to_complex() if self.inputs.is_complex() else dtype
        inputs = torch.eye(1, shape.numel(), dtype=kind, device=device).reshape(shape)
        if self.inputs.dim() > 1 and not self.is_built_in:
            inputs = inputs.repeat(rows, 1)
        weights = [torch.ones(each, dtype=dtype, device=device) for each in weight_shapes]
        return self._replace(inputs=inputs, weights=weights, dtype=dtype, copies=1)


def _ones_for(given: object) -> object:
    if not isinstance(given, Tensor):
        return given
    return torch.ones(
        given.shape, dtype=given.dtype, device="cpu" if given.is_meta else given.device
    )


@functools.lru_cache(maxsize=128)
def _as_qnode(circuit: Circuit) -> qml.QNode:
    # Without a seed, a device takes one from NumPy's global generator.
    device = qml.device("default.qubit", wires=range(circuit.num_wires), seed=0)
    return PennyLaneQNode(circuit.__call__, device)
