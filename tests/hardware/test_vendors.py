"""Every vendor's device, by name, by reply, and through the real SDK on the stand-in."""

import json
import math
from dataclasses import replace
from unittest import mock

import pennylane as qml
import pytest
import torch

import qtorch
from qtorch.backends import Braket, DeviceLimitError, Emulator, IonQ
from qtorch.hardware.presets import PRESETS, find_arn
from tests.hardware.braket import devices, qasm
from tests.hardware.braket.service import interrupt
from tests.hardware.braket.stand_in import stand_in

CURVE = torch.linspace(0, 2 * math.pi, 100)[:, None]
ONLINE = [name for name in devices.ARNS if name not in devices.RETIRED]


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("garnet", "Garnet"),
        ("Cepheus", "Cepheus-1-108Q"),
        ("IBEX Q1", "Ibex-Q1"),
        ("forte", "Forte-1"),
        ("forte_enterprise", "Forte-Enterprise-1"),
        (devices.ARNS["Emerald"], "Emerald"),
    ],
)
def test_a_name_is_forgiving(given, name):
    assert Braket(0, given).device == Emulator(given).device == name
    assert find_arn(given) == devices.ARNS[name]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Braket(1, "Granet"), "must be one of .*Garnet"),
        (lambda: Braket(1, "arn:aws:braket:::device/quantum-simulator/amazon/sv1"), "QPU's ARN"),
        (lambda: Emulator("Granet"), "Did you mean 'Garnet'"),
        (lambda: Emulator(""), "is not one of"),
        (lambda: Emulator("absent.json"), "cannot be read"),
        (lambda: Emulator({"service": []}), "not Braket's reply"),
        (lambda: Emulator("Cepheus", shots=5), "from 10 to 50,000"),
        (lambda: Emulator("Garnet", debias=True), "does not offer debiasing"),
        (lambda: IonQ(1, "Garnet"), "Braket takes any vendor's"),
    ],
)
def test_a_wrong_device_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def limits(spec):
    """A spec without what changes from day to day, or plays no part on its kind of device."""
    fidelities = {f"{kind}_fidelity": 1 for kind in ("one_qubit", "two_qubit", "readout")}
    unused = {"gates": frozenset(), "native_gates": spec.native_gates & {"prx", "rx", "rz", "cz"}}
    return replace(spec, calibration=None, **fidelities, **unused)


@pytest.mark.parametrize("name", ONLINE)
def test_a_reply_gives_the_presets_limits_to_braket_and_to_the_emulator(name, tmp_path):
    with stand_in(program_sets=True) as service:
        live = Braket(0, name).device_spec
    capabilities = json.dumps(service.devices[name])
    path = tmp_path / "reply.json"
    path.write_text(json.dumps({"deviceArn": find_arn(name), "deviceCapabilities": capabilities}))
    assert Emulator(path).device_spec == live
    assert limits(live) == limits(PRESETS[name])
    assert max(live.one_qubit_fidelity, live.two_qubit_fidelity, live.readout_fidelity) < 1


def test_the_recorded_replies_agree_with_their_presets():
    replies = devices.real_replies()
    forte, garnet = (Emulator(reply).device_spec for reply in replies)
    for read, preset in [(forte, PRESETS["Forte-Enterprise-1"]), (garnet, PRESETS["Garnet"])]:
        for figure in ("one_qubit_fidelity", "two_qubit_fidelity", "readout_fidelity"):
            assert getattr(read, figure) == pytest.approx(getattr(preset, figure), abs=5e-5)
    assert limits(replace(garnet, name="Garnet")) == limits(PRESETS["Garnet"])
    own = replies[1]["provider"]["properties"]  # IQM's section, which qtorch does not read.
    assert garnet.gate_fidelity(9, 4) == own["two_qubit"]["4-9"]["fCZ"]
    assert garnet.reading_fidelity(12) == own["one_qubit"]["12"]["fRO"]
    seats = Emulator(garnet).packing(qtorch.FourierQNN(1).quantum_circuit).placements
    assert 12 not in {qubit for seat in seats for qubit in seat.qubits}  # It misreads 8% of bits.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "real", "most"),
    [
        ("Forte-Enterprise-1", True, 265),  # With the program sets that it has gained since.
        ("Garnet", True, 12),
        ("Cepheus", False, 3),
    ],
)
def test_a_training_step_is_right_and_costs_its_estimate(name, real, most):
    layer = qtorch.FourierQNN(1)

    def gradient():
        return torch.autograd.grad((layer(CURVE) * CURVE.cos()).mean(), layer.weight)[0]

    exact = gradient()
    with stand_in(program_sets=True, real=real) as service:
        backend = Braket(most, name)
        estimate = qtorch.estimate_cost(layer, CURVE, backend, backward=True)
        with qtorch.use_backend(layer, backend):
            error = gradient() - exact
    bill = (service.bill, len(service.tasks), service.circuits, service.shots)
    assert bill == (estimate.dollars, estimate.tasks, estimate.circuits, estimate.shots)
    assert backend.spent == estimate
    offline = Emulator(name)
    assert qtorch.estimate_cost(layer, CURVE, offline, backward=True) == estimate
    # Half a difference of two 100-shot means at each of nine nodes, weighted by the cosine.
    deviation = 0.1 / math.sqrt(2) * math.sqrt(0.5 / 9)
    assert error.square().mean().sqrt() < 1.5 * deviation < exact.square().mean().sqrt()


