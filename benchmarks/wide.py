"""One row of many qubits, and molecules, beside lightning.qubit's adjoint method and qulacs."""

import random
from collections.abc import Iterable
from functools import partial
from itertools import pairwise

import numpy as np
import torch

from benchmarks.harness import Case

# A circuit is its gates and its observable's terms, each as a name or a Pauli word, and wires.
# Every Pauli word among the gates is a rotation with a weight of its own.
FIXED_GATES = ("H", "CNOT", "CZ")


def rings(qubits):
    """Three strongly entangling layers."""
    gates = []
    for reach in (1, 2, 3):
        gates += [(axis, [wire]) for wire in range(qubits) for axis in "ZYZ"]
        gates += [("CNOT", [wire, (wire + reach) % qubits]) for wire in range(qubits)]
    return gates, [("ZZ", pair) for pair in pairwise(range(qubits))]


def brickwork(qubits):
    """Four layers of one- and two-qubit rotations, for a transverse-field Ising chain."""
    gates = []
    for layer in range(4):
        gates += [(axis, [wire]) for wire in range(qubits) for axis in "YZ"]
        pairs = list(pairwise(range(qubits)))[layer % 2 :: 2]
        gates += [(word, pair) for pair in pairs for word in ("XX", "ZZ")]
    couplings = [("ZZ", pair) for pair in pairwise(range(qubits))]
    return gates, couplings + [("X", [wire]) for wire in range(qubits)]


def qaoa(qubits):
    """Three rounds for the largest cut of a random graph."""
    draw = random.Random(qubits)
    edges = [("ZZ", draw.sample(range(qubits), 2)) for _ in range(3 * qubits // 2)]
    mixer = [("X", [wire]) for wire in range(qubits)]
    return [("H", [wire]) for wire in range(qubits)] + 3 * (edges + mixer), edges


def random_words(qubits):
    """Rotations about random Pauli words, among random CZs."""
    draw = random.Random(qubits)

    def word():
        length = draw.randint(1, 4)
        return "".join(draw.choices("XYZ", k=length)), draw.sample(range(qubits), length)

    gates = [("Y", [wire]) for wire in range(qubits)]
    for _ in range(3 * qubits):
        gates += [word(), ("CZ", draw.sample(range(qubits), 2))]
    return gates, [word() for _ in range(10)]


def first_weights(count):
    return np.random.default_rng(0).uniform(-1, 1, count)


def gradient_step(ours, circuit, qubits, weights, dtype):
    import pennylane as qml

    import qtorch

    precision = np.complex64 if dtype == torch.float32 else np.complex128
    device = qml.device("lightning.qubit", wires=qubits, c_dtype=precision)
    qnode = (qtorch.QNode if ours else qml.QNode)(circuit, device, diff_method="adjoint")
    weights = torch.tensor(weights, dtype=dtype, requires_grad=True)
    return lambda: torch.autograd.grad(qnode(weights), weights)[0]


def on_pennylane(ours, make, qubits, dtype):
    import pennylane as qml

    gates, terms = make(qubits)
    named = {"X": qml.RX, "Y": qml.RY, "Z": qml.RZ, "XX": qml.IsingXX, "ZZ": qml.IsingZZ}
    words = [qml.pauli.PauliWord(dict(zip(wires, word, strict=True))) for word, wires in terms]
    observable = qml.Hamiltonian([1.0] * len(words), [word.operation() for word in words])

    def circuit(weights):
        angles = iter(weights)
        for name, wires in gates:
            if name in FIXED_GATES:
                getattr(qml, name)(wires)
            elif name in named:
                named[name](next(angles), wires)
            else:
                qml.PauliRot(next(angles), name, wires)
        return qml.expval(observable)

    weights = first_weights(sum(name not in FIXED_GATES for name, _ in gates))
    return gradient_step(ours, circuit, qubits, weights, dtype)


def on_qulacs(make, qubits):
    import qulacs

    gates, terms = make(qubits)
    circuit, observable = qulacs.ParametricQuantumCircuit(qubits), qulacs.Observable(qubits)
    for word, wires in terms:
        letters = (f"{letter} {wire}" for letter, wire in zip(word, wires, strict=True))
        observable.add_operator(1.0, " ".join(letters))
    # Its rotations turn the other way.
    angles = iter(-first_weights(sum(name not in FIXED_GATES for name, _ in gates)))
    for name, wires in gates:
        if name in FIXED_GATES:
            getattr(circuit, f"add_{name}_gate")(*wires)
        elif len(name) == 1:
            getattr(circuit, f"add_parametric_R{name}_gate")(*wires, next(angles))
        else:
            letters = [" XYZ".index(letter) for letter in name]
            circuit.add_parametric_multi_Pauli_rotation_gate(wires, letters, next(angles))
    return lambda: -np.array(circuit.backprop(observable))


#: The atoms, their places in bohr, and the electrons.
MOLECULES = {
    "LiH": (["Li", "H"], [[0, 0, 0], [0, 0, 3.0]], 4),
    "water": (["O", "H", "H"], [[0, 0, 0], [1.43, 1.11, 0], [-1.43, 1.11, 0]], 10),
}


def molecule(ours, name, ansatz):
    import pennylane as qml

    atoms, places, electrons = MOLECULES[name]
    hamiltonian, qubits = qml.qchem.molecular_hamiltonian(atoms, np.array(places, float))
    singles, doubles = qml.qchem.excitations(electrons, qubits)
    single_wires, double_wires = qml.qchem.excitations_to_wires(singles, doubles)
    start = qml.qchem.hf_state(electrons, qubits)

    def energy(weights):
        if ansatz == "UCCSD":
            qml.UCCSD(weights, range(qubits), single_wires, double_wires, start)
        else:
            qml.AllSinglesDoubles(weights, range(qubits), start, singles, doubles)
        return qml.expval(hamiltonian)

    weights = 0.1 * first_weights(len(singles) + len(doubles))
    return gradient_step(ours, energy, qubits, weights, torch.float64)


def cases() -> Iterable[Case]:
    pair = {"qtorch": True, "lightning.qubit": False}
    sizes = {rings: (16, 20, 24), brickwork: (16, 20), qaoa: (18,), random_words: (18,)}
    for dtype, tolerance in [(torch.float32, 5e-3), (torch.float64, 1e-9)]:
        for make, widths in sizes.items():
            for qubits in widths:
                given = make, qubits, dtype
                contenders = {k: partial(on_pennylane, ours, *given) for k, ours in pair.items()}
                if dtype == torch.float64 and qubits <= 20:  # It has no other precision.
                    contenders["qulacs"] = partial(on_qulacs, make, qubits)
                table = f"One row in {str(dtype).removeprefix('torch.')}: qubits"
                row = f"{make.__name__.replace('_', ' ')}, {qubits}"
                yield Case(table, row, contenders, tolerance)
    for name in MOLECULES:
        for ansatz in ("AllSinglesDoubles", "UCCSD"):
            contenders = {k: partial(molecule, ours, name, ansatz) for k, ours in pair.items()}
            yield Case("Molecules in float64", f"{name}, {ansatz}", contenders, 1e-9)
