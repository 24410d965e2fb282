"""`estimate_cost` runs a copy, whatever the model holds."""

import collections
import copy
import importlib
import pickle
import tempfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pennylane as qml
import pytest
import torch
import torchmetrics
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune

import qtorch
from qtorch import FourierQNN, estimate_cost
from qtorch.backends import IonQEmulator, Simulator
from qtorch.layers.copying import Copier

X = torch.linspace(0, 1, 4)[:, None]
SEEN = []


class Holder(nn.Module):
    """One layer of $8.30, and then whatever `use` does with the module and the layer's output."""

    def __init__(self, use, **held):
        super().__init__()
        self.quantum, self.use = FourierQNN(1, depth=1), use
        for name, value in held.items():
            setattr(self, name, value)

    def forward(self, x):
        y = self.quantum(x)
        self.use(self, y)
        return y


def turn(inputs, weight):
    qml.RX(inputs[..., 0] + weight, 0)
    return qml.expval(qml.Z(0))


def dollars(model, backward=False):
    return estimate_cost(model, X, IonQEmulator(), backward).dollars


def test_state_of_every_kind_is_left_as_it_was():
    def use(self, y):
        self.state += y
        self.history = self.history * y
        self.window.append(y)
        self.nested["rows"][0].append(y)
        self.array += 1
        self.mean.update(y)
        self.quantum.weight.data.zero_()
        torch.rand(1, generator=self.generator), self.numpy.random(), self.noisy.run_on(noise, y)

    noise = Simulator(shots=10, seed=0)
    model = Holder(
        use,
        state=torch.zeros(4, 1),
        history=(history := torch.ones(1, requires_grad=True) * 2),
        window=collections.deque(maxlen=2),
        nested={"rows": ([],)},
        array=np.zeros(2),
        mean=torchmetrics.MeanMetric(),
        generator=torch.Generator().manual_seed(0),
        numpy=np.random.default_rng(0),
        noisy=FourierQNN(1),
    )
    weight = model.quantum.weight.detach().clone()
    assert dollars(model, backward=True) > dollars(model) == 8.3
    assert model.history is history
    assert not any([model.state.any(), model.window, model.nested["rows"][0], model.array.any()])
    assert model.mean.weight == 0
    assert torch.equal(model.quantum.weight, weight)
    for generator in (model.generator, noise.noise.generator):
        assert torch.equal(generator.get_state(), torch.Generator().manual_seed(0).get_state())
    assert model.numpy.random() == np.random.default_rng(0).random()


def test_hooks_leave_no_record_and_pre_hooks_still_shape_the_call():
    class Recorder:
        def __init__(self):
            self.calls = 0

        def __call__(self, *_):
            self.calls += 1

    model, seen, recorder = nn.Sequential(FourierQNN(1, depth=1)), [], Recorder()
    for hook in (lambda *_: seen.append(1), lambda *_: SEEN.append(1), recorder, recorder.__call__):
        model[0].register_forward_pre_hook(hook)
        model[0].register_forward_hook(hook)
    model[0].weight.register_hook(seen.append)
    model.register_forward_pre_hook(lambda _, given: given[0][:0])
    assert dollars(model, backward=True) == 0
    assert (seen, SEEN, recorder.calls) == ([], [], 0)


def test_locks_files_and_references_to_the_model_do_no_harm():
    def use(self, y):
        assert self.lock.acquire(timeout=5)
        self.owner().outputs.append(y)
        self.proxy.outputs.append(y)
        self.note(y)

    with tempfile.NamedTemporaryFile() as file, (lock := threading.Lock()):
        model = Holder(use, lock=lock, file=file, outputs=[], rows=(x for x in X))
        model.owner, model.note = weakref.ref(model), model.outputs.append
        vars(model)["proxy"] = weakref.proxy(model)
        model.operator = qml.RX(torch.ones((), requires_grad=True) * 2, 0)
        assert dollars(model) == 8.3
        assert not model.outputs
        assert file.write(b"still open")


def test_a_module_that_its_copies_share_is_copied_all_the_same():
    class Shared(nn.BatchNorm1d):
        def __deepcopy__(self, memo):
            return self

        def __getstate__(self):
            raise TypeError("It cannot be pickled.")

    model = nn.Sequential(FourierQNN(1, depth=1), Shared(1))
    assert dollars(model) == 8.3
    assert model[1].num_batches_tracked == 0


def test_a_forward_that_closes_over_the_model_runs_the_copy():
    model = nn.Sequential(FourierQNN(1, depth=1), nn.BatchNorm1d(1))
    model.forward = torch.no_grad()(lambda x: model[1](model[0](model[0](x))))
    assert dollars(model) == 16.6
    assert model[1].num_batches_tracked == 0


@pytest.mark.parametrize("layer_class", [qtorch.TorchLayer, qml.qnn.TorchLayer])
def test_a_qnode_that_closes_over_its_module_reads_the_copy(layer_class):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.calls = nn.Parameter(torch.ones(())), 0

            @qml.qnode(qml.device("default.qubit"))
            def circuit(inputs, weight):
                self.calls += 1
                qml.RY(inputs[..., 0] * self.scale, 0)
                qml.RX(weight, 0)
                return qml.expval(qml.Z(0))

            self.layer = layer_class(circuit, {"weight": ()})

        def forward(self, x):
            return self.layer(x)

    model, emulator = Model(), IonQEmulator()
    price = estimate_cost(model, X, emulator, backward=True)
    assert (model.calls, type(model.layer)) == (0, layer_class)
    with qtorch.use_backend(model, emulator):
        model(X).sum().backward()
    assert emulator.spent == price


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: prune.l1_unstructured(model[0], "weight", 0.5) and model,
        lambda model: parametrizations.weight_norm(model[0]) and model,
        lambda model: model.append(torch.jit.script(nn.Linear(1, 1))),
        lambda model: torch.compile(model, backend="eager"),
        nn.DataParallel,
    ],
)
def test_torchs_wrappers_are_priced(wrap):
    assert dollars(wrap(nn.Sequential(FourierQNN(1, depth=1)))) == 8.3


