"""Gates, templates and measurements on the engine, against default.qubit."""

import importlib.util

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from tests.layers.torch_layer.pairs import assert_agree, pair, rows

LABELS = ["a", 3, "b", 0, "ancilla"]
X, Y, Z = qml.X, qml.Y, qml.Z


def unitary(wires, seed=0):
    return unitary_group.rvs(2**wires, random_state=seed)


def hermitian(wires, seed=0):
    matrix = unitary(wires, seed)
    return matrix + matrix.conj().T


def named(name, angles, width):
    return lambda t, w: getattr(qml, name)(*t[:angles], wires=w[:width])


GATES = {
    **{name: named(name, 0, 1) for name in ["X", "Y", "Z", "H", "S", "T", "SX", "Identity"]},
    **{
        name: named(name, 0, 2)
        for name in ["CNOT", "CY", "CZ", "CH", "SWAP", "ISWAP", "SISWAP", "ECR"]
    },
    **{name: named(name, 0, 3) for name in ["Toffoli", "CCZ", "CSWAP", "QFT", "QubitSum"]},
    **{name: named(name, 1, 1) for name in ["RX", "RY", "RZ", "PhaseShift", "U1", "GlobalPhase"]},
    **{
        name: named(name, 1, 2)
        for name in (
            *(
                "CRX",
                "CRY",
                "CRZ",
                "ControlledPhaseShift",
                "CPhaseShift01",
                "PSWAP",
                "FermionicSWAP",
            ),
            *(
                "IsingXX",
                "IsingYY",
                "IsingZZ",
                "IsingXY",
                "SingleExcitation",
                "SingleExcitationPlus",
            ),
        )
    },
    "U2": named("U2", 2, 1),
    "U3": named("U3", 3, 1),
    "Rot": named("Rot", 3, 1),
    "CRot": named("CRot", 3, 2),
    "MultiRZ": named("MultiRZ", 1, 3),
    "DoubleExcitation": named("DoubleExcitation", 1, 4),
    "PauliRot": lambda t, w: qml.PauliRot(t[0], "XIYZ", w[:4]),
    "MultiControlledX": lambda t, w: qml.MultiControlledX(w[:4], control_values=[1, 0, 1]),
    "unitary": lambda t, w: qml.QubitUnitary(unitary(1), w[:1]),
    "wider unitary": lambda t, w: qml.QubitUnitary(unitary(3), w[:3]),
    "permutation": lambda t, w: qml.QubitUnitary(np.eye(4)[[2, 0, 3, 1]], w[:2]),
    "diagonal": lambda t, w: qml.DiagonalQubitUnitary(np.exp(1j * np.arange(4) ** 2), w[:2]),
    "root": lambda t, w: qml.pow(qml.RX(7.0, w[0]), 0.5),
    "power": lambda t, w: qml.pow(qml.T(w[0]), 3),
    "evolution": lambda t, w: qml.evolve(X(w[0]) @ Y(w[1]), t[0]),
}


def readouts(w):
    return [
        qml.expval(Z(w[0])),
        qml.expval(X(w[1]) @ Y(w[2]) @ Z(w[3])),
        qml.expval(0.5 * X(w[0]) - 2 * Z(w[0]) @ Y(w[4]) + 0.3 * qml.I(w[1])),
        qml.expval(qml.Hermitian(hermitian(2), [w[2], w[0]])),
        qml.expval(qml.Hermitian(hermitian(1), w[1]) @ Z(w[3]) + 2 * qml.H(w[2])),
        qml.expval(qml.Projector([1, 0], [w[3], w[1]])),
        qml.expval(qml.Projector(unitary(1)[0], w[4])),
        qml.var(Y(w[1])),
        qml.var(X(w[0]) @ Z(w[1]) + 0.7 * Z(w[0])),
        qml.var(3 * qml.Hermitian(hermitian(2, 1), [w[4], w[3]])),
        qml.var(qml.Projector([1], w[2])),
        qml.probs([w[4], w[0], w[2]]),
        qml.probs(op=X(w[1]) @ Y(w[0])),
    ]


