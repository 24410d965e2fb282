import runpy

import pytest

WORKLOADS = [
    *("tutorial", "strongly_entangling", "dressed", "quanvolution", "qlstm_arctan", "amplitude"),
    *("reuploading_dqn", "qcnn", "patch_gan", "u3_cu3", "pauli_words", "pinn_circuit19"),
    "dense_controlled",
]


@pytest.fixture(params=WORKLOADS)
def workload(request, shared):
    """A public circuit's function, weights' shapes, wires and width of inputs."""
    return runpy.run_path(shared / "circuits" / "workloads.py")[request.param]()
