"""Nothing runs on a device that may charge, unless the user's own code calls for it."""

import importlib

import pennylane as qml
import pytest
import torch
from torch import nn

import qtorch
from qtorch import FourierQNN
from qtorch.backends import IonQEmulator, PennyLane
from qtorch.backends.devices import is_local
from qtorch.training.command.spending import make_backend
from qtorch.training.errors import UsageError
from qtorch.training.options import Request

pytestmark = pytest.mark.filterwarnings("ignore")
X = torch.rand(4, 1, generator=torch.Generator().manual_seed(0))


class Remote(qml.devices.Device):
    """A plugin's device that counts the circuits it would charge for."""

    name = "acme.qpu"
    circuits = 0

    def execute(self, circuits, execution_config=None):
        Remote.circuits += len(circuits)
        return qml.device("default.qubit").execute(circuits)


@pytest.fixture(autouse=True)
def _no_bill_yet():
    Remote.circuits = 0


def qnode(wires=1):
    def circuit(inputs, weight):
        qml.RY(inputs[..., 0] + weight, 0)
        return [qml.expval(qml.Z(0)), qml.expval(qml.Z(wires - 1))]

    return qml.QNode(circuit, Remote(wires=wires))


class Direct(nn.Module):
    """Holds a bare QNode, and calls it itself."""

    def __init__(self):
        super().__init__()
        self.circuit = qnode()

    def forward(self, x):
        return torch.stack(self.circuit(x, torch.zeros(())), -1)


CIRCUIT, DEVICE = qnode(), Remote(wires=1)
BY_NAME = {"paid": CIRCUIT}
LAYER = qtorch.TorchLayer(CIRCUIT, {"weight": ()})


def call_circuit(x):
    return torch.stack(CIRCUIT(x, torch.zeros(())), -1)


class Global(nn.Module):
    """Reaches a QNode that it does not hold, through a method and then a function."""

    @torch.no_grad()
    def forward(self, x):
        return torch.cat([self.measure(part) for part in x.split(2)])

    def measure(self, x):
        return call_circuit(x)


class FromGlobal(nn.Module):
    """Names the global QNode only to put it in a layer of the same name."""

    def __init__(self):
        super().__init__()
        self.CIRCUIT = qtorch.TorchLayer(CIRCUIT, {"weight": ()})

    def forward(self, x):
        return self.CIRCUIT(x)


def module_with(forward, **attributes):
    return type("Own", (nn.Module,), {"forward": forward, **attributes})


OURS = {
    "layer": lambda: FourierQNN(1, depth=1, backend=Remote()),
    "qnode": lambda: qtorch.TorchLayer(qnode(), {"weight": ()}),
    "moved qnode": lambda: qtorch.TorchLayer(qnode(), {"weight": ()}, backend=Remote()),
    "global qnode in a layer": FromGlobal,
}
MOVABLE = OURS | {
    "pennylane's": lambda: qml.qnn.TorchLayer(qnode(), {"weight": ()}),
    "bare qnode": Direct,
}
FIXED = {
    "view": lambda: FourierQNN(1, depth=1).torch_layer(Remote()),
    "global qnode": Global,
    "global layer": module_with(lambda self, x: LAYER(x)),
    "global device": module_with(lambda self, x: qml.QNode(self.func, DEVICE)(x, 0.0)[0]),
    "global dict": module_with(lambda self, x: BY_NAME["paid"](x, 0.0)[0]),
    "class attribute": module_with(lambda self, x: self.circuit(x, 0.0)[0], circuit=CIRCUIT),
}


def test_only_listed_devices_are_local():
    class Subclass(qml.devices.DefaultQubit):
        pass

    noisy = qml.noise.insert(qml.device("default.mixed", wires=1), qml.BitFlip, 0.1)
    assert all(map(is_local, ["lightning.qubit", noisy, qml.device("braket.local.qubit", wires=1)]))
    assert not any(map(is_local, ["default.cloud", "ionq.qpu", Remote(), Subclass()]))