def readout(index, w):
    with qml.QueuingManager.stop_recording():
        chosen = readouts(w)[index]
    return qml.apply(chosen)


def entangle(inputs, weights):
    qml.AngleEmbedding(inputs, LABELS, rotation="Y")
    qml.StronglyEntanglingLayers(weights, LABELS)


WRAPPERS = {
    "plain": lambda gate, t, w: gate(t, w),
    "adjoint": lambda gate, t, w: qml.adjoint(gate)(t, w),
    "controlled": lambda gate, t, w: qml.ctrl(gate, w[4:], control_values=[0])(t, w),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", GATES)
def test_each_gate(name, wrapper):
    gate, wrap, matrices = GATES[name], WRAPPERS[wrapper], unitary(2)

    def circuit(inputs, weights, angles):
        entangle(inputs, weights[:1])
        wrap(gate, angles, LABELS)
        qml.QubitUnitary(matrices, [LABELS[4], LABELS[0]])
        qml.StronglyEntanglingLayers(weights[1:], LABELS)
        return qml.probs(LABELS)

    assert_agree(*pair(circuit, {"weights": (2, 5, 3), "angles": 3}), rows(2, 5), None, calls=2)


@pytest.mark.parametrize("index", range(13))
def test_each_measurement(index):
    with qml.QueuingManager.stop_recording():
        observed = readouts(LABELS)[index]
    kind, observable, wires = type(observed), observed.obs, observed.wires

    def circuit(inputs, weights):
        entangle(inputs, weights)
        return kind(wires=wires) if observable is None else kind(obs=observable)

    assert_agree(*pair(circuit, {"weights": (2, 5, 3)}), rows(3, 5))


SUMS = {
    "hamiltonian": lambda c: qml.Hamiltonian(c, [X("a"), Z(3) @ Y("b")]),
    "one term": lambda c: qml.Hamiltonian(c[:1], [X("a")]),
    "sum": lambda c: c[0] * X("a") + 2 * (c[1] * Z("a")),
    "product": lambda c: (c[0] * X("a")) @ (c[1] * Z(3)),
}


@pytest.mark.filterwarnings("ignore:__array_wrap__:DeprecationWarning")
@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("name", SUMS)
def test_an_observable_that_is_built_once_follows_its_coefficients(name, trainable):
    coefficients = torch.tensor([0.3, -0.5], dtype=torch.float64, requires_grad=trainable)
    observable = SUMS[name](coefficients)

    def circuit(inputs, weights):
        entangle(inputs, weights)
        return qml.expval(observable)

    ours, theirs = pair(circuit, {"weights": (1, 5, 3)})
    with torch.no_grad():
        for _ in range(2):
            assert_agree(ours, theirs, rows(2, 5))
            coefficients += 0.2


FIXED = ["unitary", "wider unitary"]
placed = st.tuples(
    st.sampled_from([GATES[name] for name in GATES if name not in FIXED]),
    st.sampled_from([WRAPPERS["plain"]] * 3 + list(WRAPPERS.values())),
    st.permutations(LABELS),
    st.lists(st.integers(0, 3), min_size=3, max_size=3),
)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    gates=st.lists(placed, min_size=1, max_size=14),
    measured=st.lists(
        st.tuples(st.integers(0, 12), st.permutations(LABELS)), min_size=1, max_size=4
    ),
    count=st.sampled_from([1, 3, 19]),
)
def test_random_circuits(gates, measured, count):
    def circuit(inputs, weights):
        qml.RY(inputs[0], "a")
        angles = [weights[0], 2 * weights[1] - 0.3, inputs[1], torch.sin(inputs[0] * weights[2])]
        for gate, wrap, wires, picks in gates:
            wrap(gate, [angles[pick] for pick in picks], wires)
        return [readout(index, wires) for index, wires in measured]

    torch.manual_seed(0)
    ours, theirs = pair(circuit, {"weights": 3}, wires=LABELS)
    assert_agree(ours, theirs, rows(count, 2), None, by_row=True, calls=2)


