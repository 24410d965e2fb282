"""Checkpoints are plain data, are written whole, and open in every later release."""

import pickle
import pickletools
import struct
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch

import qtorch
from qtorch import QuantumLayer
from qtorch.training import UsageError, load
from qtorch.training.checkpoint import write_checkpoint
from tests.training.commands import assert_same_weights, refusal, stored, succeed, train
from tests.training.networks import Hybrid

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1, FORMAT_2 = FIXTURES / "checkpoints", FIXTURES / "checkpoints-2"


class Touch:
    """Unpickling this would create a file."""

    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def imported_names(path):
    with zipfile.ZipFile(path) as archive:
        pickled = archive.read(next(n for n in archive.namelist() if n.endswith("data.pkl")))
    return {name for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}


def test_checkpoints_name_only_tensors_and_no_backend(houses):
    run = train("runs", "--data.path", houses, "--trainer.max_epochs 1 --backend.shots 77")
    for file in (run.best, run.last):
        assert {name.split()[0] for name in imported_names(file)} <= {
            "torch",
            "torch._utils",
            "collections",
        }
        assert stored(file)["format_version"] == 2
        assert b"backend" not in file.read_bytes()
        layers = (each for each in load(file).network.modules() if isinstance(each, QuantumLayer))
        backends = {repr(layer.backend) for layer in layers}
        assert backends == {repr(qtorch.backends.Simulator())}


def test_a_pickled_object_is_refused_unopened(regression):
    torch.save(stored(regression.best) | {"extra": Touch()}, "bad.ckpt")
    assert "not a qtorch checkpoint" in refusal("test --ckpt_path bad.ckpt")
    assert not Path("touched").exists()


@pytest.mark.parametrize("command", ["test", "fit --trainer.max_epochs 61"])
def test_a_class_named_in_a_checkpoint_is_not_imported(regression, command, monkeypatch):
    Path("named.py").write_text("open('touched', 'w').close()\nclass Model: ...\n")
    monkeypatch.syspath_prepend(Path.cwd())
    contents = stored(regression.last)
    named = {"class_path": "named.Model"}
    contents["hyper_parameters"] = {"_class_path": "named.Model", "network": named}
    contents["run"]["trainer"] |= {"callbacks": [named], "default_root_dir": "touched"}
    torch.save(contents, "named.ckpt")
    succeed(command, "--ckpt_path named.ckpt")
    contents["recipe"]["network"]["architecture"] = "named.Model"
    torch.save(contents, "named.ckpt")
    assert "named.Model" in refusal(command, "--ckpt_path named.ckpt")
    assert not Path("touched").exists()


def test_damaged_foreign_and_future_files_are_named_as_such(regression):
    Path("cut.ckpt").write_bytes(regression.best.read_bytes()[:2000])
    torch.save(torch.nn.Linear(1, 1).state_dict(), "linear.ckpt")
    torch.save({"format_version": 1}, "empty.ckpt")
    torch.save(stored(regression.best) | {"format_version": 3}, "future.ckpt")
    whole = regression.best.read_bytes()
    weights = max(stored(regression.best)["state_dict"].values(), key=torch.numel)
    start = weights.numpy().tobytes()[:16]
    Path("altered.ckpt").write_bytes(whole.replace(start, bytes(16)))
    messages = {
        "altered": "damaged",
        "cut": "damaged",
        "linear": "another program",
        "empty": "describe",
        "future": "Upgrade",
    }
    for name, message in messages.items():
        with pytest.raises(UsageError, match=message):
            load(f"{name}.ckpt")


def test_moments_are_matched_by_name_and_refused_if_they_do_not_fit(regression):
    contents = stored(regression.last)
    optimizer, longer = contents["optimizer_states"][0], "--trainer.max_epochs 61"
    moments = optimizer["state"]
    optimizer["state"] = dict(reversed(moments.items()))
    torch.save(contents, "reordered.ckpt")
    runs = [train("runs", "--ckpt_path", f, longer) for f in ("reordered.ckpt", regression.last)]
    assert_same_weights(runs[0].last, runs[1].last)
    optimizer["state"] = dict(zip(moments, reversed(moments.values()), strict=True))
    torch.save(contents, "swapped.ckpt")
    assert "does not fit" in refusal("fit --ckpt_path swapped.ckpt", longer)


def test_a_write_that_fails_leaves_the_older_file():
    write_checkpoint({"value": 1}, Path("file.ckpt"))
    with pytest.raises((AttributeError, pickle.PicklingError)):
        write_checkpoint({"value": lambda: 2}, Path("file.ckpt"))
    assert stored("file.ckpt") == {"value": 1}
    assert [file.name for file in Path().iterdir()] == ["file.ckpt"]


def test_loading_leaves_the_random_stream_alone(regression):
    before = torch.get_rng_state()
    load(regression.best)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("folder", "name"),
    [(FORMAT_1, name) for name in ("plain-qsp-kan", "solved-qsp-kan", "bare-fourier-qnn")]
    + [(folder, name) for folder in (FORMAT_1, FORMAT_2) for name in ("qsp-kan", "fourier-qnn")]
    + [(FORMAT_2, "own")],
)
def test_a_stored_checkpoint_still_predicts_what_it_did(folder, name):
    """The recorded predictions were written by the release that wrote the checkpoint."""
    model = load(folder / f"{name}.ckpt", Hybrid if name == "own" else None)
    predicted = model.predict(folder / "table.csv")
    recorded = pd.read_csv(folder / f"{name}.predictions.csv")
    pd.testing.assert_frame_equal(predicted, recorded, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("folder", "name"), [(FORMAT_1, "plain-qsp-kan"), (FORMAT_2, "qsp-kan")])
def test_a_stored_run_still_resumes(folder, name):
    options = ("--data.path", folder / "table.csv", "--trainer.max_epochs 42")
    run = train("runs", "--ckpt_path", folder / f"{name}.last.ckpt", *options)
    assert run.history.epoch.tolist() == list(range(1, 43))


def test_a_checkpoint_of_format_2_still_knows_its_rows_by_their_hashes():
    pd.read_csv(FORMAT_2 / "table.csv").sort_values("z").to_csv("sorted.csv", index=False)
    file = FORMAT_2 / "qsp-kan.ckpt"
    out = succeed("test --data.path sorted.csv --ckpt_path", file).out
    assert f"the {len(load(file).split['test'])} test rows of sorted.csv" in out


def test_a_checkpoint_holds_no_rows_and_the_fixtures_no_paths(regression, houses):
    prices = pd.read_csv(houses).price
    for file in regression.folder.iterdir():
        content = file.read_bytes()
        for price in prices:
            assert struct.pack(">d", price) not in content  # As pickle writes a float.
            assert f"{price:.2f}".encode() not in content
    for file in FIXTURES.glob("*/*.ckpt"):
        assert load(file, Hybrid if file.stem == "own" else None).source.files == ["table.csv"]
