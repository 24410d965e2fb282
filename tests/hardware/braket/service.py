"""What the tests of `IonQ` share: a small task, a stand-in, and processes that can be killed."""

import multiprocessing
import os
import signal
import time
from unittest import mock

import pytest

from qtorch.hardware.program import Program, Task
from qtorch.ir.gates import Gate
from tests.hardware.braket.stand_in import stand_in


@pytest.fixture
def braket():
    with stand_in() as service:
        yield service


def task(angle=1.5, programs=1):
    """$8.30 of shots on eight qubits, so that two runs of it never give the same outcomes."""
    program = Program(8, tuple(Gate("ry", (qubit,), angle) for qubit in range(8)))
    return Task((program,) * programs, shots=100)


def readings(backend, *tasks):
    """Outcomes as plain data that can be compared."""
    outcomes = backend.execute(tasks or [task()])
    return [(each.bits.tolist(), each.frequencies.tolist()) for each in outcomes]


def fork(function, *args):
    """Start a process. Forking spares each test the seconds that imports take."""
    child = multiprocessing.get_context("fork").Process(target=function, args=args, daemon=True)
    child.start()
    return child


def exit_code(child):
    child.join(60)
    return child.exitcode


def signal_at(braket, operation, count, pid, number=signal.SIGKILL):
    """Signal a process while the stand-in handles the count-th next request of this kind."""
    target = braket.requests[operation] + count

    def hook():
        if braket.requests[operation] == target:
            os.kill(pid(), number)

    braket.hooks[operation] = hook


def interrupt(braket, function, at_poll=1):
    """Press Ctrl-C while `function` waits for its tasks."""
    signal_at(braket, "get", at_poll, os.getpid, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        function()


def days_later(days):
    return mock.patch("time.time", return_value=time.time() + days * 86_400)
