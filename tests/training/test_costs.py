"""Estimates, bills and budgets on the command line, on the emulator."""

import re

import pytest

from qtorch.training import load
from tests.training.callbacks import breaking
from tests.training.commands import (
    assert_same_weights,
    bills,
    houses_table,
    newest_run,
    refusal,
    stored,
    succeed,
    train,
)

EMULATOR = "--backend.name ionq-emulator"
SMALL = "--model.widths [5,2,1] --model.degree 2"


@pytest.mark.parametrize(
    "options",
    [
        "--trainer.max_epochs 2",
        "--trainer.max_epochs 2 --trainer.num_sanity_val_steps 2 --backend.gradient spsa",
        "--trainer.max_steps 5 --model.batch_size 50 --backend.gradient simulated",
        "--trainer.max_steps 3 --model.batch_size 50 --trainer.accumulate_grad_batches 3",
        "--trainer.max_epochs 3 --trainer.check_val_every_n_epoch 2 --backend.gradient spsa",
        "--trainer.max_epochs 2 --model.batch_size 7 --trainer.limit_train_batches 0.1",
        "--trainer.max_epochs 1 --model.batch_size 7 --trainer.limit_train_batches 2 "
        "--backend.interpolate false --backend.gradient simulated",
    ],
)
def test_the_estimate_of_a_fit_is_its_bill(houses, options):
    run = train("runs", "--data.path", houses, SMALL, EMULATOR, options)
    estimate, spent = bills(run.out)
    assert estimate == spent
    assert run.out.splitlines()[-1].startswith("Spent nothing")


@pytest.mark.parametrize("command", ["validate", "test", "predict --output out.csv"])
def test_evaluating_the_top_hat_takes_one_circuit_and_no_gradients(command):
    """Nine nodes of two qubits fit one program: $0.30 for the task and 100 shots at $0.08."""
    run = train("runs", "--trainer.max_epochs 1")
    houses_table(500).rename(columns={"age": "x", "price": "y"}).to_csv("new.csv", index=False)
    out = succeed(command, "--ckpt_path", run.best, "--data.path new.csv", EMULATOR).out
    assert bills(out) == ["$8.30 (1 task, 1 circuit, 100 shots)"] * 2


@pytest.mark.parametrize("options", ["", "--trainer.devices 1"])
def test_predicting_many_rows_costs_what_few_do(houses, options):
    run = train("runs", "--data.path", houses, SMALL, "--trainer.max_epochs 1")
    found = []
    for rows in (200, 9000):
        houses_table(rows).to_csv("new.csv", index=False)
        files = "--data.path new.csv --output out.csv"
        found += bills(succeed("predict --ckpt_path", run.best, files, EMULATOR, options).out)
    assert found == found[:1] * 4


def test_estimate_only_writes_nothing():
    out = succeed("fit --estimate_only", EMULATOR).out
    assert len(bills(out)) == 1
    assert newest_run("qtorch_runs") is None


def test_a_fit_stops_before_a_step_that_it_cannot_finish_and_then_resumes():
    options = (EMULATOR, "--model.batch_size 25 --trainer.max_epochs 2")
    one_step = succeed("fit --estimate_only", *options, "--trainer.max_steps 1").out
    step = float(re.search(r"\$([\d.]+)", one_step)[1]) - 8.3  # Less the closing test.
    # Enough for two steps and the forward pass of a third.
    stopped = train("runs", *options, f"--backend.max_cost {2 * step + 9}", status=1)
    assert bills(stopped.out)[-1].startswith(f"${2 * step:,.2f}")
    assert "max_cost" in stopped.err
    assert stored(stopped.last)["global_step"] == 2
    assert load(stopped.best).targets == ["y"]
    resumed = train("runs", "--ckpt_path", stopped.last, EMULATOR)
    assert len(set(bills(resumed.out))) == 1
    assert_same_weights(resumed.last, train("runs", *options).last)


def test_an_interrupted_epoch_repeats_no_step():
    options = (EMULATOR, "--model.batch_size 25 --trainer.max_epochs 2")
    stopped = train("runs", *options, breaking(7, "interrupt"), status=130)
    assert f"last.ckpt {EMULATOR}" in stopped.err
    resumed = train("runs", "--ckpt_path", stopped.last, EMULATOR)
    assert "for 1 training step " in resumed.out
    assert_same_weights(resumed.last, train("runs", *options).last)


def test_weights_trained_on_the_device_replace_the_simulators_best():
    first = train("runs", "--trainer.max_epochs 100")
    for start, epochs in ((first.last, 101), (first.best, 1)):
        tuned = train("runs", "--ckpt_path", start, EMULATOR, f"--trainer.max_epochs {epochs}")
        assert load(tuned.best).epochs == epochs
        assert_same_weights(tuned.best, tuned.last)


def test_a_fit_without_a_known_cost_is_refused():
    assert "--trainer.max_epochs" in refusal("fit --trainer.max_epochs -1", EMULATOR)
