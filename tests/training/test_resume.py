"""Runs that are interrupted, killed, extended or fine-tuned."""

import signal

import pytest
import torch

from qtorch.training import load
from tests.training.callbacks import breaking
from tests.training.commands import (
    assert_same_weights,
    bills,
    houses_table,
    in_a_process,
    newest_run,
    refusal,
    stored,
    succeed,
    train,
    words,
)

SHORT = "--model.batch_size 50 --trainer.max_epochs 12 --trainer.gradient_clip_val 0.5"


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(houses):
    options = words("--data.path", houses, SHORT, "--model.dropout 0.1")
    killed = in_a_process("fit", options, breaking(30, "kill"))
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    last = newest_run("qtorch_runs") / "last.ckpt"
    assert 0 < stored(last)["epoch"] < 8
    resumed, unbroken = train("runs", "--ckpt_path", last), train("runs", options)
    assert_same_weights(resumed.last, unbroken.last)
    assert_same_weights(resumed.best, unbroken.best)
    assert resumed.history.equals(unbroken.history)


@pytest.mark.parametrize("step", [0, 21])
def test_ctrl_c_says_how_to_go_on(houses, step):
    options = ("--data.path", houses, SHORT, "--model.dropout 0.1")
    stopped = train("runs", *options, breaking(step, "interrupt"), status=130)
    succeed(stopped.err.splitlines()[-1].removeprefix("  qtorch "))
    assert_same_weights("runs/run_2/last.ckpt", train("runs", *options).last)


@pytest.mark.parametrize("epochs", [1, 3])
def test_a_paid_fit_that_stops_in_validation_is_validated_on_resuming(epochs):
    hardware = "--backend.name ionq-emulator"
    options = (f"--trainer.max_epochs {epochs}", hardware)
    stop = "--trainer.callbacks+=tests.training.callbacks.InterruptValidation"
    stopped, unbroken = train("runs", *options, stop, status=130), train("runs", *options)
    assert load(stopped.best).epochs > 0
    resumed = train("runs", "--ckpt_path", stopped.last, hardware)
    estimate, spent = bills(resumed.out)
    assert estimate == spent
    assert_same_weights(resumed.best, unbroken.best)
    assert resumed.history.val_loss.equals(unbroken.history.val_loss)


def test_mixed_precision_clips_its_gradients(houses):
    options = ("--data.path", houses, "--trainer.max_epochs 2 --trainer.precision bf16-mixed")
    free, clipped = (
        train("runs", *options, f"--trainer.gradient_clip_val {c}") for c in (9, 1e-12)
    )
    # Adam's steps vanish once the gradients are far below its epsilon.
    assert (
        clipped.history.val_loss.diff().abs().max() < free.history.val_loss.diff().abs().max() / 10
    )


def test_a_non_finite_loss_stops_the_run_and_keeps_the_best_weights(houses):
    run = train("runs", "--data.path", houses, SHORT, breaking(21, "poison"), status=1)
    assert "epoch 6: the loss is not finite" in run.err
    assert load(run.best).epochs == run.history.val_loss.idxmin() + 1
    assert len(run.history) == 5
    for file in (run.best, run.last):
        assert all(p.isfinite().all() for p in load(file).network.parameters())


def test_more_epochs_extend_the_history_and_leave_the_old_run_alone(regression):
    before = regression.last.read_bytes()
    run = train("runs", "--ckpt_path", regression.last, "--trainer.max_epochs 63")
    assert run.history.epoch.tolist() == list(range(1, 64))
    assert run.history[:60].equals(regression.history)
    assert regression.last.read_bytes() == before


def test_a_new_learning_rate_and_batch_size_take_effect(regression):
    options = "--trainer.max_epochs 61 --model.learning_rate 0 --model.batch_size 10"
    run = train("runs", "--ckpt_path", regression.last, options)
    assert stored(run.last)["global_step"] == stored(regression.last)["global_step"] + 18
    parameters = [dict(load(r.last).network.named_parameters()) for r in (run, regression)]
    torch.testing.assert_close(*parameters, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model.architecture fourier-qnn", "trained with qsp-kan"),
        ("--model.degree 31", "cannot apply"),
        ("--model.solver lm", "trained with adam"),
        ("--model.batch_size 0 --trainer.max_epochs 61", "1 or more"),
        ("--data.target area", "cannot apply"),
        ("--data.test_fraction 0.5", "cannot apply"),
        ("--data.path other.csv", "best.ckpt"),
        ("--trainer.max_epochs 5", "above 60"),
        ("--model.learning_rate 0.5", "above 60"),
        ("--backend.name ionq-emulator", "above 60"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(regression, options, message):
    houses_table(seed=3).to_csv("other.csv", index=False)
    assert message in refusal("fit --ckpt_path", regression.last, options)
    assert newest_run("qtorch_runs") is None


def test_best_is_fine_tuned_from_epoch_zero_on_the_same_split(regression):
    run = train(
        "runs", "--ckpt_path", regression.best, "--trainer.max_epochs 2 --seed_everything 4"
    )
    assert run.history.epoch.tolist() == [1, 2]
    assert run.scores["model"]["r2"] == pytest.approx(regression.scores["model"]["r2"], abs=0.03)
    assert load(run.best).split["test"].tolist() == load(regression.best).split["test"].tolist()


def test_fine_tuning_on_another_table_keeps_the_scaling(regression):
    houses_table(100, seed=3).to_csv("other.csv", index=False)
    run = train(
        "runs", "--ckpt_path", regression.best, "--data.path other.csv --trainer.max_epochs 2"
    )
    model = load(run.best)
    assert model.codec.to_dict() == load(regression.best).codec.to_dict()
    assert sum(map(len, model.split.values())) == 100
    assert run.scores["model"]["r2"] > 0.8


def fine_tune(run, table, options=""):
    table.to_csv("other.csv", index=False)
    return train("runs", "--ckpt_path", run.best, "--data.path other.csv", options)


def test_the_rate_of_fine_tuning_follows_what_is_left_to_learn(regression):
    """A target that is shifted by some standard deviations adds their square to the loss."""
    table, scale = houses_table(100, seed=3), load(regression.best).codec.target_scale[0]
    for shift, rate in [(0, 0), (0.3, 0.03), (5, 0.1)]:
        shifted = table.assign(price=table.price + shift * scale)
        run = fine_tune(regression, shifted, "--trainer.max_epochs 1")
        assert load(run.best).recipe.learning_rate == pytest.approx(rate, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["", "--model.widths [5,8,1] --trainer.max_epochs 150"])
def test_fine_tuning_adapts_to_a_shifted_table(houses, network):
    first, table = train("runs", "--data.path", houses, network), houses_table(120, seed=3)
    table["price"] += 1e5 + 1800 * table.age
    true, before = load(first.best).compare(table)
    assert ((true - before) ** 2).mean() > true.var()
    assert fine_tune(first, table).scores["model"]["r2"] > 0.95


@pytest.mark.parametrize("backend", ["", "--backend.shots 1000"])
def test_fine_tuning_keeps_the_first_weights_if_no_epoch_beats_them(regression, backend):
    options = f"--model.learning_rate 3 --model.patience 2 {backend}"
    run = fine_tune(regression, houses_table(100, seed=3), options)
    assert_same_weights(run.best, regression.best)
    assert len(run.history) == 2
    assert "the weights that it began with" in run.out
