import copy
import pickle
import random
import re
from contextlib import nullcontext
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
import torch
from torch import nn

from qtorch import (
    QSPKAN,
    FourierQNN,
    QSPActivation,
    QuantumLayer,
    estimate_cost,
    set_backend,
    use_backend,
)
from qtorch.backends import BudgetExceeded, Cost, DeviceLimitError, IonQEmulator, PennyLane
from qtorch.training import ModelOptions, defaults
from tests.hardware.exact import Exact


class Restless(nn.Module):
    """Changes its input, its attributes, its buffers and every random generator."""

    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.quantum = nn.BatchNorm1d(2), nn.Dropout(), QSPActivation(2, 2)
        self.calls, self.draws = 0, []

    def forward(self, x, steps=2):
        self.calls += 1
        self.draws.append((random.random(), np.random.rand()))
        x = self.drop(self.norm(x.add_(1)))
        for _ in range(steps):
            x = self.quantum(x)
        return {"y": x, "calls": self.calls}


def seed_everything():
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(1)


def two_layers():
    return nn.Sequential(FourierQNN(1, depth=1), nn.Linear(1, 1), FourierQNN(1, depth=1))


def hybrid(architecture):
    x = torch.rand(200, 3)
    recipe = defaults.plan(ModelOptions(architecture), x, x.sum(1, keepdim=True), None)
    return defaults.build_network(recipe.network).eval()


@pytest.mark.parametrize("rows", [(2,), (3, 20)])
@pytest.mark.parametrize(
    "build", [lambda: QSPKAN([3, 2, 1]), lambda: hybrid("qsp-kan"), lambda: hybrid("fourier-qnn")]
)
def test_our_own_stacks_buy_a_whole_call_or_nothing(build, rows):
    model, x, calls = build(), torch.rand(*rows, 3), []
    for layer in [each for each in model.modules() if isinstance(each, QuantumLayer)]:
        layer.register_forward_pre_hook(lambda module, _: calls.append(module))
    price = estimate_cost(model, x, IonQEmulator())
    device = set_backend(model, IonQEmulator(max_cost=price.dollars - 0.01))
    with pytest.raises(BudgetExceeded, match=re.escape(str(price))):
        model(x)
    assert device.spent == Cost()
    device.max_cost = price.dollars
    calls.clear()
    model(x)
    assert device.spent == price
    assert (
        len(calls)
        == len(set(calls))
        == len([each for each in model.modules() if isinstance(each, QuantumLayer)])
    )


def test_a_kan_built_on_a_backend_is_held_to_the_budget_as_a_whole():
    model = QSPKAN([1, 2, 1], backend=(device := Exact(max_cost=10)))
    with pytest.raises(BudgetExceeded):
        model(torch.rand(20, 1))
    assert not device.tasks


def test_a_kan_whose_layers_have_backends_of_their_own_checks_them_all():
    model = QSPKAN([1, 2, 1])
    model.layers[0].backend, model.layers[1].backend = (rich := Exact()), Exact(max_cost=1)
    with pytest.raises(BudgetExceeded):
        model(torch.rand(20, 1))
    assert not rich.tasks


def test_a_kan_whose_last_layer_has_diverged_creates_nothing():
    device = set_backend(model := QSPKAN([1, 2, 1]), Exact())
    nn.init.constant_(model.layers[1].angles, torch.nan)
    with pytest.raises(DeviceLimitError, match="weights hold NaN"):
        model(torch.rand(3, 1))
    assert not device.tasks


def test_a_users_model_is_stopped_at_the_layer_that_would_pass_the_cap():
    model = Restless()
    device = set_backend(model, Exact(max_cost=24.9))
    with pytest.raises(BudgetExceeded):
        model(torch.rand(9, 2), steps=4)
    assert (device.spent.dollars, model.calls) == (24.9, 1)


