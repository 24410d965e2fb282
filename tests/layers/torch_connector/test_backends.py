"""The layer on its own primitive, through Qiskit, and on qtorch's backends."""

import warnings

import pennylane as qml
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import PauliEvolutionGate, real_amplitudes
from qiskit.primitives import (
    BackendEstimatorV2,
    BackendSamplerV2,
    StatevectorEstimator,
    StatevectorSampler,
)
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient, SPSAEstimatorGradient
from qiskit_machine_learning.neural_networks import EstimatorQNN
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler
from torch import nn

import qtorch
from qtorch.backends import DeviceLimitError, Emulator, FallbackWarning, Simulator
from qtorch.billing import context
from qtorch.tracing.qiskit.primitives import paid_primitive
from tests.layers.torch_connector.networks import (
    assert_close,
    estimator,
    network,
    observables,
    pair,
    sampler,
    small_circuit,
    step,
)

pytestmark = pytest.mark.filterwarnings("error::qtorch.backends.FallbackWarning")


class Remote(QMLEstimator):
    """Stands for a primitive that charges, and counts its jobs."""

    jobs = 0

    def run(self, pubs, *, precision=None):
        Remote.jobs += 1
        return super().run(pubs, precision=precision)


@pytest.fixture(autouse=True)
def _no_jobs():
    Remote.jobs = 0


def test_a_seeded_estimator_gives_qiskits_own_noise():
    qnn = estimator(estimator=StatevectorEstimator(seed=3), observables=observables(2))
    ours, theirs = pair(qnn)
    for x in (torch.rand(2, 3, 2), torch.rand(2)):
        assert_close(ours(x), theirs(x))


@pytest.mark.parametrize(
    ("make", "deviation"),
    [
        (StatevectorEstimator, lambda mean: 0.1),
        (lambda: QMLEstimator(default_precision=0.5), lambda mean: 0.1),
        (lambda: BackendEstimatorV2(backend=BasicSimulator()), lambda m: (1 - m * m) ** 0.5 / 10),
    ],
)
def test_an_estimators_precision_is_kept(make, deviation):
    qnn = estimator(default_precision=0.1)
    ours, theirs = pair(qnn)
    x = torch.rand(2)
    exact = theirs(x).item()
    assert ours(x).item() == pytest.approx(exact, abs=1e-5)
    qnn.estimator = make()
    draws = ours(x.expand(4000, 2)).detach()
    assert draws.mean() == pytest.approx(exact, abs=0.01)
    assert draws.std() == pytest.approx(deviation(exact), rel=0.05)


@pytest.mark.parametrize(
    ("make", "shots"),
    [
        (StatevectorSampler, 1024),
        (lambda: QMLSampler(shots=50), 50),
        (lambda: BackendSamplerV2(backend=BasicSimulator(), options={"default_shots": 30}), 30),
    ],
)
def test_a_samplers_shots_are_kept(make, shots):
    qnn = sampler()
    ours, theirs = pair(qnn)
    x = torch.rand(2).expand(4000, 2)
    exact = theirs(x[0]).detach()
    ours(x)
    qnn.sampler = make()
    counts = shots * ours(x).detach()
    assert_close(counts, counts.round())
    assert_close(counts.mean(0) / shots, exact, 0.01)
    assert_close(counts.var(0) / shots, exact * (1 - exact), 0.02)


def test_a_seeded_sampler_repeats_its_shots_as_in_qiskit():
    x = torch.rand(3, 2)
    for layer in pair(sampler(sampler=StatevectorSampler(default_shots=20, seed=1))):
        assert torch.equal(layer(x), layer(x))


def changed(change):
    circuit = small_circuit()
    change(circuit)
    return circuit


def with_own_register(circuit):
    circuit.add_register(ClassicalRegister(2, "c"))
    circuit.measure([0, 1], [0, 1])


class Doubled(EstimatorQNN):
    def _forward(self, input_data, weights):
        return 2 * super()._forward(input_data, weights)


EVOLUTION = PauliEvolutionGate(SparsePauliOp(["XI", "ZZ"]), Parameter("t"))
UNREADABLE = {
    "already used": lambda: estimator(changed(lambda each: each.reset([0, 1]))),
    "do not commute": lambda: estimator(changed(lambda each: each.append(EVOLUTION, [0, 1]))),
    "overrides EstimatorQNN._forward": lambda: network(Doubled),
}
NOT_REPLACED = {
    "Remote, is not known to be a local": lambda: estimator(estimator=Remote()),
    "Remote, is not": lambda: estimator(gradient=ParamShiftEstimatorGradient(Remote())),
    "SPSAEstimatorGradient": lambda: estimator(gradient=SPSAEstimatorGradient(QMLEstimator(), 0.1)),
    "no classical register named 'meas'": lambda: sampler(changed(with_own_register)),
}


@pytest.mark.parametrize("reason", UNREADABLE | NOT_REPLACED)
def test_falls_back_and_says_so_once(reason):
    ours, theirs = pair((UNREADABLE | NOT_REPLACED)[reason]())
    x = torch.rand(2, 2)
    assert reason in ours.fallback_reason
    assert reason in repr(ours)
    with pytest.warns(FallbackWarning, match=reason):
        assert_close(ours(x), theirs(x))
    assert_close(ours(x), theirs(x))


def test_gradients_through_qiskit():
    ours, theirs = pair(estimator(estimator=Remote()))
    x = torch.rand(1, 2)
    with pytest.warns(FallbackWarning):
        assert_close(step(ours, x), step(theirs, x))