HAMILTONIAN = 0.3 * X(0) @ X(1) + 0.8 * Z(1) - 0.5 * Y(2) @ Z(0)
TEMPLATES = {
    "basic": (lambda x, t: qml.BasicEntanglerLayers(t, range(3), rotation=qml.RY), (2, 3)),
    "random": (lambda x, t: qml.RandomLayers(t, range(3), seed=5), (2, 6)),
    "two-design": (
        lambda x, t: qml.SimplifiedTwoDesign(t[:3], t[3:].reshape(1, 2, 2), range(3)),
        7,
    ),
    "iqp": (lambda x, t: qml.IQPEmbedding(x * t, range(3), n_repeats=2), 3),
    "qaoa": (lambda x, t: qml.QAOAEmbedding(x, t, range(3)), (2, 6)),
    "arbitrary": (lambda x, t: qml.ArbitraryUnitary(t, [0, 2]), 15),
    "state": (lambda x, t: qml.ArbitraryStatePreparation(t, [1, 2]), 6),
    "trotter": (lambda x, t: qml.TrotterProduct(HAMILTONIAN, t, n=2, order=2), ()),
    "approximate": (lambda x, t: qml.ApproxTimeEvolution(HAMILTONIAN, t, 2), ()),
    "evolution": (lambda x, t: qml.evolve(HAMILTONIAN, t), ()),
    "permute": (lambda x, t: qml.Permute([2, 0, 1], range(3)), ()),
    "grover": (lambda x, t: qml.GroverOperator(range(3)), ()),
    "product": (lambda x, t: qml.prod(qml.RX(t, 0), qml.CZ([0, 1]), qml.RY(t, 1)), ()),
    "select": (lambda x, t: qml.Select([qml.RX(t, 1), qml.RY(t, 2)], control=[0]), ()),
    "fixed special": (lambda x, t: qml.SpecialUnitary(np.arange(15.0), [0, 1]), ()),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(name):
    template, shape = TEMPLATES[name]

    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(3))
        template(inputs, weights)
        return [qml.expval(X(0) @ Y(1)), qml.probs()]

    assert_agree(*pair(circuit, {"weights": shape}), rows(4, 3))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    "gate",
    [
        named("DoubleExcitationPlus", 1, 4),
        named("DoubleExcitationMinus", 1, 4),
        named("FermionicSWAP", 1, 2),
        lambda t, w: qml.PCPhase(t[0], 3, w[:3]),
    ],
)
def test_gates_that_are_known_by_their_generators_are_traced(gate, wrapper):
    def circuit(inputs, weights, angle):
        entangle(inputs, weights[:1])
        WRAPPERS[wrapper](gate, [angle * inputs[..., 0]], LABELS)
        qml.StronglyEntanglingLayers(weights[1:], LABELS)
        return qml.probs(LABELS)

    assert_agree(*pair(circuit, {"weights": (2, 5, 3), "angle": ()}), rows(2, 5), by_row=True)


def test_a_multiplexed_rotation_equals_its_matrix():
    def circuit(multiplexed):
        def function(inputs, weights):
            qml.RY(inputs[..., 0], 0)
            if multiplexed:
                qml.SelectPauliRot(weights, [0], 1, rot_axis="Y")
            else:
                for value in (0, 1):
                    qml.ctrl(qml.RY(weights[value], 1), 0, control_values=value)
            return qml.expval(X(1))

        return function

    ours, theirs = pair(circuit(True), {"weights": 2})[0], pair(circuit(False), {"weights": 2})[1]
    theirs.load_state_dict(ours.state_dict())
    assert_agree(ours, theirs, rows(3, 1))


@pytest.mark.parametrize("reset", [False, True])
def test_mid_circuit_measurements(reset):
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, ["p", "q", "r"])
        qml.CNOT(["p", "q"])
        first, second = qml.measure("p", reset=reset), qml.measure("q")
        qml.cond(first, qml.RY, qml.RX)(weights[0], "r")
        qml.cond(first & ~second, qml.CRX)(weights[1] * inputs[..., 0], ["r", "p"])
        return [
            *(qml.expval(Z("r")), qml.var(X("p")), qml.probs(op=[first, second])),
            *(qml.expval(first - 2 * second), qml.var(first + second)),
        ]

    assert_agree(*pair(circuit, {"weights": 2}), rows(4, 3))