def test_a_backward_pass_that_passes_the_budget_creates_nothing():
    model, x = two_layers(), torch.rand(20, 1)
    step = estimate_cost(model, x, Exact(), backward=True)
    device = set_backend(model, Exact(max_cost=step.dollars - 0.01))
    loss = model(x).sum()
    with pytest.raises(BudgetExceeded) as kept_as_a_notebook_does:
        loss.backward()
    assert device.spent == estimate_cost(model, x, device)
    del loss
    device.max_cost = 1000
    model(x).sum().backward()
    assert device.spent == step + estimate_cost(model, x, device)
    assert "not submitted" in str(kept_as_a_notebook_does.value)


def test_a_users_model_runs_once_for_each_call():
    def observe(model):
        seen, x = [], torch.linspace(0, 1, 18).view(9, 2)
        model.quantum.register_forward_hook(lambda _, __, y: seen.append(y))
        seed_everything()
        return model(x), x, seen, model.draws, model.state_dict()

    plain = Restless()
    planned = copy.deepcopy(plain)
    set_backend(planned, Exact())
    torch.testing.assert_close(observe(planned), observe(plain))


@pytest.mark.parametrize("backward", [False, True])
def test_an_estimate_changes_nothing_and_submits_nothing(backward):
    model, x, device = Restless(), torch.rand(9, 2), Exact()
    before = copy.deepcopy((model.state_dict(), x))
    seed_everything()
    cost = estimate_cost(model, x, device, backward)
    draws = random.random(), np.random.rand(), torch.rand(1)
    seed_everything()
    assert draws == (random.random(), np.random.rand(), torch.rand(1))
    torch.testing.assert_close((model.state_dict(), x), before, atol=0, rtol=0)
    assert (model.calls, model.draws, device.tasks) == (0, [], [])
    assert all(parameter.grad is None for parameter in model.parameters())
    assert model.quantum.backend is not device
    assert "forward" not in vars(model)
    with use_backend(model, device):
        y = model(x)["y"]
        if backward:
            y.sum().backward()
    assert device.spent == cost


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_estimate_is_the_same_in_any_grad_mode(mode):
    model, device = two_layers(), Exact()
    expected = estimate_cost(model, torch.rand(3, 1), device, backward=True)
    with mode():
        assert estimate_cost(model, torch.rand(3, 1), device, backward=True) == expected


def test_a_layer_whose_output_is_detached_has_no_backward_cost():
    class Detach(nn.Module):
        def forward(self, x):
            return x.detach()

    model, x = nn.Sequential(FourierQNN(1), Detach(), nn.Linear(1, 1)), torch.rand(3, 1)
    assert estimate_cost(model, x, Exact(), backward=True).circuits == 1


def test_a_huge_job_is_priced_and_refused_without_building_it():
    layer = FourierQNN(18, backend=(device := Exact(max_cost=10)))
    x = torch.zeros(1, 18).expand(100_000, 18)
    assert estimate_cost(layer, x, device, backward=True).dollars > 1e8
    with pytest.raises(BudgetExceeded, match=r"\$830,000.00"):
        layer(x)


def test_only_backends_that_are_known_to_be_free_cost_nothing():
    layer, x = FourierQNN(1), torch.rand(3, 1)
    for free in (None, "default.qubit", PennyLane("lightning.qubit")):
        assert estimate_cost(layer, x, free) == Cost()
    assert estimate_cost(nn.Linear(1, 1), x, Exact(), backward=True) == Cost()
    unknown = PennyLane("default.qubit")
    unknown.device = "somebody.elses.qpu"
    with pytest.raises(ValueError, match="does not know the prices"):
        estimate_cost(layer, x, unknown)


def test_lazy_modules_work_beside_a_planned_layer():
    model = nn.Sequential(nn.LazyLinear(1), nn.LazyBatchNorm1d(), FourierQNN(1, depth=1))
    device = set_backend(model, Exact())
    assert estimate_cost(model, torch.rand(4, 3), device).tasks == 1
    assert model[0].has_uninitialized_params()
    assert model(torch.rand(4, 3)).shape == (4, 1)
    assert device.spent.tasks == 1


