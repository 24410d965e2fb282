"""The KAN's initial scale, memory, shape changes, saved states and refusals."""

import json
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qtorch import QSPKAN, QSPActivation, QSPKANLayer, set_backend
from qtorch.backends import Backend, Simulator
from tests.layers.qsp.reference import MIXINGS, scrambled


def scales(model, x):
    """The spread of what enters each layer and leaves the last, and the gradient's norm there."""
    signals = []
    for layer in model.layers:
        layer.register_forward_pre_hook(lambda _, arguments: signals.append(arguments[0]))
    signals.append(model(x.requires_grad_()))
    grads = torch.autograd.grad(signals[-1], signals, torch.randn_like(signals[-1]))
    spreads = torch.stack([signal.detach().std(0).mean() for signal in signals])
    return spreads, torch.stack([grad.norm() for grad in grads]) / grads[-1].norm()


@pytest.mark.parametrize("mixing", MIXINGS)
@pytest.mark.parametrize(
    "widths", [[1] * 7, [2] * 7, [20] * 7, [256] * 7, [5, 64, 64, 64, 64, 64, 1], [3, 256, 8] * 2]
)
def test_signals_and_gradients_keep_their_scale(widths, mixing):
    spreads, gradients = scales(QSPKAN(widths, mixing=mixing), torch.randn(256, widths[0]))
    assert ((spreads > 0.3) & (spreads < 0.7)).all()
    assert ((gradients > 0.25) & (gradients < 4)).all()


@pytest.mark.parametrize("mixing", MIXINGS)
@pytest.mark.parametrize("width", [2, 4, 8])
def test_a_narrow_coherent_stack_keeps_its_scale_without_maps(width, mixing):
    model = QSPKAN([width] * 7, mixing=mixing, coherent=True)
    spreads, gradients = scales(model, torch.randn(256, width))
    assert spreads[-1] > spreads[1] / 4
    assert ((gradients[1:] > 0.25) & (gradients[1:] < 4)).all()


@pytest.mark.slow
@pytest.mark.parametrize("mixing", MIXINGS)
@pytest.mark.parametrize("coherent", [False, True])
def test_it_learns_a_function_of_two_inputs(mixing, coherent):
    x = 2 * torch.rand(200, 2) - 1
    y = 0.4 * torch.sin(2 * x[:, :1] * x[:, 1:] + x[:, :1])
    model = QSPKAN([2, 4, 1], mixing=mixing, coherent=coherent)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(300):
        optimiser.zero_grad()
        loss = (model(x) - y).square().mean()
        loss.backward()
        optimiser.step()
    assert loss < 0.02 * y.var()


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.size = max([self.size, *sizes])
        return result


def largest_tensor(layer, rows):
    x = torch.randn(rows, layer.in_features, requires_grad=True)
    with LargestTensor() as watch:
        layer(x).sum().backward()
    return watch.size


@pytest.mark.parametrize("shots", [None, 10])
def test_no_tensor_holds_rows_by_inputs_by_outputs(shots):
    layer = QSPKANLayer(64, 64, 7, mixing="edge", backend=Simulator(shots, "simulated"))
    assert largest_tensor(layer, 1100) < 1100 * 64 * 64 / 4


@pytest.mark.parametrize("mixing", ["hadamard", "learned"])
@pytest.mark.parametrize("widths", [(4096, 4096), (4, 4096), (4096, 2)])
def test_wide_mixing_builds_no_dense_matrix(widths, mixing):
    assert largest_tensor(QSPKANLayer(*widths, mixing=mixing), 8) < 4096 * 4096 / 50


@pytest.mark.parametrize("mixing", MIXINGS)
def test_a_higher_degree_leaves_the_function_as_it_is(mixing):
    model, x = scrambled(QSPKAN([3, 4, 2], 3, mixing=mixing)), torch.randn(5, 3).double()
    before = model(x)
    model.resize(model.widths, [6, 17])
    assert [layer.degree for layer in model.layers] == [6, 17]
    torch.testing.assert_close(model(x), before, rtol=0, atol=1e-12)


@pytest.mark.parametrize("assign", [False, True])
def test_a_changed_model_loads_into_one_built_as_it_was(assign):
    def build(**options):
        return torch.nn.Sequential(QSPKAN([3, 6, 2], 3, mixing="edge", **options))

    changed, x = build(), torch.randn(5, 3).double()
    changed[0].resize([3, 2, 2], [8, 2])
    changed[0].squash = "clamp"
    scrambled(changed)
    fresh = build(device="meta") if assign else build(dtype=torch.float64)
    fresh.load_state_dict(changed.state_dict(), assign=assign)
    assert torch.equal(fresh(x), changed(x))
    rebuilt = QSPKAN(**json.loads(json.dumps(changed[0].arguments())))
    assert repr(rebuilt) == repr(changed[0])


