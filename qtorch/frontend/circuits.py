"""Running a layer's `Circuit` through the front end."""

import torch
from torch import Tensor

from qtorch._torch import may_reach_kernels
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.call import Call
from qtorch.frontend.front_end import FrontEnd
from qtorch.frontend.recorded_call import RecordedCall
from qtorch.frontend.signature import Signature
from qtorch.frontend.target import Target
from qtorch.ir.traced_circuit import TracedCircuit, Unsupported
from qtorch.tracing.leaves import RecordedAngles
from qtorch.tracing.pennylane.recording import in_isolation

#: Circuits are compared by value, so equal ones share their traces, whichever layers hold them.
FRONT_END = FrontEnd()
_INPUTS, _WEIGHTS = torch.empty(0, device="cpu"), torch.empty(0, device="cpu")
#: Every circuit is called as `circuit(inputs, weights)`.
_SIGNATURE, _ = Signature.of((_INPUTS, _WEIGHTS), {}, inputs=_INPUTS)


def run_circuit(circuit: Circuit, backend: Target, inputs: Tensor, weights: Tensor) -> Tensor:
    """The outputs of copies of a circuit, in the dtype of the weights.

    Args:
        circuit: What to run.
        backend: Where.
        inputs: `(*, copies * circuit.num_inputs)`.
        weights: `(copies, ...)`, with `circuit.num_weights` numbers for each copy.

    Returns:
        `(*, copies * observables)`.
    """
    if may_reach_kernels():
        outputs = FRONT_END.repeat(circuit, _SIGNATURE.template, backend, inputs, weights)
        if outputs is not None:
            return outputs
    return FRONT_END.run(circuit_call(circuit, inputs, weights), backend)


def circuit_call(circuit: Circuit, inputs: Tensor, weights: Tensor) -> Call:
    """The call for the arguments of `run_circuit`."""
    return Call(circuit, _SIGNATURE, inputs, [weights], weights.dtype, weights.shape[0])


def stand_in_call(circuit: Circuit) -> Call:
    """A call on one made-up row."""
    return _without_tensors(circuit).with_stand_ins(1)


def _without_tensors(circuit: Circuit) -> Call:
    return Call(circuit, _SIGNATURE, _INPUTS, [_WEIGHTS], torch.float64)


def traced_circuit(circuit: Circuit, backend: Target) -> TracedCircuit:
    """A circuit's trace or, if it has none, the gates of one call. It may raise `Unsupported`."""
    if trace := FRONT_END.trace_for_any_batch(_without_tensors(circuit), backend):
        return trace.circuit
    return _recorded_circuit(stand_in_call(circuit), backend)


def _recorded_circuit(call: Call, backend: Target) -> TracedCircuit:
    [tape] = RecordedCall(call, backend.trace_options, tracing=False).tapes()
    angles = RecordedAngles(rows=1, device=call.inputs.device, is_one_row=False, pooled=False)
    circuit_of_call, _ = tape.recorded(angles)
    return circuit_of_call


def fallback_reason(circuit: Circuit, backend: Target) -> str | None:
    """Why a circuit would be trained through PennyLane, if it would."""

    def decompose() -> None:
        call = stand_in_call(circuit)
        for tensor in (call.inputs, *call.weights):
            tensor.requires_grad_()
        _recorded_circuit(call, backend)

    try:
        in_isolation(decompose)  # So that the caller's `no_grad` or transform does not count.
    except Unsupported as reason:
        return str(reason)
    return None
