"""A Hybrid Job that starts from another's checkpoints continues its tasks and its budget."""

import os
import pickle
import signal
import socket
import tempfile
import uuid
from contextlib import contextmanager
from unittest import mock

import pytest

from qtorch.backends import Braket, BudgetExceeded, IonQ, ServiceError
from qtorch.hardware.braket.journal import Journal
from tests.hardware.braket import service
from tests.hardware.braket.devices import ARNS
from tests.hardware.braket.service import days_later, exit_code, fork, interrupt, readings, task
from tests.hardware.braket.test_journal_file import new_ledger, spend
from tests.hardware.braket.test_service_budget import DDP, spend_all
from tests.hardware.braket.test_service_journal import command, kill
from tests.training.commands import newest_run, run, stored

braket = service.braket


@pytest.fixture
def job(braket, tmp_path):
    """Enter a new job. It has only the name and the checkpoints of the earlier jobs."""
    del os.environ["QTORCH_JOURNAL"]

    @contextmanager
    def enter(device=ARNS["Forte-1"]):
        token, home = uuid.uuid4().hex, tempfile.mkdtemp(dir=tmp_path)
        settings = {
            "HOME": home,
            "XDG_STATE_HOME": home,
            "AMZN_BRAKET_JOB_NAME": "training",
            "AMZN_BRAKET_JOB_TOKEN": token,
            "AMZN_BRAKET_DEVICE_ARN": device,
            "AMZN_BRAKET_CHECKPOINT_DIR": str(tmp_path / "checkpoints"),
            "AMZN_BRAKET_TASK_RESULTS_S3_URI": f"s3://amazon-braket-a/jobs/{token}/tasks",
        }
        host = mock.patch.object(socket, "gethostname", return_value=os.path.basename(home))
        with mock.patch.dict(os.environ, settings), host:
            yield token

    return enter


def test_the_device_and_the_folders_are_the_jobs(braket, job, tmp_path):
    with job(ARNS["Forte-Enterprise-1"]) as token:
        assert IonQ(10).device == "Forte-Enterprise-1"
        readings(Braket(10))
    (created,) = braket.tasks.values()
    assert created.request["deviceArn"] == ARNS["Forte-Enterprise-1"]
    assert created.request["jobToken"] == token
    assert created.directory.startswith(f"jobs/{token}/tasks/")
    assert token not in Journal(tmp_path / "checkpoints").path.read_text()


def test_arguments_win_over_the_job(braket, job, tmp_path):
    with job(ARNS["Garnet"]):
        assert IonQ(10).device == "Forte-1"
        readings(Braket(10, "Forte-1", journal=tmp_path, s3_folder="s3://amazon-braket-b/mine"))
    (created,) = braket.tasks.values()
    assert (created.request["deviceArn"], created.directory[:5]) == (ARNS["Forte-1"], "mine/")
    assert Journal(tmp_path).read().entries
    assert not (tmp_path / "checkpoints").exists()


def test_a_device_is_needed_outside_a_job_on_a_qpu(job):
    with pytest.raises(ValueError, match="needs device="):
        Braket(10)
    with job("local:pennylane/lightning.qubit"), pytest.raises(ValueError, match="lightning"):
        Braket(10)


@pytest.mark.parametrize(("operation", "count"), [("create", 2), ("created", 4), ("get", 3)])
def test_a_job_that_is_killed_twice_pays_once(braket, job, operation, count):
    with job():
        kill(braket, operation, count)
    with job():
        kill(braket, "object", 2)
    with job():
        assert command().spent.dollars == braket.bill == 33.20


@pytest.mark.parametrize("end", ["killed", "finished"])
def test_the_cap_holds_when_a_restart_asks_for_other_circuits(braket, job, capsys, end):
    with job():
        if end == "killed":
            kill(braket, "get", 1, lambda: readings(IonQ(20)))
        else:
            assert exit_code(fork(lambda: readings(IonQ(20)))) == 0
    with job():
        readings(backend := IonQ(20), task(2))
        with pytest.raises(BudgetExceeded) as refusal:
            readings(backend, task(3))
    assert "Hybrid Job" in refusal.value.__notes__[0]
    assert capsys.readouterr().err.count("earlier Hybrid Jobs spent $8.30") == 1
    with job():
        spend_all(backend := IonQ(30))
        assert backend.spent.dollars == braket.bill == 24.90