def test_a_noisy_primitive_stays_with_qiskit_and_is_free():
    with warnings.catch_warnings(action="ignore"):
        qnn = sampler(sampler=BackendSamplerV2(backend=GenericBackendV2(2, seed=0)))
    assert "is noisy" in qtorch.TorchConnector(qnn).fallback_reason
    assert paid_primitive(qnn) is None


@pytest.mark.parametrize("reason", UNREADABLE)
@pytest.mark.parametrize("backend", ["simulator", "default.qubit", Emulator("Garnet")], ids=str)
def test_other_backends_refuse_what_cannot_be_read(reason, backend):
    layer = qtorch.TorchConnector(UNREADABLE[reason](), backend=backend)
    with pytest.raises(DeviceLimitError, match=reason):
        layer(torch.rand(1, 2))


def test_a_gate_after_a_measurement_is_refused():
    circuit = changed(QuantumCircuit.measure_all)
    circuit.x(0)
    with pytest.raises(DeviceLimitError, match="after measuring"):
        qtorch.TorchConnector(sampler(circuit), backend="simulator")(torch.rand(2))


def test_a_backend_replaces_a_remote_primitive_until_it_is_taken_away():
    layer, x = qtorch.TorchConnector(estimator(estimator=Remote())), torch.rand(2, 2)
    with qtorch.use_backend(layer, Simulator()):
        simulated = layer(x)
        assert (Remote.jobs, layer.fallback_reason) == (0, None)
    with pytest.warns(FallbackWarning):
        assert_close(layer(x), simulated)
    assert Remote.jobs == 1


def test_a_remote_primitive_is_never_run_for_a_price_or_a_sanity_check():
    layer, x = qtorch.TorchConnector(estimator(estimator=Remote())), torch.rand(2, 2)
    assert paid_primitive(layer.neural_network) == "Remote"
    assert qtorch.estimate_cost(layer, x, Emulator("Garnet"), backward=True).dollars > 0

    class Outside(nn.Module):
        def __init__(self):
            super().__init__()
            self.held, self.hidden = qtorch.FourierQNN(1), [layer]

        def forward(self, x):
            return self.held(self.hidden[0](x))

    with pytest.raises(ValueError, match="does not know the prices of Remote"):
        qtorch.estimate_cost(Outside(), x, Emulator("Garnet"))
    with context.overridden(in_sanity_check=True):
        assert layer(x).shape == (2, 1)
    assert Remote.jobs == 0


NETWORKS = {
    "estimator": lambda: estimator(observables=["ZZ", {"XI": 0.5, "IY": 0.5, "II": 0.2}]),
    "sampler": lambda: sampler(interpret=lambda k: min(k, 2), output_shape=4),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_pennylane_device(name):
    layer, x = qtorch.TorchConnector(NETWORKS[name]()), torch.rand(2, 2)
    expected = step(layer, x)
    qtorch.set_backend(layer, "default.qubit")
    assert_close(step(layer, x), expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_emulator_and_its_price(name):
    layer, x = qtorch.TorchConnector(NETWORKS[name]()), torch.rand(2, 2)
    exact, emulator = layer(x), Emulator("Garnet", shots=2000)
    with qtorch.use_backend(layer, Simulator(noise_model="Garnet")):
        noisy = step(layer, x)
    assert 1e-3 < (noisy[0] - exact).abs().max() < 0.2
    price = qtorch.estimate_cost(layer, x.clone().requires_grad_(), emulator, backward=True)
    qtorch.set_backend(layer, emulator)
    assert_close(step(layer, x), noisy, 0.1)
    assert emulator.spent == price


def test_amplitudes_on_an_emulator():
    layer = qtorch.TorchConnector(
        sampler(raw_feature_vector(4).compose(real_amplitudes(2, reps=1)))
    )
    x = torch.rand(2, 4)
    exact = layer(x)
    qtorch.set_backend(layer, Emulator("Forte-1", shots=2000))
    assert_close(layer(x), exact, 0.06)


def test_noise_model_names_gates_and_qubits():
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("x"), 1)
    circuit.cx(1, 0)
    flips = qml.noise.op_eq(qml.CNOT), lambda op, **_: qml.BitFlip(0.1, op.wires[1])
    tilts = qml.noise.op_eq(qml.RY), lambda op, **_: qml.RX(op.data[0] / 2, op.wires)
    backend = Simulator(noise_model=qml.NoiseModel(dict([flips, tilts])))
    layer = qtorch.TorchConnector(estimator(circuit, observables=["IZ", "ZI"]), backend=backend)
    x = torch.rand(3, 1)
    assert_close(layer(x), x.cos() * (x / 2).cos() * torch.tensor([0.8, 1]))


def test_a_changed_noise_strength_is_seen_and_a_trainable_one_is_refused():
    circuit, strength = QuantumCircuit(1), 0.1
    circuit.ry(Parameter("x"), 0)
    rules = {qml.noise.op_eq(qml.RY): lambda op, **_: qml.BitFlip(strength, op.wires)}
    backend = Simulator(noise_model=qml.NoiseModel(rules))
    layer, x = qtorch.TorchConnector(estimator(circuit), backend=backend), torch.rand(3, 1)
    for strength in (0.1, 0.3, torch.tensor(0.2)):
        assert_close(layer(x), (1 - 2 * strength) * x.cos())
    strength.requires_grad_()
    with pytest.raises(DeviceLimitError, match="trainable strength"):
        layer(x)


def test_a_simulators_shots_replace_those_of_the_primitive():
    layer = qtorch.TorchConnector(sampler(sampler=StatevectorSampler()), backend=Simulator(shots=1))
    assert set(layer(torch.rand(9, 2)).flatten().tolist()) == {0, 1}
