"""A mistake gets a short message that names the cure, and leaves no file behind."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qtorch import training
from qtorch.training.command.argument_parsing import with_flags
from tests.training.commands import refusal, succeed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "'fit'"),
        ("fit --data.pth t.csv", "Did you mean --data.path?"),
        ("fit --target price", "Did you mean --data.target?"),
        ("fit --trainer.max_epoch 3", "Did you mean --trainer.max_epochs?"),
        ("fit --max_epochs 3", "Did you mean --trainer.max_epochs?"),
        ("fit t.csv", "--data.path FILE"),
        (
            "fit --trainer.max_epochs many",
            "--trainer.max_epochs cannot be many. Give a whole number.",
        ),
        ("fit --trainer.max_epochs -3", "max_epochs"),
        ("fit --trainer.accelerator abacus", "abacus"),
        ("fit --trainer.devices 2 --trainer.strategy ddp_spawn", "--trainer.strategy ddp"),
        ("fit --trainer.default_root_dir t.csv", "--trainer.default_root_dir"),
        ("fit --config absent.yaml", "absent.yaml"),
        ("fit --config t.csv", "t.csv"),
        ("fit --seed_everything -1", "--seed_everything"),
        ("fit --data.target price", "needs --data.path"),
        ("fit --data.path absent.csv", "absent.csv"),
        ("fit --data.path t.csv --data.target prize", "'price'"),
        ("fit --data.path t.csv --model.architecture mlp", "qsp-kan"),
        ("fit --data.path t.csv --model.widths [9,2,1]", "widths"),
        ("fit --data.path t.csv --model.batch_size 0", "batch_size"),
        ("fit --data.path t.csv --model.learning_rate -1", "learning_rate"),
        ("fit --data.path t.csv --model.solver lm --backend.shots 9", "simulator"),
        ("fit --model.solver lm --model.learning_rate 0.1", "no use for --model.learning_rate"),
        ("fit --model.encoding exponentail", "'exponential'"),
        ("fit --backend.name ionq", "--backend.max_cost"),
        ("fit --backend.name ionq-emulater", "'ionq-emulator'"),
        ("fit --backend.name braket.aws.qubit", "--backend.name braket"),
        ("fit --backend.name default.qubit --backend.device Garnet", "ionq"),
        ("fit --backend.shots 0", "shots"),
        ("fit --estimate_only", "ionq-emulator"),
        ("fit --ckpt_path absent.ckpt", "no checkpoint"),
        ("test", "--ckpt_path"),
        ("test --ckpt_path t.csv", "not a qtorch checkpoint"),
        ("test --ckpt_path m.ckpt --model.architecture fourier-qnn", "cannot apply"),
        ("test --ckpt_path m.ckpt --data.target age", "cannot apply"),
        ("test --ckpt_path m.ckpt --data.decimal comma", "cannot apply"),
        ("fit --ckpt_path m.ckpt --data.separator ;", "cannot apply"),
        ("fit --data.path #absent.csv", "no file #absent.csv"),
        ("fit --data.path t.csv --data.target #rooms", "not a column"),
        ("fit --data.path t.csv --data.target", "expected one argument"),
        ("predict --ckpt_path m.ckpt --data.path t.csv", "--output"),
        ("predict --ckpt_path m.ckpt --output o.csv", "--data.path"),
        ("predict --ckpt_path m.ckpt --data.path t.csv --output t.csv", "overwrite"),
        ("predict --ckpt_path m.ckpt --data.path t.csv --output m.ckpt", "overwrite"),
        ("predict --ckpt_path m.ckpt --data.path f.csv --output o.csv", "'area'"),
    ],
)
def test_mistake(arguments, message, houses, flowers, regression):
    for source, name in ((houses, "t.csv"), (flowers, "f.csv"), (regression.best, "m.ckpt")):
        shutil.copy(source, name)
    before = {file: file.read_bytes() for file in Path().iterdir()}
    error = refusal(arguments)
    assert message in error
    assert len(error) < 700
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["fit", "validate", "test", "predict"])
def test_help_lists_the_options(command):
    assert command in succeed("--help").out
    out = succeed(command, "--help").out
    assert all(name in out for name in ("--data.path", "--backend.max_cost", "--trainer."))


def test_help_loads_nothing_heavy_and_predict_loads_no_lightning(regression, houses):
    script = f"""
import sys
from qtorch.training.command import main
for arguments in (["--help"], ["fit", "--help"]):
    assert main(arguments) == 0
assert not {{"torch", "pandas", "numpy"}} & set(sys.modules)
files = ["--ckpt_path", {str(regression.best)!r}, "--data.path", {str(houses)!r}]
assert main(["predict", *files, "--output", "out.csv"]) == 0
assert not {{"lightning", "pennylane", "matplotlib", "braket"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_harmless_mistakes_get_a_remark(houses):
    files = ("--data.path", houses, "--data.test_path", houses)
    result = succeed("fit", *files, "--trainer.max_epochs 1 --output out.csv")
    assert "--data.test_path holds 216 training rows" in result.out
    assert "Only qtorch predict" in result.err


def test_every_option_that_a_message_names_is_shown_as_a_flag():
    flags = succeed("fit --help").out
    trees = [
        ast.parse(file.read_text("utf-8")) for file in Path(training.__path__[0]).rglob("*.py")
    ]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in docstrings]
    names = {name for text in texts for name in re.findall(r"`(\w+)[=`]", text)}
    assert {"decimal", "solver", "output"} <= names
    for name in names:
        assert re.search(rf"{with_flags(f'`{name}`')}\b", flags), name


def test_errors_and_notes_from_reading_a_table_name_the_flags(houses):
    Path("t.csv").write_text("a,y\n" + '"1,234",2\n"2,345",3\n' * 5)
    assert "with --data.decimal point or --data.decimal comma." in refusal("fit --data.path t.csv")
    assert "--model.encoding is an option of" in refusal(
        "fit --data.path", houses, "--model.encoding linear"
    )
    out = succeed("fit --trainer.max_epochs 1 --data.ignore age --data.path", houses).out
    assert "No --data.target was given" in out
    assert "'age' (--data.ignore)" in out