@pytest.mark.parametrize("name", ["Ibex-Q1", "Emerald", "Cepheus"])
@torch.no_grad()
def test_swapped_wires_are_read_in_their_own_order(name):
    layer, x = qtorch.FourierQNN(2, 4, depth=2), torch.rand(5, 2)
    layer.weight.mul_(0.2)
    exact = layer(x)
    with stand_in() as service, qtorch.use_backend(layer, Braket(100, name, shots=1000)):
        torch.testing.assert_close(layer(x), exact, atol=4 / math.sqrt(1000), rtol=0)
    [task] = service.tasks.values()
    assert qasm.parse(task.programs[0]["source"]).is_verbatim == (name != "Ibex-Q1")


@pytest.mark.parametrize("rows", [4, 9], ids=["one program", "a set"])
@torch.no_grad()
def test_a_task_is_picked_up_after_the_device_is_calibrated_anew(rows):
    layer, x = qtorch.FourierQNN(2, 4, depth=2), torch.rand(rows, 2)
    layer.weight.mul_(0.2)
    exact = layer(x)
    with stand_in() as service:
        service.hold = True
        first = qtorch.set_backend(layer, Braket(10, "Garnet", shots=1000))
        before = first.packing(layer.quantum_circuit).placements[0].qubits
        interrupt(service, lambda: layer(x))
        couplers = service.devices["Garnet"]["standardized"]["twoQubitProperties"]
        [gate] = couplers["19-20"]["twoQubitGateFidelity"]
        couplers["19-20"] = {"twoQubitGateFidelity": [gate | {"fidelity": 0.9999}]}
        service.hold = False
        second = qtorch.set_backend(layer, Braket(10, "Garnet", shots=1000))
        assert second.packing(layer.quantum_circuit).placements[0].qubits != before
        torch.testing.assert_close(layer(x), exact, atol=4 / math.sqrt(1000), rtol=0)
        assert len(service.tasks) == 1


def test_a_task_stays_under_brakets_five_megabytes():
    layer = qtorch.FourierQNN(2, depth=6)
    packing = Emulator("Emerald").packing(layer.quantum_circuit)
    with stand_in() as service, qtorch.use_backend(layer, Braket(1, "Emerald")), torch.no_grad():
        layer(torch.rand(packing.seats, 2))
    [task] = service.tasks.values()
    size = len(json.dumps(task.request["action"]))
    assert packing.per_task * size < 5e6 < 100 * size


def test_a_circuit_wider_than_the_device_creates_nothing():
    with stand_in() as service, pytest.raises(DeviceLimitError, match="Ibex-Q1 has 12"):
        qtorch.FourierQNN(7, backend=Braket(100, "ibex"))(torch.zeros(7))
    assert not service.tasks


@pytest.mark.parametrize(
    ("device", "width", "couplings", "is_cut", "least"),
    [("Forte-1", 2, 40, False, 4), ("Forte-1", 3, 78, True, 4.9), ("Garnet", 2, 60, True, 3)],
)
def test_a_set_is_as_long_as_five_megabytes_allow(device, width, couplings, is_cut, least):
    @qml.qnode(qml.device("default.qubit"))
    def circuit(inputs, weights):
        for k, (turn, coupling) in enumerate(weights):
            qml.RX(turn + inputs[..., 0], k % width)
            qml.IsingZZ(coupling, [k % width, (k + 1) % width])
        return qml.probs()

    torch.manual_seed(0)
    layer, x = qtorch.TorchLayer(circuit, {"weights": (couplings, 2)}), torch.rand(2, 1)
    with stand_in(program_sets=True) as braket:
        layer.backend = backend = Braket(100, device, interpolate=False)
        with mock.patch.object(backend, "measure", wraps=backend.measure) as measure:
            layer(x)
        packing = measure.call_args.args[0][0].packing
        [task] = braket.tasks.values()
    size = packing.per_task * len(task.request["action"])
    assert least * 10**6 < size <= 5 * 2**20
    assert (packing.per_task < 100) == is_cut
