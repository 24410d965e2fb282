"""Whatever befalls a command, and however often, it passes no cap and pays for nothing twice."""

import os
import pickle
import signal
import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from qtorch.backends import BudgetExceeded, IonQ, ServiceError
from qtorch.hardware.braket.queued import cancel_tasks
from qtorch.hardware.program import Task
from tests.hardware.braket import replies
from tests.hardware.braket.service import exit_code, fork, signal_at, task
from tests.hardware.braket.stand_in import stand_in

#: The angles of the programs of each task of each call. All differ. Together they cost $65.20.
CALLS = [[[1, 2, 3]], [[4], [5, 6]], [[7, 8]]]
REFUSED = 3

FATES = {
    "fine": None,
    "failed": "FAILED",
    "cancelled": "CANCELLED",
    "first fails": {0: replies.failure()},
    "two fail": {0: replies.failure(), 1: replies.failure()},
}
MISHAPS = st.tuples(
    st.sampled_from(["SIGKILL", "SIGINT", "ExpiredTokenException", "InternalServiceException"]),
    st.sampled_from(["create", "created", "get", "object"]),
    st.integers(1, 4),
    st.sampled_from(["nothing", "tokens expire", "CANCELLED", "COMPLETED"]),
)


def command(make_backend, enclosed):
    sys.stderr, time.sleep = open(os.devnull, "w"), lambda seconds: None  # noqa: SIM115
    backend = make_backend()
    try:
        with backend.call() if enclosed else nullcontext():
            for call in CALLS:
                sets = [sum((task(angle).programs for angle in angles), ()) for angles in call]
                backend.execute([Task(programs, 100) for programs in sets])
    except (BudgetExceeded, ServiceError) as error:
        if isinstance(error, BudgetExceeded) or "pass max_cost" in str(error):
            sys.exit(REFUSED)
        raise


def usable_results(braket):
    """For each program, how many of the tasks that hold it gave a result, or still may."""
    found = Counter()
    for each in braket.tasks.values():
        for k, program in enumerate(each.programs):
            reading = each.files.get(f"programs/{k}/executables/0.json", "")
            found[program["source"]] += each.status not in ("FAILED", "CANCELLED") and (
                "failureMetadata" not in reading
            )
    return found


@settings(max_examples=8)
@example(
    1000, True, False, ["two fail", "first fails"], [("SIGKILL", "created", 2, "tokens expire")]
)
@example(74, True, True, ["fine", "failed"], [("SIGINT", "created", 3, "COMPLETED")])
@given(
    cap=st.just(1000) | st.integers(60, 110),
    same_budget=st.booleans(),
    enclosed=st.booleans(),
    fates=st.lists(st.sampled_from(list(FATES)), max_size=5),
    mishaps=st.lists(MISHAPS, min_size=1, max_size=3),
)
def test_no_cap_is_passed_and_nothing_is_paid_twice(cap, same_budget, enclosed, fates, mishaps):
    with stand_in(program_sets=True) as braket:
        saved = Path(os.environ["QTORCH_JOURNAL"]) / "backend"
        exit_code(fork(lambda: saved.write_bytes(pickle.dumps(IonQ(cap)))))
        braket.fates = [FATES[name] for name in fates]

        def make_backend():
            return pickle.loads(saved.read_bytes()) if same_budget else IonQ(cap)

        for what, operation, count, then in mishaps + [(None, None, 0, None)] * (1 + len(fates)):
            billed = 0 if same_budget else braket.bill
            with braket.lock:
                braket.hooks.clear(), braket.errors.clear()
                child = fork(command, make_backend, enclosed)
                if what in ("SIGKILL", "SIGINT"):
                    signal_at(braket, operation, count, lambda c=child: c.pid, signal.Signals[what])
                elif what:
                    # AWS refuses no request that has had its effect, but its reply can be lost.
                    code = "InternalServiceException" if operation == "created" else what
                    braket.errors[operation] = [None] * (count - 1) + [code]
            ended = exit_code(child)
            with braket.lock:
                braket.hooks.clear(), braket.errors.clear()
                assert round(braket.bill - billed, 6) <= cap
                assert max(usable_results(braket).values(), default=0) <= 1
            if ended in (0, REFUSED):
                break
            if then == "tokens expire":
                braket.tokens.clear()
            elif then in ("CANCELLED", "COMPLETED"):
                braket.hold, braket.cancelling = True, then
                cancel_tasks()
                braket.hold = False
        assert ended == 0 or (ended == REFUSED and cap < 1000)
        if ended == 0:
            assert list(usable_results(braket).values()) == [1] * 8
