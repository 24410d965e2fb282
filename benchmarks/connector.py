"""Qiskit's networks as `qtorch.TorchConnector` and as Qiskit's, forward and backward."""

from collections.abc import Iterable
from functools import partial

import torch

from benchmarks.circuits import step
from benchmarks.harness import Case


def arguments(feature_map, ansatz):
    return {
        "circuit": feature_map.compose(ansatz),
        "input_params": feature_map.parameters,
        "weight_params": ansatz.parameters,
    }


def parity_of_all(qubits):
    from qiskit.circuit.library import real_amplitudes, zz_feature_map
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    return EstimatorQNN(**arguments(zz_feature_map(qubits), real_amplitudes(qubits)))


def every_z(qubits):
    from qiskit.circuit.library import efficient_su2, z_feature_map
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    words = [SparsePauliOp.from_sparse_list([("Z", [k], 1)], qubits) for k in range(qubits)]
    parts = z_feature_map(qubits, reps=1), efficient_su2(qubits, reps=1)
    return EstimatorQNN(**arguments(*parts), observables=words, input_gradients=True)


def sampled_parity(qubits):
    from qiskit.circuit.library import real_amplitudes, zz_feature_map
    from qiskit_machine_learning.neural_networks import SamplerQNN

    parts = zz_feature_map(qubits), real_amplitudes(qubits)
    return SamplerQNN(**arguments(*parts), interpret=lambda k: k.bit_count() % 2, output_shape=2)


def layer_step(ours, make, qubits, rows):
    from qiskit_machine_learning.connectors import TorchConnector

    import qtorch

    network = make(qubits)
    torch.manual_seed(0)
    layer = (qtorch.TorchConnector if ours else TorchConnector)(network)
    return step(layer, torch.rand(rows, qubits, requires_grad=network.input_gradients))


def cases() -> Iterable[Case]:
    networks = {
        "EstimatorQNN, ZZ features": parity_of_all,
        "EstimatorQNN, each Z, input gradients": every_z,
        "SamplerQNN, parity": sampled_parity,
    }
    for name, make in networks.items():
        for qubits, rows in [(2, 8), (4, 32), (8, 2)]:
            pair = {"qtorch": True, "TorchConnector": False}
            contenders = {
                library: partial(layer_step, ours, make, qubits, rows)
                for library, ours in pair.items()
            }
            yield Case(
                "Qiskit networks: qubits, rows", f"{name}, {qubits}, {rows}", contenders, 2e-5
            )
