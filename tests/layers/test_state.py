"""`layer.state` against `qml.state()`, global phase included."""

import copy
import pickle
import warnings

import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import qtorch
from qtorch.backends import FallbackWarning, IonQEmulator, Simulator
from tests.analysis.states.reference import (
    expected_states,
    hardware_efficient,
    layer_of,
    rows,
    workloads,
)
from tests.layers.torch_layer.pairs import with_gradients
from tests.tracing.test_gates import GATES, LABELS, TEMPLATES, WRAPPERS


def assert_states(layer, x, expected=None, calls=2):
    """Values and gradients: on the kernel, and then as a second derivative takes them."""
    tensors = [each for each in (x, *layer.parameters()) if each.requires_grad]
    expected = expected_states(layer, x) if expected is None else expected
    expected = with_gradients(torch.view_as_real(expected), tensors)
    for call in range(calls):
        found = with_gradients(torch.view_as_real(layer.state(x)), tensors, call == 1)
        assert_close(found, expected, atol=1e-9, rtol=0)


@pytest.fixture
def on_engine():
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_gate_keeps_its_phase(wrapper, on_engine):
    def circuit(inputs, angles):
        qml.AngleEmbedding(inputs, LABELS, rotation="Y")
        for gate in GATES.values():
            WRAPPERS[wrapper](gate, angles, LABELS)
        return qml.expval(qml.Z("a"))

    assert_states(layer_of(circuit, {"angles": 3}, LABELS), rows(1, 5), calls=1)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from(list(GATES)), st.permutations(LABELS)), max_size=6),
    st.sampled_from([None, [*LABELS[::-1], "idle"]]),
)
def test_random_circuits(gates, wires):
    def circuit(inputs, angles):
        qml.RX(inputs[..., 0], "b")
        for k, (name, order) in enumerate(gates):
            GATES[name]([angles[k], inputs[..., 1] * angles[0], angles[k - 1]], order)
        return qml.expval(qml.Z("b"))

    layer = layer_of(circuit, {"angles": 6}, wires)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        assert_states(layer, rows(2, 2))


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(name, on_engine):
    template, shape = TEMPLATES[name]

    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3))
        template(inputs, weights)
        return qml.probs()

    assert_states(layer_of(circuit, {"weights": shape}), rows(1, 3), calls=1)


def test_public_workloads(shared, on_engine):
    for _, layer, width in workloads(shared):
        assert_states(layer, rows(2, width), calls=1)


def test_embeddings_of_amplitudes_and_of_bits(on_engine):
    def amplitudes(inputs, angles):
        qml.AmplitudeEmbedding(inputs, [2, 0], normalize=True)
        qml.U3(*angles, 1)
        qml.Hadamard(0)
        return qml.probs()

    def bits(inputs, angles):
        qml.BasisEmbedding(inputs, [1, 2])
        qml.U3(*angles, 1)
        return qml.probs()

    assert_states(layer_of(amplitudes, {"angles": 3}, 3), rows(3, 4))
    x = torch.tensor([[0, 1], [1, 1], [0, 0]])
    layer = layer_of(bits, {"angles": 3}, 3)
    assert_states(layer, x, expected_states(layer, x))


def test_a_circuit_that_branches_on_its_values(on_engine):
    def circuit(inputs, weight):
        qml.PhaseShift(inputs[0], 0)
        (qml.Hadamard if inputs[1] > 0.5 else qml.SX)(0)
        qml.CRY(weight, [0, 1])
        return qml.probs()

    assert_states(layer_of(circuit, {"weight": ()}, 2), rows(5, 2))


@pytest.mark.parametrize("by_row", [False, True])
def test_what_the_engine_cannot_take_runs_through_pennylane(by_row):
    def circuit(inputs, weights):
        qml.RY(inputs[0] if by_row else inputs[..., 0], 1)
        qml.QubitUnitary(qml.SpecialUnitary.compute_matrix(weights, 1), 1)
        return qml.expval(qml.Z(1))

    with pytest.warns(FallbackWarning, match="The state of circuit"):
        assert_states(layer_of(circuit, {"weights": 3}, 2), rows(3, 2), calls=1)


def test_second_derivatives_and_transforms():
    layer, x = hardware_efficient(2, 1), rows(2, 2)
    assert torch.autograd.gradgradcheck(layer.state, x, fast_mode=True)
    assert_close(torch.vmap(layer.state)(x), layer.state(x))
    assert_close(torch.compile(layer.state, backend="eager")(x), layer.state(x))


