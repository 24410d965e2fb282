"""A run that is cut short and run again pays for nothing twice, and forgets nothing."""

import json
import os
import signal
import time

import pytest
import torch
from torch import nn

import qtorch
from qtorch.backends import BudgetExceeded, IonQ, ServiceError
from qtorch.hardware.braket import journal
from qtorch.hardware.braket.journal import Journal
from qtorch.hardware.braket.queued import cancel_tasks, list_tasks
from tests.hardware.braket import service
from tests.hardware.braket.service import exit_code, fork, interrupt, readings, signal_at, task

braket = service.braket


def command(cap=33.20):
    """Three calls and four tasks. The last depends on which shots the first two got."""
    backend = IonQ(cap)
    first, second = readings(backend), readings(backend, task(), task(2))
    readings(backend, task(sum(map(sum, first[0][0])) / 100 + sum(map(sum, second[0][0])) / 1e5))
    return backend


def kill(braket, operation, count, function=command):
    with braket.lock:
        signal_at(braket, operation, count, lambda: child.pid)
        child = fork(function)
    assert exit_code(child) == -signal.SIGKILL


@pytest.mark.parametrize(
    ("operation", "count"),
    [("create", 1), ("created", 2), ("created", 4), ("get", 1), ("object", 3)],
)
def test_a_command_killed_during_a_request_pays_once(braket, operation, count):
    kill(braket, operation, count)
    assert command().spent.dollars == braket.bill == 33.20


@pytest.mark.parametrize("write", range(1, 16))
def test_a_command_killed_halfway_through_any_write_pays_once(braket, write):
    def doomed():
        append, writes = journal._write, iter(range(1, 99))

        def tear(file, changes):
            if next(writes) == write:
                os.write(file.fileno(), b'{"version": 1, "ru')
                os.kill(os.getpid(), signal.SIGKILL)
            append(file, changes)

        journal._write = tear
        command()

    assert exit_code(fork(doomed)) == -signal.SIGKILL
    assert command().spent.dollars == braket.bill == 33.20


def test_a_command_killed_again_while_resuming_pays_once(braket):
    kill(braket, "created", 4)
    kill(braket, "object", 2)
    assert command().spent.dollars == braket.bill == 33.20


def test_a_command_that_crashed_after_its_calls_replays_them_and_then_is_done(braket):
    assert exit_code(fork(lambda: command().no_such_thing)) == 1
    assert exit_code(fork(command)) == 0
    assert braket.bill == 33.20
    assert exit_code(fork(command)) == 0
    assert braket.bill == 66.40


def test_a_run_that_resumed_from_the_middle_and_finished_leaves_nothing_to_replay(braket):
    def steps(*angles):
        with (backend := IonQ(20)).call():
            for angle in angles:
                readings(backend, task(angle))

    kill(braket, "created", 2, lambda: steps(1, 2))
    assert exit_code(fork(steps, 2)) == 0
    assert len(braket.tasks) == 2
    steps(1, 2)
    assert len(braket.tasks) == 4


def test_a_resumed_run_inherits_what_it_does_not_ask_for_again(braket, capsys):
    kill(braket, "created", 3)
    backend = IonQ(33)
    readings(backend, task(2))
    assert backend.spent.dollars == 24.90
    assert "other spending, $16.60" in capsys.readouterr().err
    with pytest.raises(BudgetExceeded) as refusal:
        readings(backend, task(3))
    assert "resume=False" in refusal.value.__notes__[0]


def test_replaying_a_finished_call_counts_its_price_and_nothing_else(braket, capsys):
    kill(braket, "created", 3)
    readings(backend := IonQ(16.60))
    assert (backend.spent.dollars, len(braket.tasks)) == (8.30, 3)
    assert time.strftime("paid for on %Y-") in capsys.readouterr().err
    readings(backend, task(3))


def test_other_work_neither_takes_nor_pays_for_an_interrupted_run_but_tells_of_it(braket, capsys):
    kill(braket, "get", 1)
    for backend, work in [(IonQ(20), task(3)), (IonQ(20, resume=False), task())]:
        readings(backend, work), readings(backend, work)
        assert backend.spent.dollars == 16.60
        assert capsys.readouterr().err.count("left tasks of $8.30") == 1
    assert len(braket.tasks) == 5


def test_tasks_whose_arns_a_kill_lost_are_found_and_cancelled(braket):
    braket.hold = True
    kill(braket, "created", 1, lambda: readings(IonQ(20), task(1), task(2)))
    assert [each.status.state for each in cancel_tasks()] == ["CANCELLED", "NEVER CREATED"]
    assert [each.status for each in braket.tasks.values()] == ["CANCELLED"]
    assert list_tasks() == []


