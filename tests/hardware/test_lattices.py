"""Seats, routes and native gates on devices that are not fully connected."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch import FourierQNN, use_backend
from qtorch.backends import DeviceLimitError, Emulator
from qtorch.hardware import sampling
from qtorch.hardware.compiler.native import native_gates
from qtorch.hardware.compiler.placement import place_copies
from qtorch.hardware.device_spec import Calibration
from qtorch.hardware.presets import PRESETS
from qtorch.ir.gates import Gate
from tests.hardware.braket import qasm

GARNET, CEPHEUS = PRESETS["Garnet"], PRESETS["Cepheus-1-108Q"]
LINE = [(3, 5), (5, 4), (4, 9)]
PAULIS = [qasm.matrix(name, ()) for name in "ixyz"]


@st.composite
def circuits(draw):
    """Gates, their number of wires, and angles, some of which are the awkward 0 and pi."""
    width = draw(st.integers(1, 6))
    names = ["rx", "ry", "rz"] + ["cnot", "cnot", "zz"] * (width > 1)
    gates = []
    for slot, name in enumerate(draw(st.lists(st.sampled_from(names), min_size=4, max_size=30))):
        wires = draw(st.permutations(range(width)))[: 1 + (name[0] != "r")]
        gates.append(Gate(name, tuple(wires), None if name == "cnot" else slot))
    angle = st.sampled_from([0, math.pi, 1.0, 2.0]) | st.floats(-7, 7)
    return tuple(gates), width, [draw(angle) for _ in gates]


def ring(width):
    turns = [Gate("ry", (wire,), wire) for wire in range(width)]
    return (*turns, *(Gate("cnot", (w, (w + 1) % width), None) for w in range(width)))


def calibrated(spec, seed, dead=0.08):
    """The device on a day when its fidelities are spread, and a share of its couplers is broken."""
    random = np.random.default_rng(seed)
    gates = {(q,): random.uniform(0.99, 1) for q in spec.labels} | {
        pair: 0.5 if random.random() < dead else random.uniform(0.97, 1) for pair in spec.couplers
    }
    readouts = {q: random.uniform(0.9, 1) for q in spec.labels}
    return replace(spec, calibration=Calibration(gates, readouts))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(circuits(), st.sampled_from([GARNET, CEPHEUS]), st.integers(0, 3))
def test_native_gates_on_coupled_qubits_give_the_circuits_own_chances(circuit, device, day):
    gates, width, angles = circuit
    spec = calibrated(replace(GARNET, native_gates=device.native_gates), day, dead=0.2)
    logical = [(name, () if slot is None else (angles[slot],), on) for name, on, slot in gates]
    expected = qasm.probabilities(logical, tuple(range(width)))
    seats = place_copies(gates, width, spec, True)
    assert len({qubit for seat in seats for qubit in seat.qubits}) == width * len(seats)
    for seat in seats:
        native = list(native_gates(seat.route.gates, angles, seat.qubits, spec))
        assert len(native) == seat.length
        assert {gate.name for gate in native} <= spec.native_gates
        assert {qubit for gate in native for qubit in gate.wires} == set(seat.qubits)
        assert {abs(gate.angle[0]) for gate in native if gate.name == "rx"} <= {math.pi / 2}
        for pair in (tuple(sorted(gate.wires)) for gate in native if gate.name == "cz"):
            assert spec.calibration.gates[pair] > 0.5
        measured = tuple(seat.qubits[site] for site in seat.route.ends)
        found = qasm.probabilities([(name, by, on) for name, on, by in native], measured)
        np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize(("width", "swaps"), [(2, 0), (3, 1), (4, 0), (6, 0)])
def test_a_ring_needs_a_swap_only_if_the_lattice_has_no_such_cycle(width, swaps):
    assert place_copies(ring(width), width, GARNET, True)[0].route.swaps == swaps


def test_a_lone_circuit_gets_the_best_pair_and_a_full_program_spares_the_worst_qubits():
    calibration = Calibration({(14, 15): 0.9999, (9,): 0.95}, {12: 0.9, 20: 0.5})
    spec = replace(GARNET, calibration=calibration)
    [alone] = place_copies(ring(2), 2, spec, False)
    assert set(alone.qubits) == {14, 15}
    used = {qubit for seat in place_copies(ring(2), 2, spec, True) for qubit in seat.qubits}
    assert len(used) == 16
    assert used.isdisjoint({9, 12, 20})


@pytest.mark.parametrize("width", [2, 4, 8])
def test_the_number_of_seats_outlasts_a_calibration(width):
    days = [CEPHEUS, *(calibrated(CEPHEUS, day) for day in range(3))]
    assert {len(place_copies(ring(width), width, spec, True)) for spec in days} == {85 // width}


def test_swaps_count_against_the_gate_limit():
    line = replace(GARNET, qubits=4, couplers=LINE)
    [straight] = place_copies(ring(4)[:-1], 4, line, True)
    [closed] = place_copies(ring(4), 4, line, True)
    assert (straight.route.swaps, closed.route.swaps) == (0, 2)
    with pytest.raises(DeviceLimitError, match=f"{closed.length} native gates .* with 2 swaps"):
        place_copies(ring(4), 4, replace(line, max_gates=straight.length + 3), True)
    [seat, *_] = place_copies(ring(4), 4, GARNET, True)
    assert len(place_copies(ring(4), 4, replace(GARNET, max_gates=2 * seat.length + 1), True)) == 2


def test_what_a_lattice_cannot_run_is_refused_by_name():
    split = replace(GARNET, couplers=LINE, calibration=Calibration({(4, 5): 0.5}, {}))
    with pytest.raises(DeviceLimitError, match=r"needs 3 connected qubits.* on Garnet has 2"):
        place_copies(ring(3), 3, split, True)
    with pytest.raises(DeviceLimitError, match="native gates iswap, rx"):
        place_copies(ring(2), 2, replace(GARNET, native_gates=frozenset({"rx", "iswap"})), True)


def noisy_z(gates, qubits, spec):
    """Z on these qubits, from a density matrix with Braket's noise after every pulse and CZ."""
    count = len(qubits)

    def widened(matrix, on):
        order = [*on, *(q for q in qubits if q not in on)]
        whole = np.kron(matrix, np.eye(2 ** (count - len(on)))).reshape((2,) * 2 * count)
        axes = [order.index(q) for q in qubits]
        return whole.transpose(*axes, *(count + axis for axis in axes)).reshape(2**count, -1)

    state = np.diag(np.eye(2**count, dtype=complex)[0])
    for name, on, angles in (gate for gate in gates if gate.wires[0] in qubits):
        gate = widened(qasm.matrix(name, angles), on)
        state = gate @ state @ gate.conj().T
        words = PAULIS if len(on) == 1 else [np.kron(*two) for two in product(PAULIS, repeat=2)]
        faults = [widened(word, on) for word in words[1:]]
        fidelity = 1 if name == "rz" else spec.calibration.gates[tuple(sorted(on))]
        chance = (1 - fidelity) * (1.5 if len(on) == 1 else 1.25)
        state = (1 - chance) * state + chance * np.mean([f @ state @ f for f in faults], 0)
    ideal = np.array([np.trace(widened(PAULIS[3], [q]) @ state).real for q in qubits])
    return ideal * [2 * spec.calibration.readouts[q] - 1 for q in qubits]