def test_shapes_and_dtypes():
    layer = hardware_efficient()
    for shape in [(), (0,), (3,), (2, 4)]:
        assert layer.state(rows(*shape, 3)).shape == (*shape, 8)
    x = torch.rand(40, 3)
    precise = layer.state(x.double())
    assert_close(layer.state(x), precise)  # The weights are in float64.
    assert_close(layer.float().state(x), precise.to(torch.complex64))
    assert layer.state(x.half()).dtype == torch.complex64
    with pytest.raises(TypeError, match="takes a tensor"):
        layer.state(x.numpy())


@pytest.mark.parametrize("reset", [False, True])
def test_a_measurement_in_the_middle_leaves_a_mixture(reset, on_engine):
    def circuit(inputs, weight):
        qml.RY(inputs[..., 0], 0)
        qml.cond(qml.measure(0, reset=reset), qml.RY)(weight, 1)
        return qml.expval(qml.Z(1))

    layer, x = layer_of(circuit, {"weight": ()}, 3), rows(4, 1)
    zero, turned = torch.eye(8, dtype=torch.float64)[0], torch.zeros(8, dtype=torch.float64)
    turned[0 if reset else 4] = (layer.weight / 2).cos()
    turned[2 if reset else 6] = (layer.weight / 2).sin()
    chance = (x[..., None] / 2).sin() ** 2
    mixture = (1 - chance) * zero.outer(zero) + chance * turned.outer(turned)
    assert_states(layer, x, mixture + 0j)


@pytest.mark.filterwarnings("ignore", category=FallbackWarning)
@pytest.mark.parametrize("damping", [False, True])
def test_default_mixed_gives_a_density_matrix(damping):
    def circuit(inputs, weight):
        qml.RY(inputs[..., 0], 2)
        qml.CRX(weight, [2, 0])
        if damping:
            qml.AmplitudeDamping(0.2, 2)
        qml.S(0)
        return qml.expval(qml.Z(0))

    layer, x = layer_of(circuit, {"weight": ()}, 3, "default.mixed"), rows(2, 1)
    assert_states(layer, x, expected_states(layer, x, "default.mixed"))


def test_nothing_is_spent_and_no_shots_are_drawn():
    layer, x = hardware_efficient(shots=10), rows(2, 3)
    expected = expected_states(layer, x)
    for backend in [None, Simulator(shots=5), IonQEmulator()]:
        layer.backend = backend
        assert_close(layer.state(x), expected)
    assert layer.backend.spent.tasks == 0


@pytest.mark.parametrize(
    "options",
    [{}, {"layout": "sequential", "trainable_scales": True}, {"encoding": "golomb"}, {"groups": 2}],
)
def test_fourier_layers(options, on_engine):
    layer, x = qtorch.FourierQNN(2, 2, depth=1, dtype=torch.float64, **options), rows(3, 2)

    @qml.qnode(qml.device("default.qubit", wires=layer.num_qubits))
    def circuit(inputs, weights):
        layer.quantum_circuit.apply(inputs, weights)
        return qml.state()

    inputs, weights = layer.before(x)
    expected = torch.stack(list(map(circuit, inputs.unbind(1), weights)), 1).squeeze(1)
    assert_states(layer, x, expected)
    assert layer.state(x[:0]).shape == (0, *expected.shape[1:])
    assert layer.float().state(x[0]).dtype == torch.complex64


def test_a_state_agrees_with_the_outputs_and_survives_copies():
    layer, x = qtorch.FourierQNN(1, repeats=3), torch.rand(5, 1)
    halves = layer.state(x).abs().square().unflatten(1, (2, -1)).sum(2)
    assert_close(halves[:, :1] - halves[:, 1:], layer(x))
    assert_close(pickle.loads(pickle.dumps(layer)).state(x), layer.state(x))
    own, x = hardware_efficient(), rows(2, 3)
    assert_close(own.state(x), copy.deepcopy(own).state(x))


def test_refusals():
    with pytest.raises(NotImplementedError, match="no one state"):
        qtorch.QSPKAN([2, 1]).state(torch.rand(3, 2))

    def circuit(inputs, weight):
        qml.RY(weight * inputs[..., 0], 0)
        return qml.expval(qml.Z(0))

    with pytest.raises(ValueError, match="needs 30 qubits"):
        layer_of(circuit, {"weight": ()}, 30).state(rows(1, 1))