def test_loading_keeps_the_parameters_that_an_optimiser_holds():
    model = QSPKAN([2, 3, 1])
    held = list(model.parameters())
    model.load_state_dict(QSPKAN([2, 3, 1]).state_dict())
    assert all(a is b for a, b in zip(held, model.parameters(), strict=True))


@pytest.mark.parametrize("other", [[2, 4, 1], [3, 3, 1], [2, 3, 3, 1]])
def test_a_state_of_other_widths_is_refused_and_changes_nothing(other):
    model, x = QSPKAN([2, 3, 1]), torch.randn(4, 2)
    before = model(x)
    with pytest.raises(RuntimeError, match="mismatch"):
        model.load_state_dict(QSPKAN(other, 7).state_dict())
    assert torch.equal(model(x), before)


@pytest.mark.parametrize(
    "other", [{"mixing": "edge"}, {"mixing": "learned"}, {"mixing": "hadamard", "coherent": True}]
)
def test_a_state_of_another_kind_is_refused(other):
    with pytest.raises(RuntimeError, match="state_dict"):
        QSPKAN([2, 2, 2]).load_state_dict(QSPKAN([2, 2, 2], **other).state_dict())


def test_a_state_from_a_later_format_says_so():
    model = QSPKAN([2, 1])
    state = model.state_dict()
    state["_extra_state"][0] = 99
    with pytest.raises(RuntimeError, match=r"format 99.*Upgrade"):
        model.load_state_dict(state)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("activation", lambda: QSPActivation(2, 3)),
        ("layer", lambda: QSPKANLayer(2, 3, 2, mixing="learned")),
        ("stack", lambda: QSPKAN([2, 4, 1], 3, mixing="edge")),
        ("coherent", lambda: QSPKAN([2, 2, 1], 2, coherent=True)),
    ],
)
def test_states_saved_by_the_first_release_still_open(name, build):
    path = Path(__file__).parents[2] / "fixtures" / "qsp-layers-v1.pt"
    saved, layer = torch.load(path, weights_only=True)[name], build().double()
    layer.load_state_dict(saved["state"])
    torch.testing.assert_close(layer(saved["x"]), saved["y"], rtol=0, atol=1e-12)


def test_a_fitted_function_loads_into_a_default_activation():
    loaded = QSPActivation(1, 12)
    loaded.load_state_dict(QSPActivation.from_function(torch.exp, 12).state_dict())
    x = torch.linspace(-1, 1, 9)
    torch.testing.assert_close(loaded(x), x.exp())


class Counting(Backend):
    calls = 0

    def run(self, circuit, inputs, weights):
        self.calls += 1
        return Simulator().run(circuit, inputs, weights)


@pytest.mark.parametrize(("coherent", "calls"), [(False, 2), (True, 1)])
def test_a_backend_is_called_once_a_layer_or_once_a_coherent_network(coherent, calls):
    backend = Counting()
    QSPKAN([2, 2, 1], 1, coherent=coherent, backend=backend)(torch.randn(3, 2))
    assert backend.calls == calls


def test_one_layer_of_a_stack_can_have_a_backend_of_its_own():
    model, backend = QSPKAN([2, 2, 1], 1), Counting()
    set_backend(model.layers[1], backend)
    model(torch.randn(3, 2))
    assert backend.calls == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: QSPKAN([3]), "inputs and the outputs"),
        (lambda: QSPKAN(3), "inputs and the outputs"),
        (lambda: QSPKAN([3, 0, 1]), r"widths\[1\]=0"),
        (lambda: QSPKAN([3, 2, 1], [3]), "one for each layer"),
        (lambda: QSPKAN([3, 1], squash="clip"), "'clamp'"),
        (lambda: QSPKAN([3, 1], mixing="Hadamard"), "Did you mean 'hadamard'"),
        (lambda: QSPKANLayer(2, 2, 0), "degree=0"),
        (lambda: QSPKANLayer(2, 2, 2.5), "degree=2.5"),
        (lambda: QSPKANLayer(2, 2, readout="plus"), "'probability'"),
        (lambda: QSPKANLayer(2, 2, circuit="direct_sum"), "Did you mean 'direct-sum'"),
        (lambda: QSPKANLayer(2, 2).resize(3, 2, 5), "per-edge"),
        (lambda: QSPActivation(2, 10**6), "Stack layers"),
        (lambda: QSPKANLayer(10**5, 10**5, mixing="edge"), 'mixing="hadamard"'),
        (lambda: QSPActivation(4096, 2000), "lower degree"),
    ],
)
def test_bad_options_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