def amplitude_circuit(**options):
    def circuit(inputs, weights):
        qml.AmplitudeEmbedding(inputs, [2, 0], **options)
        qml.StronglyEntanglingLayers(weights, range(3))
        return [qml.expval(Z(0)), qml.probs([1, 2])]

    return pair(circuit, {"weights": (2, 3, 3)})


def unit_rows(*shape):
    return torch.nn.functional.normalize(rows(*shape), dim=-1).detach().requires_grad_()


@pytest.mark.parametrize(("options", "width"), [({"normalize": True}, 4), ({"pad_with": 0.3}, 3)])
def test_amplitudes_are_normalised_when_pennylane_would(options, width):
    ours, theirs = amplitude_circuit(**options)
    for make in (unit_rows, rows, unit_rows, rows):
        assert_agree(ours, theirs, make(5, width))


def test_amplitudes_are_checked_at_every_call():
    ours, theirs = amplitude_circuit()
    assert_agree(ours, theirs, unit_rows(5, 4))
    with pytest.raises(ValueError, match=r"norm 1\.0"):
        ours(rows(5, 4))


def test_amplitudes_are_checked_off_the_kernel_too():
    class Marked(torch.Tensor):
        """Like a tensor on a GPU, it takes the route through plain torch."""

        __module__ = "torch"  # PennyLane picks its array library by this.

    ours, theirs = amplitude_circuit()
    x = unit_rows(5, 4)
    for _ in range(2):
        torch.testing.assert_close(ours(x.as_subclass(Marked)), theirs(x))
    with pytest.raises(ValueError, match=r"norm 1\.0"):
        ours(2 * x.as_subclass(Marked))


def test_complex_and_trainable_states():
    def fixed(inputs, weights):
        qml.StatePrep(STATE, [1, 0])
        qml.CRY(inputs[..., 0] * weights[0], [0, 1])
        return qml.expval(X(0) @ Y(1))

    def trained(inputs, weights):
        qml.StatePrep(weights, [1, 0], normalize=True)
        qml.CRY(inputs[..., 0], [0, 1])
        return qml.expval(X(1))

    def phased(inputs, weights):
        qml.StatePrep(torch.exp(1j * inputs * weights) / 2, [1, 0])
        return qml.expval(Y(1))

    assert_agree(*pair(fixed, {"weights": 4}), rows(3, 4))
    assert_agree(*pair(trained, {"weights": 4}), rows(3, 4))
    assert_agree(*pair(phased, {"weights": 4}), rows(3, 4), "recorded")


STATE = unitary(2)[0]


def test_basis_embedding_takes_a_batch_and_checks_every_row():
    def circuit(inputs, weights):
        qml.BasisEmbedding(inputs, range(3))
        qml.BasicEntanglerLayers(weights, range(3))
        return [qml.expval(Z(wire)) for wire in range(3)]

    ours, theirs = pair(circuit, {"weights": (2, 3)})
    for _ in range(2):
        bits = torch.randint(2, (6, 3))
        assert_agree(ours, theirs, bits.double(), by_row=True)
    assert torch.equal(ours(bits), ours(bits.double()))
    bits[-1, 0] = 2
    for layer in (ours, pair(circuit, {"weights": (2, 3)})[0]):
        with pytest.raises(ValueError, match="0s and 1s"):
            layer(bits.double())


def test_public_workloads(shared):
    spec = importlib.util.spec_from_file_location("workloads", shared / "circuits/workloads.py")
    spec.loader.exec_module(workloads := importlib.util.module_from_spec(spec))
    for make in workloads.ALL:
        function, shapes, wires, width = make()
        assert_agree(*pair(function, shapes, wires=wires), rows(9, width))
