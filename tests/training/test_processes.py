"""Two processes on the CPU, talking over loopback."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import r2_score

from qtorch.training import load
from qtorch.training.data import Batches
from tests.training.callbacks import breaking
from tests.training.commands import assert_same_weights, houses_table, in_two_processes
from tests.training.networks import Hybrid


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 5), st.none() | st.integers(0, 9))
def test_processes_share_the_rows_exactly_in_equally_many_batches(rows, size, processes, seed):
    shares = [
        [x for (x,) in Batches([torch.arange(rows)], size, seed=seed, rank=k, processes=processes)]
        for k in range(processes)
    ]
    steps = [torch.cat(step) for step in zip(*shares, strict=True)]
    assert len(steps) == -(-rows // size)
    assert max(map(len, steps)) <= size
    order = torch.cat(steps).tolist()
    assert (order if seed is None else sorted(order)) == list(range(rows))


def test_each_epoch_has_an_order_of_its_own_that_can_be_picked_up_midway():
    def order(epoch, skip=0):
        batches = Batches([torch.arange(40)], 10, seed=1, skip=skip)
        batches.set_epoch(epoch)
        return [x.tolist() for (x,) in batches]

    assert order(0) != order(1)
    assert order(1, skip=3) == order(1)[3:]


def test_fit_keeps_the_weights_equal_and_counts_each_row_once():
    # Odd numbers of rows, which a DistributedSampler would pad.
    tables = {
        "train": houses_table(151),
        "validation": houses_table(25, 1),
        "test": houses_table(33, 2),
    }
    for part, table in tables.items():
        table.to_csv(f"{part}.csv", index=False)
    files = "--data.path train.csv --data.val_path validation.csv --data.test_path test.csv"
    watch = "--trainer.callbacks+=tests.training.callbacks.SaveEachRank"
    done = in_two_processes("fit --trainer.max_epochs 8", files, watch)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Files in") == done.stdout.count("Data:") == 1
    (folder,) = Path("qtorch_runs").iterdir()
    torch.testing.assert_close(torch.load("rank_0.pt"), torch.load("rank_1.pt"), rtol=0, atol=0)
    model = load(folder)
    reported = {
        "validation": model.history.val_r2[model.epochs - 1],
        "test": json.loads((folder / "scores.json").read_text())["model"]["r2"],
    }
    for part, r2 in reported.items():
        rows = tables[part]
        assert r2 == pytest.approx(r2_score(rows.price, model.predict(rows)), abs=1e-5)


@pytest.mark.slow
def test_an_own_network_resumes_to_the_weights_of_an_unbroken_run(houses):
    # The processes get 22 and 23 rows of a batch, so their random states part ways.
    network = "--model.network tests.training.networks.Hybrid"
    options = ("fit --data.path", houses, network, "--model.network.dropout 0.3")
    options += ("--model.batch_size 45 --trainer.max_epochs 8",)
    in_two_processes(*options, breaking(21, "kill"))
    assert 0 < load("qtorch_runs/run_1/last.ckpt", Hybrid).epochs < 8
    for arguments in [("fit --ckpt_path qtorch_runs/run_1/last.ckpt", network), options]:
        done = in_two_processes(*arguments)
        assert done.returncode == 0, done.stderr
    assert_same_weights("qtorch_runs/run_2/last.ckpt", "qtorch_runs/run_3/last.ckpt")


@pytest.mark.slow
def test_predict_writes_each_row_once_and_in_order(regression):
    table = houses_table(9001, seed=2)
    table.to_csv("new.csv", index=False)
    files = "--data.path new.csv --output out.csv"
    done = in_two_processes("predict --ckpt_path", regression.best, files)
    assert done.returncode == 0, done.stderr
    expected = load(regression.best).predict(table)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, rtol=1e-5)
