"""The journal stays small, loses nothing that matters, and opens in every released format."""

import hashlib
import json
import os
import pickle
import signal
import time
from pathlib import Path
from unittest import mock

import pytest

from qtorch.backends import BudgetExceeded, Cost, IonQ
from qtorch.hardware.braket import journal
from qtorch.hardware.braket.journal import Journal
from qtorch.hardware.braket.ledger import Ledger, PaidCall
from qtorch.hardware.braket.processes import Process
from qtorch.hardware.braket.records import Entry, Records, Run
from tests.hardware.braket import service
from tests.hardware.braket.devices import ARNS
from tests.hardware.braket.service import days_later, exit_code, fork, interrupt, readings, task
from tests.hardware.braket.stand_in import ACCOUNT

braket = service.braket
FIXTURES = Path(__file__).parents[2] / "fixtures"
DOLLAR, DAY = Cost(1, 1, 1, 100), 86_400


def spend(ledger, tasks):
    ledger.reserve(call := PaidCall(), [(str(key), DOLLAR) for key in range(tasks)])
    ledger.finish(call, None)


def new_ledger(cap=1000, resume=True):
    return Ledger(Journal(), "device", cap, resume)


def test_finished_runs_leave_a_small_file_and_live_ones_their_budget_and_tasks(braket):
    spend(live := new_ledger(10), 9)
    interrupt(braket, lambda: readings(IonQ(10)))
    for _ in range(3):
        assert exit_code(fork(lambda: spend(new_ledger(), 300))) == 0
        assert len(Journal().read().entries) == 10
    assert Journal().path.stat().st_size < 10_000
    with pytest.raises(BudgetExceeded):
        spend(live, 2)
    readings(IonQ(10))
    assert len(braket.tasks) == 1


def test_a_pickle_still_knows_what_its_settled_run_spent_before_and_after_it(braket, tmp_path):
    def save_halfway():
        spend(ledger := new_ledger(), 100)
        (tmp_path / "ledger").write_bytes(pickle.dumps(ledger))
        spend(ledger, 200)

    assert exit_code(fork(save_halfway)) == 0
    with days_later(1000):
        assert exit_code(fork(lambda: spend(new_ledger(), 300))) == 0
    assert not Journal().read().entries
    assert pickle.loads((tmp_path / "ledger").read_bytes()).spent() == 300 * DOLLAR


@pytest.mark.parametrize(
    ("run", "entry", "days", "kept"),
    [
        ({}, {}, 0, (1, 0)),
        ({}, {}, 2, (0, 0)),
        ({"pickled": True}, {}, 999, (1, 0)),
        ({"ended": None}, {}, 999, (1, 1)),
        ({"ended": 0.0}, {}, 89, (1, 1)),
        ({"ended": 0.0}, {}, 91, (0, 0)),
        ({}, {"state": "stranded"}, 89, (1, 1)),
        ({}, {"state": "stranded"}, 91, (0, 0)),
        ({}, {"state": "open", "downloaded": False}, 999, (1, 1)),
    ],
)
def test_what_is_forgotten_and_when(run, entry, days, kept):
    then = time.time() - days * DAY
    run = {"process": Process.current(), "ended": then, "pickled": False} | run
    entry = {"state": "delivered", "downloaded": True, "reserved": then} | entry
    records = Records(
        {"run": Run("run", "run", "", **run)}, {"token": Entry("key", 0, "run", 1, 1, 100, **entry)}
    ).pruned()
    assert (len(records.runs), len(records.entries)) == kept


def test_a_kill_while_the_file_is_rewritten_loses_nothing(braket):
    def doomed():
        write = journal._write

        def tear(file, records):
            if file.name.endswith(".new"):
                os.write(file.fileno(), b'{"version": 2, "ru')
                os.kill(os.getpid(), signal.SIGKILL)
            write(file, records)

        journal._write = tear
        spend(new_ledger(), 300)

    assert exit_code(fork(doomed)) == -signal.SIGKILL
    assert len(Journal().read().entries) == 300
    spend(new_ledger(), 1)


def test_each_line_is_parsed_once(braket):
    spend(ledger := new_ledger(), 50)
    with mock.patch.object(json, "loads", wraps=json.loads) as loads:
        for _ in range(10):
            spend(ledger, 1)
    assert loads.call_count == 20


def test_a_journal_of_format_1_opens(tmp_path):
    Journal(tmp_path).path.write_bytes((FIXTURES / "ionq-journal-1.jsonl").read_bytes())
    records = Journal(tmp_path).read()
    (run,) = records.runs.values()
    assert (run.process.host, run.ended) == ("example", None)
    failed, retry, queued = records.entries.values()
    assert [failed.state, retry.state, queued.state] == ["failed", "delivered", "open"]
    assert retry.retry_of == failed.arn != retry.arn
    assert queued.cost == Cost(8.30, tasks=1, circuits=1, shots=100)


def test_a_journal_of_format_2_opens(tmp_path):
    Journal(tmp_path).path.write_bytes((FIXTURES / "ionq-journal-2.jsonl").read_bytes())
    records = Journal(tmp_path).read()
    settled, killed = records.runs.values()
    assert (settled.settled, settled.pickled, killed.ended) == (300 * DOLLAR, True, None)
    partial, retry = records.entries.values()
    assert (partial.circuits, partial.downloaded, retry.circuits) == (3, True, 1)
    assert (retry.retry_of, retry.is_outstanding) == (partial.arn, True)


def test_a_run_of_format_1_resumes_with_its_budget(braket):
    """A key holds the stand-in's port, so the fixture's queued task is given a key and an ARN."""
    interrupt(braket, lambda: readings(IonQ(10)))
    text = (FIXTURES / "ionq-journal-1.jsonl").read_text()
    (queued,) = json.loads(text.splitlines()[-1])["entries"].values()
    bucket = f"amazon-braket-us-east-1-{ACCOUNT}"
    where = os.environ["AWS_ENDPOINT_URL"], ARNS["Forte-1"], bucket, "tasks", 0, 100, False
    released_key = hashlib.sha256(f"{where}{[('ry', q, 1.5) for q in range(8)]}".encode())
    text = text.replace(queued["key"], released_key.hexdigest())
    Journal().path.write_text(text.replace(queued["arn"], *braket.tasks))
    readings(backend := IonQ(30))
    assert (backend.spent.dollars, len(braket.tasks)) == (24.90, 1)
    with pytest.raises(BudgetExceeded):
        readings(backend, task(2))
