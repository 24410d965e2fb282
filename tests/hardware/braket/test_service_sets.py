"""A set fails program by program, and cancelling is only a request. Neither wastes a result."""

import math

import pytest
import torch

import qtorch
from qtorch.backends import Braket, IonQ, ServiceError, TaskFailed
from qtorch.hardware.braket.queued import cancel_tasks, list_tasks
from qtorch.hardware.program import Program, Task
from qtorch.ir.gates import Gate
from tests.hardware.braket.replies import failure
from tests.hardware.braket.service import interrupt, readings, task
from tests.hardware.braket.stand_in import stand_in

#: Program k always reads as the number k.
COUNTING = Task(
    tuple(
        Program(2, tuple(Gate("rx", (wire,), math.pi * int(f"{k:02b}"[wire])) for wire in (0, 1)))
        for k in range(4)
    ),
    shots=100,
)


@pytest.fixture
def braket():
    with stand_in(program_sets=True) as service:
        yield service


def count(backend):
    return [round(each.frequencies @ each.bits @ [2, 1]) for each in backend.execute([COUNTING])]


def sizes(braket):
    return [len(each.programs) for each in braket.tasks.values()]


def shorten(reading):
    reading["measurementProbabilities"] = {"00": 0.5, "1": 0.5}


def test_only_the_programs_that_failed_are_bought_again(braket):
    braket.fates, backend = [{0: failure(), 2: shorten}], IonQ(100)
    assert count(backend) == [0, 1, 2, 3]
    assert sizes(braket) == [4, 2]
    assert backend.spent.dollars == braket.bill == 48.60
    count(backend)
    assert sizes(braket) == [4, 2, 4]


@pytest.mark.parametrize("device", ["Garnet", "Cepheus", "Ibex"])
def test_every_vendors_sets_are_listed_picked_up_and_mended(braket, device):
    layer, x = qtorch.FourierQNN(1), torch.linspace(0, 5, 4)[:, None]
    exact, braket.fates = layer(x), [{1: failure()}]
    layer.backend = Braket(200, device, shots=1000, pack=False)
    interrupt(braket, lambda: layer(x))
    assert [each.status.state for each in list_tasks()] == ["COMPLETED"]
    torch.testing.assert_close(layer(x), exact, atol=4 / math.sqrt(1000), rtol=0)
    assert sizes(braket) == [4, 1]
    assert layer.backend.spent.dollars == braket.bill


def test_each_call_buys_one_retry_and_keeps_what_it_gave(braket):
    braket.fates, backend = [{1: failure(), 3: failure()}, failure(), "FAILED"], IonQ(100)
    for bought in ([4, 2], [4, 2, 1]):
        with pytest.raises(TaskFailed, match="one retry"):
            count(backend)
        assert sizes(braket) == bought
    assert count(IonQ(100)) == [0, 1, 2, 3]
    assert sizes(braket) == [4, 2, 1, 1]


@pytest.mark.parametrize("others", [[], [1, 2, 3]])
def test_a_failure_that_is_not_retryable_buys_nothing(braket, others):
    braket.fates = [{0: failure(retryable=False)} | dict.fromkeys(others, failure())]
    for _ in range(2):
        with pytest.raises(TaskFailed, match=r"cannot be compiled.*would not help"):
            count(IonQ(100))
    assert sizes(braket) == [4]
    assert count(IonQ(100, resume=False)) == [0, 1, 2, 3]


def test_good_programs_wait_for_a_cap_that_allows_the_retry(braket):
    braket.fates, backend = [failure()], IonQ(32.30)
    with pytest.raises(TaskFailed, match="pass max_cost"):
        count(backend)
    backend.max_cost = 40.60
    assert count(backend) == [0, 1, 2, 3]
    assert backend.spent.dollars == braket.bill == 40.60


def test_an_interrupted_retry_is_picked_up(braket):
    braket.fates = [failure()]
    interrupt(braket, lambda: count(IonQ(50)), at_poll=2)
    assert count(IonQ(50)) == [0, 1, 2, 3]
    assert sizes(braket) == [4, 1]


def test_what_ran_of_a_cancelled_set_is_kept(braket):
    interrupt(braket, lambda: count(IonQ(50)))
    with braket.lock:
        (stored,) = braket.tasks.values()
        stored.status, stored.successes = "CANCELLED", 3
        del stored.files["programs/3/executables/0.json"]
    cancel_tasks()
    assert count(IonQ(50)) == [0, 1, 2, 3]
    assert sizes(braket) == [4, 1]


@pytest.mark.parametrize(("end", "tasks"), [("COMPLETED", 1), ("CANCELLED", 2)])
def test_a_task_that_is_being_cancelled_is_listed_and_waited_for(braket, end, tasks):
    braket.hold, braket.cancelling = True, end
    interrupt(braket, lambda: readings(IonQ(20)))
    for shown in (cancel_tasks, list_tasks, cancel_tasks):
        assert "CANCELLING  $8.30  (it may still complete" in str(*shown())
    polls = braket.requests["get"]
    braket.hooks["get"] = lambda: setattr(braket, "hold", braket.requests["get"] < polls + 3)
    assert readings(IonQ(20))
    assert (len(braket.tasks), list_tasks()) == (tasks, [])


def test_a_sibling_that_outlives_its_cancellation_is_not_bought_again(braket):
    braket.errors["create"] = [None, "ValidationException"]
    braket.hold, braket.cancelling = True, "COMPLETED"
    with pytest.raises(ServiceError, match="ValidationException") as refusal:
        readings(IonQ(20), task(1), task(2))
    assert "billed if they run" in refusal.value.__notes__[0]
    braket.hold = False
    readings(IonQ(20), task(1), task(2))
    assert len(braket.tasks) == 2
