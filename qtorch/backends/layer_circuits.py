"""Compiling the `Circuit` of a layer for a device, ahead of any call."""

from functools import lru_cache
from itertools import islice

import pennylane as qml

from qtorch.backends.backend import Backend
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.circuits import stand_in_call, traced_circuit
from qtorch.hardware.compiler.compilation import (
    GIVE_UP_FACTOR,
    CompiledCircuit,
    compile_circuit,
    too_long,
    too_wide,
)
from qtorch.hardware.device_spec import DeviceLimitError, DeviceSpec
from qtorch.ir.traced_circuit import Unsupported
from qtorch.tracing.pennylane.elementary import elementary_gates


def compile_layer_circuit(circuit: Circuit, backend: Backend, spec: DeviceSpec) -> CompiledCircuit:
    """The compiled circuit, or `DeviceLimitError` with the reason."""
    _refuse_if_far_too_large(circuit, spec)
    try:
        return compile_circuit(traced_circuit(circuit, backend), spec)
    except Unsupported as reason:
        raise DeviceLimitError(
            f"This layer's circuit cannot be compiled for {spec.name}, because {reason}. "
            "Use an ansatz of unitary gates, without trainable matrices."
        ) from reason


@lru_cache(maxsize=64)
def _refuse_if_far_too_large(circuit: Circuit, spec: DeviceSpec) -> None:
    """Refuse an oversized circuit before tracing it, which would take minutes."""
    if circuit.num_wires > spec.qubits:
        raise too_wide(circuit.num_wires, spec)
    call = stand_in_call(circuit)
    operations = qml.tape.make_qscript(circuit.apply)(call.inputs, *call.weights).operations
    most = GIVE_UP_FACTOR * spec.max_gates
    if next(islice(elementary_gates(operations), most, None), None) is not None:
        raise too_long(f"more than {most:,}", spec)
