"""The command on IonQ, with the real SDK talking to the loopback stand-in for Braket."""

import os
import signal
from pathlib import Path

import pandas as pd
import pytest
import yaml

from qtorch.training import load
from tests.hardware.braket.stand_in import stand_in
from tests.training.commands import (
    bills,
    houses_table,
    in_two_processes,
    newest_run,
    refusal,
    stored,
    succeed,
    train,
)

IONQ = "--backend.name ionq --backend.max_cost"
CHEAP = "--backend.gradient simulated"


@pytest.fixture
def braket():
    with stand_in() as service:
        yield service


@pytest.fixture(scope="module")
def top_hat(tmp_path_factory):
    return train(tmp_path_factory.mktemp("top_hat"), "--trainer.max_epochs 100")


@pytest.fixture(scope="module")
def kan(houses, tmp_path_factory):
    options = "--model.widths [5,2,1] --model.degree 2 --trainer.max_epochs 5"
    return train(tmp_path_factory.mktemp("kan"), "--data.path", houses, options)


def dollars(bill):
    return float(bill.split()[0].strip("$").replace(",", ""))


def interrupt_while_queued(braket, task):
    """Hold the task with this number, from 1, in the queue, and press Ctrl-C when it is polled."""

    def on_poll():
        if len(braket.tasks) == task:
            braket.hooks.clear()
            braket.hold = True
            os.kill(os.getpid(), signal.SIGINT)

    braket.hooks["get"] = on_poll


def test_a_test_costs_one_circuit_and_scores_within_the_noise(braket, top_hat):
    out = succeed("test --ckpt_path", top_hat.best, IONQ, 10).out
    assert out.startswith("Estimated cost")
    assert out.splitlines()[-1] == "Spent on Forte-1: $8.30 (1 task, 1 circuit, 100 shots)."
    assert braket.bill == 8.30
    r2 = float(next(line for line in out.splitlines() if "model " in line).split()[1])
    assert r2 == pytest.approx(top_hat.scores["model"]["r2"], abs=0.15)


@pytest.mark.parametrize("command", ["fit", "validate", "test", "predict"])
def test_estimate_only_creates_no_task_and_needs_no_cap(braket, kan, houses, command):
    options = "--backend.name ionq --estimate_only --data.path"
    assert len(bills(succeed(command, "--ckpt_path", kan.best, options, houses).out)) == 1
    assert not braket.tasks
    assert not list(Path().iterdir())


def test_predict_costs_the_same_for_2000_rows_as_for_200(braket, kan):
    charged = []
    for rows in (200, 2000):
        houses_table(rows).to_csv("new.csv", index=False)
        before = braket.bill
        files = "--data.path new.csv --output out.csv"
        out = succeed("predict --ckpt_path", kan.best, files, IONQ, 100).out
        charged += [braket.bill - before, *map(dollars, bills(out))]
        assert len(pd.read_csv("out.csv")) == rows
    assert charged == pytest.approx(charged[:1] * 6)


def test_a_prediction_over_budget_creates_no_task_and_no_file(braket, kan, houses):
    files = ("--data.path", houses, "--output out.csv")
    assert "max_cost" in refusal("predict --ckpt_path", kan.best, *files, IONQ, 9)
    assert not braket.tasks
    assert not list(Path().iterdir())


def test_fine_tuning_bills_its_estimate_and_its_files_spend_nothing_more(braket, top_hat):
    options = "--trainer.max_epochs 1 --trainer.num_sanity_val_steps 2 --backend.gradient spsa"
    run = train("runs", "--ckpt_path", top_hat.best, options, IONQ, 100)
    assert [dollars(bill) for bill in bills(run.out)] == [braket.bill] * 2
    config, tasks = run.folder / "config.yaml", len(braket.tasks)
    assert "backend" not in yaml.safe_load(config.read_text())
    train("runs", "--config", config)
    train("runs", "--ckpt_path", run.last, "--trainer.max_epochs 2")
    succeed("test --config", config, "--ckpt_path", run.best)
    load(run.best).compare()
    assert len(braket.tasks) == tasks


def test_a_fit_that_runs_out_stops_with_its_checkpoint_saved(braket):
    run = train("runs", "--trainer.max_epochs 9", CHEAP, IONQ, 40, status=1)
    assert braket.bill == dollars(bills(run.out)[-1]) == 4 * 8.30
    assert stored(run.last)["epoch"] == len(run.history) == 2
    out = succeed("test --ckpt_path", run.best, IONQ, 10).out
    assert braket.bill - 4 * 8.30 == pytest.approx(dollars(bills(out)[-1])) == 8.30
    onward = train("runs", run.err.splitlines()[-1].removeprefix("  qtorch fit"), status=1)
    assert braket.bill - 5 * 8.30 == pytest.approx(dollars(bills(onward.out)[-1])) == 4 * 8.30
    assert stored(onward.last)["epoch"] == 4


def test_a_cap_below_one_step_is_named_as_such(braket):
    run = train("runs", "--trainer.max_epochs 1", CHEAP, IONQ, 5, status=1)
    assert "raise the cap to at least $8.30" in run.err
    assert not braket.tasks


@pytest.mark.parametrize("resume", [False, True], ids=["same command", "from last.ckpt"])
def test_an_interrupted_fit_pays_for_nothing_twice(braket, resume):
    options = ("--trainer.max_epochs 2", CHEAP, IONQ, 50)
    interrupt_while_queued(braket, task=3)
    stopped = train("runs", *options, status=130)
    assert "qtorch tasks" in stopped.err
    assert bills(stopped.out)[-1].startswith("$24.90")
    braket.hold = False
    train("runs", *options, ["--ckpt_path", stopped.last] * resume)
    # Two steps, two validations and the test.
    assert len(braket.tasks) == 5


def test_tasks_lists_and_cancels_what_is_queued(braket, top_hat):
    assert "No tasks" in succeed("tasks").out
    interrupt_while_queued(braket, task=1)
    train("runs", "--trainer.max_epochs 1", CHEAP, IONQ, 50, status=130)
    (arn,) = braket.tasks
    assert arn in succeed("tasks list").out
    assert arn in succeed("tasks cancel").out
    assert braket.requests["cancel"] == 1


def test_a_failed_task_is_named_and_gives_no_output(braket, top_hat):
    braket.fates = ["FAILED", "FAILED"]
    pd.DataFrame({"x": [1.0]}).to_csv("new.csv", index=False)
    files = "--data.path new.csv --output out.csv"
    error = refusal("predict --ckpt_path", top_hat.best, files, IONQ, 50)
    assert any(arn in error for arn in braket.tasks)
    assert not Path("out.csv").exists()


def test_two_processes_share_one_budget_and_stop_together(braket):
    done = in_two_processes("fit --trainer.max_epochs 9", CHEAP, IONQ, 40)
    assert done.returncode == 1
    assert done.stderr.count("qtorch: error") == 1
    assert "Traceback" not in done.stderr
    # A step in each process and one validation; two more steps would pass the cap.
    assert braket.bill == dollars(bills(done.stdout)[-1]) == 24.90
    assert stored(newest_run("qtorch_runs") / "last.ckpt")["epoch"] == 1
