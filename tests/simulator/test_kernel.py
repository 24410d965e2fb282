"""The state-vector kernel under threads, forks, checkpoints and unusual installations."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pennylane as qml
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import qtorch
from qtorch.backends import IonQEmulator, Simulator
from qtorch.simulator import engine


def step(layer, x):
    y = layer(x)
    return y.detach(), *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])


def plain_step(layer, x):
    def loss(x, parameters):
        y = torch.func.functional_call(layer, parameters, x)
        return y.square().sum(), y

    (by_x, by_name), y = torch.func.grad(loss, (0, 1), True)(x, dict(layer.named_parameters()))
    return y, by_x, *by_name.values()


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr("qtorch.simulator.launch.WORK_PER_THREAD", 1)
    yield torch.set_num_threads
    torch.set_num_threads(1)


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize(("groups", "rows"), [(1, 70), (3, 1), (3, 37)])
def test_threads_give_the_same_result_bit_for_bit_each_time(threads, count, groups, rows):
    layer = qtorch.FourierQNN(2 * groups, 2 * groups, groups=groups, trainable_scales=True).double()
    x = torch.rand(rows, 2 * groups, dtype=torch.float64, requires_grad=True)
    alone = step(layer, x)
    threads(count)
    assert_close(step(layer, x), alone, atol=1e-12, rtol=0)
    assert_close(step(layer, x), step(layer, x), atol=0, rtol=0)


@pytest.mark.parametrize("noise", [None, "Garnet"])
@pytest.mark.parametrize("count", [1, 3])
def test_long_work_returns_to_python_in_between(monkeypatch, threads, count, noise):
    layer = qtorch.FourierQNN(2, 2, groups=2, backend=Simulator(noise_model=noise)).double()
    x = torch.rand(100, 2, dtype=torch.float64, requires_grad=True)
    at_once = step(layer, x)
    monkeypatch.setattr("qtorch.simulator.launch.WORK_PER_CALL", 1)
    threads(count)
    assert_close(step(layer, x), at_once, atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("launch.MAX_KEPT_BYTES", 0),
        ("launch.LEAST_KEPT_WORK", 0),
        ("statevector.state_reference.MAX_KEPT_BYTES", 0),
    ],
)
def test_states_that_are_kept_or_worked_out_again(monkeypatch, limit, value):
    monkeypatch.setattr(f"qtorch.simulator.{limit}", value)
    # A new executor has prepared nothing, so its kernels are made under this limit.
    monkeypatch.setattr(engine, "EXECUTORS", [type(each)() for each in engine.EXECUTORS])
    layer = qtorch.FourierQNN(3, 2, layout="sequential").double()
    x = torch.rand(21, 3, dtype=torch.float64, requires_grad=True)
    expected = plain_step(layer, x)
    assert_close(step(layer, x), expected, atol=1e-12, rtol=0)
    found = []
    for on_kernel in (True, False):
        monkeypatch.setattr("qtorch.simulator.launch.StateKernel.has_derivatives", on_kernel)
        again = torch.autograd.grad(layer(x).square().sum(), [x, layer.weight], create_graph=True)
        assert_close(again, expected[1:], atol=1e-12, rtol=0)
        found.append(torch.autograd.grad(again[0].square().sum(), [x, layer.weight]))
    assert_close(*found)


def test_what_is_kept_does_not_grow_with_depth():
    def kept_bytes(repeats):
        layer = qtorch.FourierQNN(4, layout="sequential", encoding="linear", repeats=repeats)
        layer.double()  # Only the deep one would be simulated in float64 otherwise.
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes), print):
            layer(torch.rand(1000, 4))
        return sum(sizes) - layer.weight.nbytes

    assert kept_bytes(2) == kept_bytes(16) < 400_000


def test_a_nan_stays_in_its_row():
    x = torch.rand(11, 1)
    x[[3, 10]] = torch.tensor([[torch.nan], [torch.inf]])
    assert torch.equal(qtorch.FourierQNN(1)(x).isfinite(), x.isfinite())


def test_a_conversion_between_the_two_passes_changes_no_gradient():
    layer, x = user_layer(), torch.rand(3, 2, requires_grad=True)
    expected, y = torch.autograd.grad(layer(x).sum(), x), layer(x)
    layer.double()
    assert_close(torch.autograd.grad(y.sum(), x), expected)


def entangled(inputs, weights):
    qml.AngleEmbedding(inputs.sin() * weights[0], range(2))
    qml.BasicEntanglerLayers(weights, range(2))
    return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]


def user_layer():
    return qtorch.TorchLayer(qml.QNode(entangled, qml.device("default.qubit")), {"weights": (2, 2)})


def test_many_threads_share_a_new_layer():
    layer, batches = user_layer(), [torch.rand(k % 5 + 1, 2, requires_grad=True) for k in range(40)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: step(layer, x), batches))
    assert_close(found, [step(layer, x) for x in batches], atol=0, rtol=0)


def test_a_layer_may_give_another_circuit_its_angles():
    inner = qtorch.FourierQNN(2, 2, repeats=1, depth=7)

    def outer(inputs, weights):
        return entangled(inner(inputs), weights)

    layer = qtorch.TorchLayer(qml.QNode(outer, qml.device("default.qubit")), {"weights": (2, 2)})
    alone, x = user_layer(), torch.rand(3, 2)
    alone.load_state_dict(layer.state_dict())
    assert_close(layer(x), alone(inner(x)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_runs_on_threads(threads):
    threads(2)
    layer, x = qtorch.FourierQNN(1), torch.rand(50, 1)
    with torch.no_grad():
        expected = layer(x)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(not torch.equal(layer(x), expected))
        )
        child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    "backend",
    [
        lambda: None,
        lambda: Simulator(20),
        lambda: Simulator(20, seed=1),
        lambda: IonQEmulator(seed=1),
        lambda: IonQEmulator(seed=1, gradient="simulated"),
        IonQEmulator,
    ],
)
@pytest.mark.parametrize("make", [user_layer, lambda: qtorch.FourierQNN(2, 2, repeats=1, depth=1)])
def test_a_checkpoints_gradient_belongs_to_its_own_shots(make, backend, reentrant):
    layer, head = make(), nn.Linear(2, 1, bias=False)
    layer.backend = backend()
    x = torch.rand(3, 2, requires_grad=True)
    # The same inputs twice in one graph: the head's gradient is the sum of what it was given.
    outputs = [
        checkpoint(lambda x: head(layer(layer(x))), x, use_reentrant=reentrant) for _ in range(2)
    ]
    loss = outputs[0].sum() + 3 * outputs[1].sum()
    loss.backward()
    assert_close((head.weight * head.weight.grad).sum(), loss)


def test_a_checkpoint_does_not_pay_twice():
    layer, x = qtorch.FourierQNN(1, depth=1, backend=IonQEmulator()), torch.rand(3, 1)
    checkpoint(layer, x, use_reentrant=False).sum().backward()
    assert layer.backend.spent == qtorch.estimate_cost(layer, x, IonQEmulator(), backward=True)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make", [user_layer, lambda: qtorch.FourierQNN(2), lambda: qtorch.QSPKAN([2, 1])]
)
def test_jit_trace_is_refused_in_plain_words(make):
    with pytest.raises(RuntimeError, match=r"Use torch\.export"):
        torch.jit.trace(make(), torch.rand(3, 2))


def test_rounded_matrix_products_cost_no_digits():
    layer, x = qtorch.FourierQNN(2, 2), torch.rand(30, 2, requires_grad=True)
    expected = step(layer, x)
    torch.set_float32_matmul_precision("medium")
    try:
        assert_close(plain_step(layer, x), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


SCRIPT = """
import atexit, threading, torch, qtorch
layer = qtorch.FourierQNN(1).double()
def late():
    threading.main_thread().join()
    x = torch.linspace(0, 1, 21, dtype=torch.float64)[:, None]
    print((layer(x) - torch.vmap(layer)(x)).abs().max().item() < 1e-12)
threading.Thread(target=late).start()
"""


@pytest.mark.slow
def test_it_compiles_once_for_an_old_cpu_in_a_thread_that_outlives_the_script(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    options = {"env": os.environ | settings, "capture_output": True, "text": True, "timeout": 200}
    runs = [subprocess.run([sys.executable, "-c", SCRIPT], **options) for _ in range(2)]
    assert [run.stdout for run in runs] == ["True\n"] * 2, runs[0].stderr
    assert ["compiling" in run.stderr for run in runs] == [True, False]
