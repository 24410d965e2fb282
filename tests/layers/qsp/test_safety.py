"""The kernels under misuse, threads and fork, and what they keep, load and round."""

import ctypes
import mmap
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from qtorch import QSPKAN, QSPActivation, QSPKANLayer

LAYERS = {
    "activation": partial(QSPActivation, 5, 4),
    "direct": partial(QSPActivation, 5, 12, signal="direct"),
    "hadamard": partial(QSPKANLayer, 5, 3, 2),
    "learned": partial(QSPKANLayer, 5, 70, 2, mixing="learned"),
    "few edges": partial(QSPKANLayer, 5, 3, 2, mixing="edge", readout="probability"),
    "many edges": partial(QSPKANLayer, 5, 701, 2, mixing="edge"),
}
every_kernel = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and mprotect")


def step(layer, x, **options):
    x = x.detach().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], y.detach(), **options)


def run(program):
    subprocess.run([sys.executable, "-c", program], check=True, timeout=240)


def fenced(tensor):
    """A copy that ends where a page begins that may be neither read nor written."""
    size = -(-tensor.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), dtype=torch.uint8)
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(memory.data_ptr() + size), mmap.PAGESIZE, 0
    )
    start = (size - tensor.nbytes) // tensor.itemsize
    return tensor.new_empty(0).set_(memory.untyped_storage(), start, tensor.shape).copy_(tensor)


class Fences(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        is_new = any(word in function.__name__ for word in ("empty", "zeros", "mm"))
        return fenced(result) if is_new and result.numel() else result


@on_linux
@every_kernel
@pytest.mark.parametrize("rows", [1, 7, 8, 9, 16, 17, 33])
def test_nothing_beyond_a_tensor_is_touched(make, rows):
    layer, x = make(), torch.randn(rows, 5)
    expected = step(layer, x)
    for parameter in layer.parameters():
        parameter.data = fenced(parameter.data)
    x = fenced(x)
    with Fences():
        assert_close(step(layer, x), expected)


@every_kernel
@pytest.mark.parametrize(
    "change",
    [
        lambda tensor: tensor[:2],
        lambda tensor: torch.cat([tensor, tensor[:1]]),
        lambda tensor: tensor[:, :1],
        lambda tensor: tensor.flatten(),
        lambda tensor: tensor.double(),
        lambda tensor: tensor.long(),
        lambda tensor: tensor.t().contiguous().t(),
    ],
)
def test_a_parameter_of_another_kind_is_refused_or_taken_as_plain_torch_takes_it(make, change):
    layer, x = make(), torch.randn(9, 5)
    for name, parameter in layer.named_parameters():
        call = partial(functional_call, layer, {name: change(parameter.detach())})
        try:
            y = call(x)
        except (RuntimeError, ValueError, IndexError):
            continue
        assert_close(y, torch.func.vmap(call)(x))


@every_kernel
def test_a_conversion_between_the_two_passes_changes_no_gradient(make):
    layer, x = make(dtype=torch.float64), torch.randn(9, 5, requires_grad=True)
    expected, y = torch.autograd.grad(layer(x).sum(), x), layer(x)
    layer.angles.data = layer.angles.data.float()
    assert_close(torch.autograd.grad(y.sum(), x), expected)


def test_the_scale_can_be_differentiated():
    layer, x, scale = QSPActivation(5), torch.randn(9, 5), torch.tensor(2.0, requires_grad=True)
    functional_call(layer, {"scale": scale}, x).sum().backward()
    assert_close(scale.grad, layer(x).sum())


@every_kernel
def test_threads_may_share_a_layer(make):
    layer, batches = make(), [torch.randn(rows, 5) for rows in range(1, 400, 13)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(partial(step, layer), batches))
    assert_close(found, [step(layer, x) for x in batches], rtol=0, atol=0)


@on_linux
def test_building_loads_no_compiler_and_a_fork_can_use_threads():
    run("""
import os, sys, torch, qtorch
models = [qtorch.QSPKAN([2, 3, 1], mixing=mixing) for mixing in ("hadamard", "learned", "edge")]
layer, x = qtorch.QSPActivation(8), torch.randn(2**17, 8)
assert "numba" not in sys.modules
torch.get_num_threads = lambda: 2
expected = layer(x).detach().numpy()
if not os.fork():
    os._exit(int((layer(x).detach().numpy() != expected).any()))
assert os.wait()[1] == 0
""")


class Watch(TorchDispatchMode):
    """Notes the memory of every new tensor, and the dtype of every matrix product."""

    def __init__(self):
        super().__init__()
        self.storages, self.products = [], set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and not function.is_view:
            self.storages.append(weakref.ref(result.untyped_storage()))
        if function.__name__.split(".")[0].endswith(("mm", "mv")):
            self.products.add(result.dtype)
        return result


@every_kernel
def test_a_checkpoint_keeps_nothing_but_the_output(make):
    layer, x = make(), torch.randn(50, 5, requires_grad=True)
    with Watch() as watch:
        y = checkpoint(lambda x: layer(2 * x), x, use_reentrant=False, preserve_rng_state=False)
    assert sum(ref().nbytes() for ref in watch.storages if ref() is not None) == y.nbytes


@pytest.mark.parametrize("make", [*LAYERS.values(), partial(QSPKAN, [5, 6, 2], mixing="learned")])
@pytest.mark.parametrize("precision", ["high", "medium"])
def test_reduced_matmul_precision_rounds_no_product(make, precision, monkeypatch):
    layer, x = make(), torch.randn(50, 5)
    expected = step(layer, x)
    torch.set_float32_matmul_precision(precision)
    try:
        with Watch() as watch:
            assert_close(step(layer, x), expected)
            step(layer, x, create_graph=True)[1].square().sum().backward()
            monkeypatch.setattr(
                "qtorch.simulator.qsp.series_kernel.SeriesKernel.has_derivatives", False
            )
            twins = step(layer, x, create_graph=True)
            twins[1].square().sum().backward()
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(twins, expected, rtol=1e-4, atol=1e-4)
    assert watch.products == {torch.float64}
