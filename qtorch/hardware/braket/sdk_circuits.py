"""Programs as circuits of Braket's SDK, which draws them and writes their OpenQASM."""

from braket.circuits import Circuit

from qtorch.hardware.program import Program


def as_sdk_circuit(program: Program) -> Circuit:
    """A verbatim box is the one way to choose the qubits, and to keep a vendor's compiler away."""
    circuit = Circuit()
    if program.verbatim is None:
        for gate in program.gates:
            getattr(circuit, gate.name)(*gate.wires, *gate.values)
        return circuit
    for name, qubits, angles in program.verbatim.gates:
        getattr(circuit, name)(*qubits, *angles)
    return Circuit().add_verbatim_box(circuit).measure(program.verbatim.measured)
