"""Nothing that was made inside `use_backend` is left on its backend afterwards."""

import copy
import io
import multiprocessing
import pickle

import pennylane as qml
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations
from torch.optim.swa_utils import AveragedModel

import qtorch
from qtorch import QSPKAN, FourierQNN, set_backend, use_backend
from qtorch.backends import IonQEmulator, Simulator


def circuit(inputs, weight):
    qml.RY(inputs[..., 0] + weight, 0)
    return qml.expval(qml.Z(0))


def mixed_model():
    qnode = qml.QNode(circuit, qml.device("default.qubit"))
    own = qtorch.TorchLayer(qnode, {"weight": ()})
    return nn.Sequential(FourierQNN(1, depth=1), QSPKAN([1, 1], 2), own)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, AveragedModel, saved_and_loaded, lambda m: copy.deepcopy(copy.deepcopy(m))],
)
def test_a_copy_is_exact_again_after_the_block(duplicate):
    model, x = mixed_model(), torch.rand(3, 1)
    with use_backend(model, IonQEmulator()) as emulator:
        twin = duplicate(model)
    assert torch.equal(twin(x), model(x))
    assert emulator.spent.tasks == 0
    assert not any("_loan" in vars(module) for module in (*twin.modules(), *model.modules()))


@pytest.mark.parametrize("wrap", [lambda layer: layer, parametrizations.weight_norm])
def test_a_deep_copy_shares_the_backend_while_the_block_lasts(wrap):
    layer = wrap(FourierQNN(1, backend=Simulator(shots=7)))
    with use_backend(layer, IonQEmulator()) as emulator:
        twin = copy.deepcopy(layer)
        assert twin.backend is emulator
    assert twin.backend.shots == 7


def test_pickles_and_shallow_copies_have_the_layers_own_backend():
    layer = FourierQNN(1, backend=Simulator(shots=7))
    with use_backend(layer, IonQEmulator()):
        stored, shallow = pickle.dumps(layer), copy.copy(layer)
    assert b"Emulator" not in stored
    assert pickle.loads(stored).backend.shots == shallow.backend.shots == 7


def test_a_process_that_is_spawned_in_the_block_gets_its_backend():
    layer = FourierQNN(1)
    with use_backend(layer, IonQEmulator()):
        # This is how multiprocessing pickles a new process's arguments, less its slow start.
        multiprocessing.context.set_spawning_popen(object())
        try:
            stored = pickle.dumps(layer)
        finally:
            multiprocessing.context.set_spawning_popen(None)
    assert isinstance(pickle.loads(stored).backend, IonQEmulator)


def test_a_copy_keeps_a_backend_that_it_was_given():
    layer = FourierQNN(1)
    with use_backend(layer, IonQEmulator()):
        chosen = set_backend(twin := copy.deepcopy(layer), Simulator(shots=3))
        second = copy.deepcopy(twin)
    assert twin.backend is chosen
    assert second.backend.shots == 3


def test_a_copy_that_fails_does_not_keep_the_block_from_ending():
    layer = FourierQNN(1)
    with use_backend(layer, IonQEmulator()):
        layer.state = layer.weight * 2
        with pytest.raises(RuntimeError, match="graph leaves") as _kept:
            copy.deepcopy(layer)
    assert layer.backend.is_free


@given(st.permutations(range(3)))
def test_blocks_may_end_in_any_order_as_those_of_threads_do(order):
    layer, blocks = FourierQNN(1, backend=IonQEmulator()), {}
    own = layer.backend
    for number in range(3):
        block = use_backend(layer, IonQEmulator())
        blocks[number] = block, block.__enter__()
    twin = copy.deepcopy(layer)
    for number in order:
        blocks.pop(number)[0].__exit__(None, None, None)
        assert layer.backend is twin.backend is (blocks[max(blocks)][1] if blocks else own)
