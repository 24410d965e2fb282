"""What a refused or interrupted call of a user's model measured is not paid for again."""

import signal

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import qtorch
from qtorch import FourierQNN
from qtorch.backends import BudgetExceeded, DeviceLimitError, IonQ, IonQEmulator
from tests.hardware.braket import service
from tests.hardware.braket.service import exit_code, fork, interrupt, signal_at
from tests.hardware.braket.stand_in import stand_in

braket = service.braket
X = torch.linspace(0, 3, 20)[:, None]
STEP = 8.30


class Recurrent(nn.Module):
    """Measures the same nodes at every step, so that its circuits do not tell steps apart."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.seen = FourierQNN(1, depth=1), []

    def forward(self, x, steps=3):
        for _ in range(steps):
            x = self.cell(x)
            self.seen.append(tuple(x.flatten().tolist()))
        return x


@pytest.mark.parametrize("make", [IonQ, lambda cap: IonQEmulator(max_cost=cap)])
@settings(max_examples=5)
@given(steps=st.integers(1, 3), paid=st.integers(0, 5), refusals=st.integers(1, 2))
def test_a_repeat_pays_only_for_the_rest_and_every_other_call_takes_fresh_shots(
    make, steps, paid, refusals
):
    with stand_in():
        model = Recurrent()
        backend = qtorch.set_backend(model, make(paid * STEP + 1))
        finished, kept = divmod(paid, steps)
        for _ in range(finished):
            model(X, steps)
        for _ in range(refusals):
            with pytest.raises(BudgetExceeded):
                model(X, steps)
        backend.max_cost = (finished + 1) * steps * STEP + 1
        model(X, steps)
        assert model.seen[-steps:][:kept] == model.seen[paid - kept : paid]
        backend.max_cost = 1000
        model(X, steps)
        assert backend.spent.tasks == len(set(model.seen)) == (finished + 2) * steps


def test_a_new_process_repeats_a_call_whose_refusal_was_caught(braket):
    def script(cap):
        qtorch.set_backend(model := Recurrent(), IonQ(cap))
        try:
            model(X)
        except BudgetExceeded:
            print("Too dear.")

    bills = [(exit_code(fork(script, cap)), len(braket.tasks)) for cap in (20, 25, 25)]
    assert bills == [(0, 2), (0, 3), (0, 6)]


def test_a_refusal_inside_a_longer_call_is_repeated_there(braket):
    with (backend := qtorch.set_backend(model := Recurrent(), IonQ(20))).call():
        with pytest.raises(BudgetExceeded, match="results are kept"):
            model(X)
        backend.max_cost = 25
        model(X)
    assert len(braket.tasks) == 3


def test_a_layer_that_another_device_refuses_keeps_the_results_before_it(braket):
    wide = FourierQNN(19, backend=IonQEmulator())
    model = nn.Sequential(FourierQNN(1, backend=IonQ(10)), nn.Linear(1, 19), wide)
    with pytest.raises(DeviceLimitError):
        model(X)
    model[:2](X)
    assert len(braket.tasks) == 1


def three_layers():
    """On too few rows for nodes, a layer's circuits hold the shots of the one before it."""
    torch.manual_seed(0)
    frozen = FourierQNN(1, depth=1).requires_grad_(False)
    return nn.Sequential(frozen, FourierQNN(1, depth=1), FourierQNN(1, depth=1))


@pytest.mark.parametrize("make", [IonQ, lambda cap: IonQEmulator(max_cost=cap)])
def test_a_step_whose_backward_pass_was_refused_keeps_its_forward_pass(braket, make):
    backend = qtorch.set_backend(model := three_layers(), make(3 * STEP + 1))
    step = qtorch.estimate_cost(model, X[:2], backend, backward=True)
    for _ in range(2):
        with pytest.raises(BudgetExceeded, match="results are kept"):
            (first := model(X[:2])).sum().backward()
    backend.max_cost = 2 * step.dollars
    (second := model(X[:2])).sum().backward()
    assert torch.equal(first, second)
    assert backend.spent == step
    model(X[:2]).sum().backward()
    assert backend.spent == 2 * step


def test_a_step_whose_backward_pass_was_interrupted_is_paid_for_once(braket):
    backend = qtorch.set_backend(model := three_layers(), IonQ(1000, gradient="spsa"))
    interrupt(braket, model(X[:2]).sum().backward)
    model(X[:2]).sum().backward()
    assert braket.bill == qtorch.estimate_cost(model, X[:2], backend, backward=True).dollars


def fit(backend=None, in_step=False):
    """Three steps of two tasks each, in a Trainer of the user's own."""
    from lightning import LightningModule, Trainer

    class Own(LightningModule):
        def training_step(self, x, _):
            if not in_step:
                return self.network(x, 1).square().mean()
            with backend.call(), qtorch.use_backend(self, backend):
                return self.network(x, 1).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    model, backend = Own(), backend or IonQ(6 * STEP + 1, gradient="spsa")
    model.network = Recurrent()
    qtorch.set_backend(model, None if in_step else backend)
    batches = torch.utils.data.DataLoader([X] * 3, batch_size=None)
    Trainer(max_epochs=1, accelerator="cpu", barebones=True).fit(model, batches)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_step", [False, True])
def test_a_fit_that_sigterm_ends_pays_once_and_a_finished_one_again(braket, in_step):
    import lightning  # noqa: F401  Once, rather than in each process.

    with braket.lock:
        signal_at(braket, "created", 3, lambda: child.pid, signal.SIGTERM)
        child = fork(fit, None, in_step)
    assert exit_code(child) is not None
    assert len(braket.tasks) == 4
    for tasks in (6, 12):
        assert exit_code(fork(fit, None, in_step)) == 0
        assert len(braket.tasks) == tasks


@pytest.mark.filterwarnings("ignore")
def test_a_fit_that_was_refused_is_repeated_on_the_same_backend(braket):
    with pytest.raises(BudgetExceeded):
        fit(backend := IonQ(3 * STEP + 1, gradient="spsa"))
    backend.max_cost = 6 * STEP + 1
    fit(backend)
    assert len(braket.tasks) == 6