def test_copies_share_the_budget_and_run_their_own_parameters():
    model, x = two_layers(), torch.rand(3, 1)
    device = set_backend(model, Exact(max_cost=40))
    twin = copy.deepcopy(model)
    nn.init.constant_(twin[1].bias, 2)
    assert not torch.allclose(twin(x), model(x))
    with pytest.raises(BudgetExceeded):
        twin(x)
    assert device.spent.dollars == 33.2


def test_set_backend_changes_nothing_but_the_layers_backends():
    def attributes():
        return [copy.copy(vars(module)) | {"_backend": None} for module in model.modules()]

    model = nn.Sequential(two_layers(), QSPKAN([1, 2, 1], 2))
    before = attributes()
    set_backend(model, IonQEmulator(seed=0))
    assert attributes() == before
    x = torch.rand(3, 1)
    assert torch.equal(pickle.loads(pickle.dumps(model))(x), model(x))


def test_threads_may_call_and_price_one_model_at_once():
    def call(_):
        model(torch.rand(3, 1))
        return estimate_cost(model, torch.rand(3, 1), device)

    model, seen = two_layers(), []
    model.register_forward_hook(lambda *_: seen.append(1))
    device = set_backend(model, Exact())
    with ThreadPool(4) as pool:
        prices = pool.map(call, range(8))
    assert {price.dollars for price in prices} == {16.6}
    assert (len(seen), len(device.tasks)) == (8, 16)
    assert model[0].backend is model[2].backend is device


def test_use_backend_works_without_a_with_block():
    use_backend(layer := FourierQNN(1), device := Exact())
    assert layer.backend is device


def test_torch_func_transforms_are_refused_before_anything_is_spent():
    layer = FourierQNN(1, backend=(device := Exact()))
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.vmap(layer)(torch.rand(3, 1))
    assert not device.tasks


def test_a_compiled_model_is_measured_and_billed_like_a_plain_one():
    model, x = nn.Sequential(FourierQNN(1, depth=1), QSPKAN([1, 1, 1], 2)), torch.rand(3, 1)
    expected = model(x)
    device = set_backend(model, Exact())
    torch.testing.assert_close(torch.compile(model, backend="eager")(x), expected)
    assert device.spent == estimate_cost(model, x, device)


def test_placeholders_pass_a_models_own_checks_on_its_values():
    class Spread(nn.Module):
        def forward(self, y):
            return torch.distributions.Normal(y / y.std(0), y.abs()).mean

    model, x = nn.Sequential(FourierQNN(1), Spread()), torch.rand(3, 1)
    assert estimate_cost(model, x, Exact()).tasks == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("features", [1, 9])
def test_the_sanity_check_of_a_users_own_trainer_spends_nothing(features):
    from lightning import LightningModule, Trainer

    class Own(LightningModule):
        def validation_step(self, x, _):
            seen.append((network(x), device.spent.tasks))

        def training_step(self, x, _):
            return None

        def configure_optimizers(self):
            return torch.optim.SGD(network.parameters())

    seen, x = [], torch.rand(1, features)
    network = nn.Sequential(FourierQNN(features, depth=1))
    exact = network(x) if features == 1 else None
    # The wide circuit is too slow to emulate, so its budget stops the real validation.
    device = set_backend(network, Exact(max_cost=10 if features == 1 else 0))
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    trainer = Trainer(max_epochs=1, accelerator="cpu", enable_checkpointing=False, **quiet)
    with nullcontext() if features == 1 else pytest.raises(BudgetExceeded):
        trainer.fit(Own(), [x], torch.utils.data.DataLoader(x))
    assert [tasks for _, tasks in seen] == ([0, 1] if features == 1 else [0])
    if exact is not None:
        torch.testing.assert_close(seen[0][0], exact)
