"""`max_cost` holds over copies, threads and processes."""

import copy
import math
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool

import pytest
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch.backends import BudgetExceeded, IonQ, ServiceError, TaskFailed
from tests.hardware.braket import service
from tests.hardware.braket.service import exit_code, fork, readings, task
from tests.hardware.braket.stand_in import stand_in

braket = service.braket
DDP = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}


def spend_all(backend):
    with suppress(BudgetExceeded):
        for _ in range(10):
            readings(backend)


@pytest.mark.parametrize("cap", [None, -1, math.nan, math.inf, "10", True])
def test_the_cap_must_be_an_amount(cap):
    with pytest.raises(ValueError, match="max_cost"):
        IonQ(cap)


@pytest.mark.parametrize(
    "options",
    [{"device": "arn:aws:braket:us-west-1::device/qpu/rigetti/Ankaa-3"}, {"s3_folder": "bucket"}],
)
def test_bad_names_are_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        IonQ(10, **options)


def test_making_and_copying_reach_neither_network_nor_disk(braket):
    backend = IonQ(10)
    for twin in (copy.copy(backend), copy.deepcopy(backend), pickle.loads(pickle.dumps(backend))):
        assert twin.spent.dollars == 0
    assert not braket.requests
    assert not os.listdir(os.environ["QTORCH_JOURNAL"])


def test_a_call_is_reserved_whole_or_not_at_all(braket):
    backend = IonQ(24.90)
    with pytest.raises(BudgetExceeded):
        readings(backend, *[task()] * 4)
    assert braket.bill == backend.spent.dollars == 0
    assert len({str(each) for each in readings(backend, *[task()] * 3)}) == 3
    assert braket.bill == backend.spent.dollars == 24.90


def test_copies_and_threads_share_the_cap(braket):
    backend = IonQ(42)
    twins = [
        backend,
        copy.copy(backend),
        copy.deepcopy(backend),
        pickle.loads(pickle.dumps(backend)),
    ]
    with ThreadPool(4) as pool:  # Unlike an executor, it does not wait for stuck threads on exit.
        pool.map_async(spend_all, twins).get(timeout=120)
    assert {twin.spent.dollars for twin in twins} == {braket.bill} == {41.50}


def test_separate_backends_have_separate_caps(braket):
    assert readings(IonQ(10)) != readings(IonQ(10))


def test_the_cap_can_be_raised(braket):
    backend = IonQ(10)
    spend_all(backend)
    backend.max_cost = 20
    spend_all(backend)
    assert braket.bill == 16.60


def test_deleting_the_journal_does_not_refill_the_budget(braket):
    backend = IonQ(10)
    readings(backend)
    shutil.rmtree(os.environ["QTORCH_JOURNAL"])
    with pytest.raises(BudgetExceeded):
        readings(backend)


def test_forked_processes_share_the_cap(braket):
    backend = IonQ(35)
    readings(backend)
    assert [exit_code(child) for child in [fork(spend_all, backend) for _ in range(3)]] == [0] * 3
    assert backend.spent.dollars == braket.bill == 33.20


def test_a_pickle_loaded_by_other_processes_shares_the_cap(braket):
    stored = pickle.dumps(backend := IonQ(25))
    children = [fork(lambda: spend_all(pickle.loads(stored))) for _ in range(2)]
    assert [exit_code(child) for child in children] == [0, 0]
    assert backend.spent.dollars == braket.bill == 24.90


def test_a_pickle_outlives_its_process_with_what_it_spent(braket, tmp_path):
    def save_then_spend():
        backend = IonQ(20)
        (tmp_path / "backend").write_bytes(pickle.dumps(backend))
        readings(backend)

    assert exit_code(fork(save_then_spend)) == 0
    for _ in range(2):
        spend_all(pickle.loads((tmp_path / "backend").read_bytes()))
    assert braket.bill == 16.60


@pytest.mark.parametrize("launcher", ["torchrun", "process group"])
def test_ranks_that_make_their_own_backends_share_the_cap(braket, tmp_path, launcher):
    def rank(number, barrier, store):
        if launcher == "torchrun":
            os.environ.update(DDP, RANK=str(number))
        else:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
            dist.init_process_group("gloo", f"file://{store}", rank=number, world_size=2)
        for backend in IonQ(25), IonQ(25):
            barrier.wait(30)
            spend_all(backend)

    for job in (1, 2):
        barrier = get_context("fork").Barrier(2)
        ranks = [fork(rank, number, barrier, tmp_path / str(job)) for number in range(2)]
        assert [exit_code(each) for each in ranks] == [0, 0]
        assert len(braket.tasks) == job * 2 * 3


def test_a_relaunched_script_shares_the_cap_of_the_rank_that_launched_it(braket):
    readings(backend := IonQ(25))
    script = "from tests.hardware.braket.test_service_budget import *; spend_all(IonQ(25))"
    environment = os.environ | DDP | {"LOCAL_RANK": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)
    assert backend.spent.dollars == braket.bill == 24.90


def test_several_machines_need_a_journal_that_they_share(braket, monkeypatch, tmp_path):
    for name, value in (DDP | {"NODE_RANK": "1", "HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("QTORCH_JOURNAL", "")
    with pytest.raises(ServiceError, match="folder that they all mount"):
        readings(IonQ(10))
    monkeypatch.undo()
    assert not braket.tasks


@settings(max_examples=6)
@given(
    cap=st.floats(0, 60),
    sizes=st.lists(st.integers(1, 3), min_size=1, max_size=4),
    fates=st.lists(st.sampled_from([None, "FAILED", "{}"]), max_size=5),
)
def test_the_bill_is_what_was_spent_and_never_passes_the_cap(cap, sizes, fates):
    with stand_in() as braket:
        braket.fates, backend = fates, IonQ(cap)
        for size in sizes:
            with suppress(BudgetExceeded, TaskFailed):
                readings(backend, *[task()] * size)
            assert braket.bill == backend.spent.dollars <= cap