@pytest.mark.parametrize("cap", [{}, {"max_cost": 5}])
@pytest.mark.parametrize("name", ["ionq.qpu", "qiskit.remote", "braket.aws.qubit", "default.cloud"])
def test_the_command_refuses_a_device_that_no_cap_holds(name, cap, monkeypatch):
    monkeypatch.setitem(qml.plugin_devices, name, None)
    with pytest.raises(UsageError, match=r"--backend\.name braket with .*--backend\.max_cost"):
        make_backend(Request(backend={"name": name, **cap}))


def test_the_command_takes_a_cap_on_a_local_device():
    assert make_backend(Request(backend={"name": "default.qubit", "max_cost": 5})).is_free


@pytest.mark.parametrize("kind", MOVABLE)
def test_estimates_and_analyses_move_a_layer_off_its_device(kind):
    model = nn.Sequential(FourierQNN(1, depth=1), MOVABLE[kind]())
    assert qtorch.estimate_cost(model, X, IonQEmulator()).tasks == 2
    qtorch.analysis.feature_importance(model, X), repr(model)
    assert Remote.circuits == 0
    model(X)
    assert Remote.circuits > 0


@pytest.mark.parametrize("kind", FIXED)
def test_estimates_and_analyses_refuse_a_circuit_that_they_cannot_move(kind):
    model = nn.Sequential(FourierQNN(1, depth=1), FIXED[kind]())
    for backend in (None, IonQEmulator()):
        with pytest.raises(ValueError, match=r"does not know the prices of acme\.qpu"):
            qtorch.estimate_cost(model, X, backend)
    with pytest.raises(ValueError, match=r"acme\.qpu, which may charge"):
        qtorch.analysis.feature_importance(model, X)
    assert Remote.circuits == 0


def fit(network, package="lightning", **hooks):
    """Lightning's model summary and sanity check, and no epoch."""
    lightning = importlib.import_module(package)

    class Own(lightning.LightningModule):
        def forward(self, x):
            outputs.append(self.network(x))
            return outputs[-1]

        def validation_step(self, x, _):
            self(x)

        def training_step(self, x, _):
            return None

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    model, outputs = type("Hooked", (Own,), hooks)(), []
    model.network, model.example_input_array = network, X
    quiet = {"enable_progress_bar": False, "enable_checkpointing": False, "logger": False}
    rows = torch.utils.data.DataLoader(X, batch_size=4)
    lightning.Trainer(max_epochs=0, accelerator="cpu", **quiet).fit(model, rows, rows)
    return outputs


@pytest.mark.parametrize("kind", [*OURS, "view"])
def test_lightnings_summary_and_sanity_check_are_simulated(kind):
    network = (OURS | FIXED)[kind]()
    outputs = fit(network)
    assert Remote.circuits == 0
    torch.testing.assert_close(outputs, [network(X)] * 2)


def test_a_circuit_too_wide_to_simulate_passes_the_sanity_check():
    assert fit(qtorch.TorchLayer(qnode(40), {"weight": ()}))[1].shape == (4, 2)
    wide = nn.Sequential(nn.Linear(1, 18), FourierQNN(18, depth=1, backend=PennyLane(Remote())))
    assert fit(wide)[1].shape == (4, 1)
    assert Remote.circuits == 0


@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_the_summary_is_not_billed_but_the_users_hooks_around_it_are(package):
    network = qtorch.QSPKAN([1, 1, 1], 2, backend=(emulator := IonQEmulator()))
    fit(network, package)
    assert emulator.spent.tasks == 0
    fit(network, package, setup=lambda self, stage: self(X), on_fit_start=lambda self: self(X))
    assert emulator.spent == 2 * qtorch.estimate_cost(network, X, emulator)


@pytest.mark.parametrize("make", [lambda: qtorch.FourierQNN(1), lambda: qtorch.QSPKAN([1, 2, 1])])
def test_an_export_is_refused_and_buys_nothing(make):
    emulator = qtorch.set_backend(model := make(), qtorch.backends.IonQEmulator())
    with pytest.raises(RuntimeError, match="use_backend"):
        torch.export.export(model, (torch.zeros(2, 1),))
    assert emulator.spent.tasks == 0