class Recording(Emulator):
    def measure(self, batches):
        [self.program] = batches[0].tasks()[0].programs
        return super().measure(batches)


@pytest.mark.parametrize("density_cost", [0, math.inf], ids=["density", "trajectories"])
@pytest.mark.parametrize("device", [GARNET, CEPHEUS], ids=["prx", "rx"])
@torch.no_grad()
def test_each_seat_has_the_noise_of_its_own_qubits_and_swaps(device, density_cost, monkeypatch):
    monkeypatch.setattr(sampling, "_DENSITY_COST", density_cost)
    spec = calibrated(replace(GARNET, native_gates=device.native_gates), seed=1)
    layer, x = FourierQNN(1, 3, encoding="golomb", depth=1), torch.linspace(0.1, 0.5, 5)[:, None]
    layer.weight.mul_(0.15)  # Small angles leave values large enough to show their damping.
    ideal, shots = layer(x), 20_000
    with use_backend(layer, Recording(spec, shots, seed=0)) as emulator:
        emulated = layer(x)
    assert all(seat.route.swaps for seat in emulator.packing(layer.quantum_circuit).placements)
    gates, measured = emulator.program.verbatim
    expected = [noisy_z(gates, measured[k : k + 3], spec) for k in range(0, 15, 3)]
    expected, tolerance = torch.tensor(np.array(expected)).float(), 4 / math.sqrt(shots)
    assert (expected - ideal).abs().max() > 5 * tolerance
    torch.testing.assert_close(emulated, expected, atol=tolerance, rtol=0)