@pytest.mark.parametrize(
    "wrap", [lambda y: SimpleNamespace(y=y), lambda y: [X, torch.distributions.Normal(y, 1)]]
)
def test_a_backward_pass_is_priced_whatever_holds_the_outputs(wrap):
    class Wrapping(Holder):
        def forward(self, x):
            return wrap(self.quantum(x))

    plain = FourierQNN(1, depth=1)
    assert dollars(Wrapping(None), backward=True) == dollars(plain, backward=True) > dollars(plain)


@pytest.mark.parametrize("rows", [2, 9])
def test_placeholders_for_probabilities_sum_to_one(rows):
    @qml.qnode(qml.device("default.qubit", wires=2))
    def first(inputs, weight):
        qml.RX(inputs[..., 0], 0), qml.CRY(weight, [0, 1])
        return qml.probs()

    @qml.qnode(qml.device("default.qubit", wires=2))
    def second(inputs, weight):
        qml.AmplitudeEmbedding(inputs.sqrt(), [0, 1]), qml.RY(weight, 0)
        return qml.expval(qml.Z(0))

    model = nn.Sequential(*(qtorch.TorchLayer(each, {"weight": ()}) for each in (first, second)))
    x, emulator = torch.rand(rows, 1), qtorch.set_backend(model, IonQEmulator())
    estimate = estimate_cost(model, x, emulator)
    model(x)
    assert emulator.spent == estimate


@pytest.mark.parametrize(
    ("device", "method"), [("default.qubit", "backprop"), ("lightning.qubit", "adjoint")]
)
def test_a_qnode_that_names_its_diff_method_is_priced_and_copied(device, method):
    qnode = qml.QNode(turn, qml.device(device, wires=1), diff_method=method)
    layer = qtorch.TorchLayer(qnode, {"weight": ()})
    assert dollars(layer) == 8.3
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert (twin.qnode.diff_method, twin.qnode.device.name) == (method, device)
        torch.testing.assert_close(twin(X), (X[:, 0] + layer.weight).cos())


def test_a_model_whose_layers_are_out_of_reach_is_not_priced_or_moved_in_silence():
    model = nn.Identity()
    model.gates = {"forget": FourierQNN(1)}
    for move in (lambda: qtorch.set_backend(model, IonQEmulator()), lambda: dollars(model)):
        with pytest.warns(UserWarning, match="no quantum layer.*nn.ModuleDict"):
            move()


def test_layers_that_a_model_calls_in_threads_are_priced_and_not_run():
    with ThreadPoolExecutor(1) as pool:
        model = Holder(lambda self, y: self.pool.submit(self.quantum, y).result(), pool=pool)
        emulator = qtorch.set_backend(model, IonQEmulator())
        assert estimate_cost(model, X, emulator).dollars == 16.6
    assert emulator.spent.tasks == 0


def test_a_lightning_module_reads_its_trainer_and_logs_nothing():
    from lightning import LightningModule, Trainer

    class Own(LightningModule):
        def forward(self, x):
            self.log("rows", float(len(x)))
            return self.quantum(x) if self.trainer.training else x

        def training_step(self, x, _):
            prices.append(dollars(self))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    model, prices = Own(), []
    model.quantum = FourierQNN(1, depth=1)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    trainer = Trainer(max_epochs=1, accelerator="cpu", enable_checkpointing=False, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(X, batch_size=4))
    assert (prices, trainer.callback_metrics) == ([8.3], {})


def containers(inner):
    lists = st.lists(inner, max_size=3)
    named = st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ordered, queues = named.map(collections.OrderedDict), lists.map(collections.deque)
    return lists | lists.map(tuple) | named | ordered | queues


@given(st.recursive(st.integers() | st.sets(st.integers()) | st.builds(bytearray), containers))
def test_a_copy_is_equal_keeps_its_aliases_and_shares_nothing_mutable(data):
    def mutable(thing):
        inner = thing.values() if isinstance(thing, dict) else thing
        found = set() if isinstance(thing, int | tuple) else {id(thing)}
        return found.union(*map(mutable, () if isinstance(thing, int) else inner))

    first, second = Copier(lambda _: None)([data, data])
    assert first == data
    assert type(first) is type(data)
    assert first is second
    assert not mutable(first) & mutable(data)


INSTALLED_MODEL = """
import pennylane as qml, qtorch

calls = []

@qml.qnode(qml.device("default.qubit"))
def circuit(inputs):
    calls.append(len(inputs))
    qml.RY(inputs[..., 0], 0)
    return qml.expval(qml.Z(0))
"""


def test_a_model_is_priced_alike_wherever_it_is_installed(tmp_path, monkeypatch):
    calls = []
    for name, folder in [("loose_model", "project"), ("installed_model", "site-packages")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{name}.py").write_text(INSTALLED_MODEL)
        monkeypatch.syspath_prepend(tmp_path / folder)
        model = importlib.import_module(name)
        qtorch.estimate_cost(qtorch.TorchLayer(model.circuit, {}), torch.rand(3, 1), IonQEmulator())
        calls.append(model.calls)
    assert calls == [[], []]
