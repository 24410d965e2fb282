"""Training steps whose gradients are measured with shots, beside PennyLane's parameter shift.

`python -m benchmarks.shots` prints three experiments: the scatter of values and gradients, a global
cost that ten shots cannot train, and what mitigation leaves of a device's error.
"""

from collections.abc import Iterable
from functools import partial

import torch

from benchmarks.circuits import step, strongly_entangling
from benchmarks.harness import Case


def layer_with_shots(ours, function, shapes, wires, shots, seed=0):
    import pennylane as qml

    import qtorch

    torch.manual_seed(seed)
    qnode = qml.QNode(function, qml.device("default.qubit", wires=wires, seed=seed), shots=shots)
    return (qtorch.TorchLayer if ours else qml.qnn.TorchLayer)(qnode, shapes)


def entangling_step(ours, wires, rows, shots):
    function, shapes, *_ = strongly_entangling(wires, 2)
    return step(layer_with_shots(ours, function, shapes, wires, shots), torch.rand(rows, wires))


def extrapolated(qnode):
    import pennylane as qml

    noise = qml.noise
    return noise.mitigate_with_zne(
        qnode, [1, 3, 5], noise.fold_global, noise.richardson_extrapolate
    )


def extrapolation_step(ours, rows):
    import pennylane as qml

    import qtorch

    function, shapes, *_ = strongly_entangling(4, 2)
    depolarising = qml.noise.partial_wires(qml.DepolarizingChannel, 0.005)
    model = qml.NoiseModel({qml.noise.op_eq(qml.CNOT): depolarising})
    torch.manual_seed(0)
    qnode = extrapolated(qml.QNode(function, qml.device("default.mixed", wires=4)))
    if ours:
        layer = qtorch.TorchLayer(
            qnode, shapes, backend=qtorch.backends.Simulator(noise_model=model)
        )
    else:
        layer = qml.qnn.TorchLayer(qml.add_noise(qnode, model), shapes)
    return step(layer, torch.rand(rows, 4))


def cases() -> Iterable[Case]:
    pair = {"qtorch": True, "PennyLane": False}
    for sizes in [(4, 1, 100), (4, 16, 100), (4, 256, 1000), (8, 32, 1000), (12, 1, 10)]:
        contenders = {name: partial(entangling_step, ours, *sizes) for name, ours in pair.items()}
        yield Case("Qubits, rows and shots", ", ".join(f"{each:,}" for each in sizes), contenders)
    contenders = {name: partial(extrapolation_step, ours, 32) for name, ours in pair.items()}
    yield Case("Extrapolation from three circuits", "4 qubits, 32 rows", contenders, 1e-3)


def mixed_gates(inputs, weights):
    import pennylane as qml

    qml.AngleEmbedding(inputs, range(3))
    qml.Rot(*weights[:3], 0)
    qml.CRX(weights[3], [0, 1])
    qml.IsingZZ(weights[4], [1, 2])
    qml.SingleExcitation(weights[5], [0, 2])
    qml.ControlledPhaseShift(weights[6], [1, 0])
    qml.RY(weights[7], 1)
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Y(2))]


def scatter(repeats=400):
    """For two values and each gradient, our standard deviation over PennyLane's."""
    x, deviations = torch.tensor([0.4, 1.1, 2.0]), []
    for ours in (True, False):
        layer, draws = layer_with_shots(ours, mixed_gates, {"weights": 8}, 3, 100), []
        for _ in range(repeats):
            y = layer(x)
            draws.append(torch.cat([y.detach(), *torch.autograd.grad(y.sum(), layer.weights)]))
        deviations.append(torch.stack(draws).std(0))
    ratios = (deviations[0] / deviations[1]).numpy().round(2)
    print(f"Scatter over PennyLane's, each ± {repeats**-0.5:.2f}: {ratios}")


def global_cost(seeds=5, steps=100):
    """The exact chance of all zeros on 12 qubits, after training it with ten shots."""
    import pennylane as qml

    import qtorch

    def circuit(inputs, weights):
        for wire, (first, second) in enumerate(weights):
            qml.RX(first, wire)
            qml.RY(second, wire)
        return qml.expval(qml.Projector([0] * 12, range(12)))

    for name in ("PennyLane", "parameter-shift", "simulated"):
        reached = []
        for seed in range(seeds):
            layer = layer_with_shots(
                name != "PennyLane", circuit, {"weights": (12, 2)}, 12, 10, seed
            )
            if name == "simulated":
                layer.backend = qtorch.backends.Simulator(10, "simulated")
            optimiser = torch.optim.Adam(layer.parameters(), 0.1, maximize=True)
            for _ in range(steps):
                optimiser.zero_grad()
                layer(torch.zeros(1)).backward()
                optimiser.step()
            reached.append(((1 + layer.weights.cos().prod(1)) / 2).prod().item())
        print(f"Global cost, {name}:", *(f"{each:.3f}" for each in reached))


@torch.no_grad()
def mitigation(seeds=5):
    """The RMS error of two strongly entangling layers on 100 rows, over several sets of weights."""
    import pennylane as qml

    import qtorch

    for device, wires in [("Garnet", 2), ("Garnet", 4), ("Forte-1", 4), ("Cepheus", 4)]:
        function, shapes, *_ = strongly_entangling(wires, 2)
        plain, errors = qml.QNode(function, qml.device("default.qubit")), []
        for qnode, corrects in [(plain, False), (plain, True), (extrapolated(plain), True)]:
            backend = qtorch.backends.Simulator(noise_model=device, correct_readout=corrects)
            torch.manual_seed(0)
            squares = 0
            for _ in range(seeds):
                layer, x = qtorch.TorchLayer(qnode, shapes, backend=backend), torch.rand(100, wires)
                exact = qtorch.TorchLayer(plain, shapes, {"weights": layer.weights})(x)
                squares += (layer(x) - exact).square().mean().item() / seeds
            errors.append(f"{squares**0.5:.4f}")
        print(f"{device}, {wires} qubits: raw, corrected, and extrapolated too:", *errors)


if __name__ == "__main__":
    mitigation()
    scatter()
    global_cost()