def test_tasks_left_by_other_work_do_not_let_half_a_call_past_the_budget(braket):
    model = qtorch.QSPKAN([1, 1, 1])
    backend = qtorch.set_backend(model, IonQ(20))
    interrupt(braket, lambda: readings(backend))
    with pytest.raises(BudgetExceeded, match=r"\$16.60"):
        model(torch.randn(3, 1))
    assert len(braket.tasks) == 1


def test_a_block_that_is_tried_again_draws_the_same_spsa_directions(braket):
    layer, x = qtorch.FourierQNN(1, depth=1), torch.randn(1, 1)
    backend = qtorch.set_backend(layer, IonQ(16.60, gradient="spsa"))
    for _ in range(2):
        with pytest.raises(SystemExit), backend.call():  # noqa: PT012
            layer(x).sum().backward()
            raise SystemExit
    assert braket.bill == 16.60


def test_a_finished_call_takes_fresh_shots_and_an_interrupted_one_does_not(braket):
    backend = IonQ(24.90)
    first = readings(backend)
    interrupt(braket, lambda: readings(backend))
    second = readings(backend)
    assert len(braket.tasks) == 2
    assert len({str(first), str(second), str(readings(backend))}) == 3


def test_a_new_backend_in_the_same_process_resumes_a_whole_command(braket):
    interrupt(braket, command, at_poll=3)
    assert command().spent.dollars == braket.bill == 33.20


def test_ctrl_c_in_the_second_layer_does_not_pay_for_the_first_again(braket):
    model = nn.Sequential(qtorch.FourierQNN(1), qtorch.FourierQNN(1))
    qtorch.set_backend(model, IonQ(16.60))
    x = torch.randn(3, 1)
    interrupt(braket, lambda: model(x), at_poll=2)
    assert len(braket.tasks) == 2
    model(x)
    assert len(braket.tasks) == 2
    with pytest.raises(BudgetExceeded):
        model(x)


@pytest.mark.parametrize("gradient", ["parameter-shift", "spsa"])
def test_ctrl_c_in_a_backward_pass_keeps_its_tasks(braket, gradient):
    layer, x = qtorch.FourierQNN(1, depth=1), torch.randn(1, 1)
    layer.backend = IonQ(100, gradient=gradient)
    loss = layer(x).sum()
    interrupt(braket, lambda: loss.backward(retain_graph=True))
    created = len(braket.tasks)
    loss.backward()
    assert len(braket.tasks) == created > 1


def test_gradient_circuits_are_bought_by_a_node_on_the_cpu(braket):
    """Autograd runs such a node on the calling thread. On a GPU's thread, Ctrl-C could not act."""

    class OnAnotherDevice(torch.Tensor):
        """Stays a subclass through every operation, as a device does, except for `cpu()`."""

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    layer = qtorch.FourierQNN(1, depth=1, backend=IonQ(100))
    layer.weight = nn.Parameter(layer.weight.detach().as_subclass(OnAnotherDevice))
    y = layer(torch.randn(1, 1).as_subclass(OnAnotherDevice))
    node = y.grad_fn
    while "Measured" not in type(node).__name__:
        node = node.next_functions[0][0]
    assert [type(tensor) for tensor in node.saved_tensors] == [torch.Tensor] * 2


def test_a_block_finishes_as_one(braket):
    backend = IonQ(20)
    with pytest.raises(SystemExit), backend.call():  # noqa: PT012
        first = readings(backend)
        raise SystemExit(1)
    assert readings(backend) == first != readings(backend)


def test_finished_tasks_are_collected_from_a_device_that_went_offline(braket):
    interrupt(braket, lambda: readings(IonQ(10)))
    braket.status = "OFFLINE"
    assert readings(IonQ(10))


def test_each_rank_gets_its_own_tasks_back(braket):
    def as_rank(rank):
        os.environ["RANK"] = str(rank)
        with (backend := IonQ(20)).call():
            seen.append(readings(backend))
            raise SystemExit

    seen = []
    for rank in (0, 1, 1, 0):
        with pytest.raises(SystemExit):
            as_rank(rank)
    assert seen[0] == seen[3] != seen[1] == seen[2]


@pytest.mark.parametrize(
    ("content", "reason"),
    [("junk\n", "damaged"), (json.dumps({"version": 3}) + "\n", "Upgrade")],
)
def test_a_journal_that_cannot_be_read_stops_all_spending_and_is_left_alone(
    braket, content, reason
):
    Journal().path.write_text(content)
    with pytest.raises(ServiceError, match=reason):
        readings(IonQ(10))
    assert not braket.tasks
    assert Journal().path.read_text() == content


def test_a_journal_that_cannot_be_written_stops_all_spending(braket, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ServiceError, match="cannot be used"):
        readings(IonQ(10, journal=tmp_path / "file"))
    assert not braket.tasks