def test_resume_false_starts_the_budget_that_later_jobs_continue(braket, job):
    for cap, resume, tasks in [(30, True, 3), (10, False, 4), (20, True, 5)]:
        with job():
            assert exit_code(fork(lambda c=cap, r=resume: spend_all(IonQ(c, resume=r)))) == 0
        assert len(braket.tasks) == tasks


def test_each_backend_continues_a_budget_of_its_own(braket, job):
    with job():
        for cap, tasks in [(30, 1), (30, 2), (40, 3)]:
            readings(IonQ(cap), *[task()] * tasks)
    with job():
        backends = [IonQ(40, "Forte-Enterprise-1"), IonQ(40), IonQ(30), IonQ(30), IonQ(30)]
        assert [backend.spent.tasks for backend in backends[:3]] == [0, 3, 1]
        assert backends[-1].spent.tasks == 1  # Looking takes no budget from another backend.
        for backend in backends:
            readings(backend, task(2))
        assert [backend.spent.tasks for backend in backends] == [1, 4, 2, 3, 1]


def test_the_ranks_of_a_restarted_job_share_what_is_left(braket, job):
    def rank(number):
        os.environ.update(DDP, RANK=str(number))
        readings(IonQ(30), task(number))

    codes = []
    for _ in range(2):
        with job():
            codes += [exit_code(child) for child in [fork(rank, 0), fork(rank, 1)]]
    assert (sorted(codes), braket.bill) == ([0, 0, 0, 1], 24.90)


def test_the_budget_outlasts_the_compaction_of_the_journal(job):
    with job():
        assert exit_code(fork(lambda: spend(new_ledger(), 300))) == 0
    with job(), days_later(100):
        assert exit_code(fork(lambda: spend(new_ledger(resume=False), 400))) == 0
        assert not Journal().read().entries
        assert [r.settled.dollars for r in Journal().read().runs.values()] == [300, 400]
    with job():
        assert new_ledger().spent().dollars == 400


def test_a_backend_that_is_sent_into_the_job_keeps_its_journal_there(braket, job, tmp_path):
    with mock.patch.dict(os.environ, HOME=str(tmp_path), XDG_STATE_HOME=str(tmp_path)):
        sent = pickle.dumps(IonQ(20))
    for _ in range(2):
        with job():
            spend_all(pickle.loads(sent))
    assert len(Journal(tmp_path / "checkpoints").read().entries) == len(braket.tasks) == 2


def test_a_run_with_folders_of_its_own_is_found_inside_a_job_as_outside(braket, job, tmp_path):
    folders = {"journal": tmp_path, "s3_folder": "s3://amazon-braket-b"}
    interrupt(braket, lambda: readings(IonQ(10, **folders)))
    with job():
        readings(IonQ(10, **folders))
    assert len(braket.tasks) == 1


def test_the_accounts_limit_stops_a_role_that_cannot_read_it_and_wastes_nothing(braket, job):
    braket.spending_limit, braket.errors["limits"] = 10, ["AccessDeniedException"] * 9
    with job(), pytest.raises(ServiceError, match="account's own spending limit"):
        readings(Braket(20), task(1), task(2))
    braket.spending_limit = 20
    with job():
        readings(backend := Braket(20), task(1), task(2))
        assert backend.spent.dollars == braket.bill == 16.60


def test_the_command_keeps_its_run_and_its_cap_over_jobs(braket, job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = "fit --trainer.max_epochs 2 --backend.name braket --backend.gradient simulated"
    with job():
        service.signal_at(braket, "get", 3, os.getpid, signal.SIGINT)
        assert run(fit, "--backend.max_cost 30").status == 130
    with job():
        assert "raise the cap, which covers this job" in run(fit, "--backend.max_cost 30").err
    assert braket.bill == 24.90
    last = newest_run(tmp_path / "checkpoints" / "qtorch_runs") / "last.ckpt"
    assert stored(last)["global_step"] == 2
    with job():
        out = run(fit, "--backend.max_cost 41.5 --ckpt_path", last).out
    # Two steps, two validations and the test.
    assert "Spent on Forte-1: $41.50" in out
    assert braket.bill == 41.50
