"""Running the command in-process, and the tables to run it on."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from qtorch.training.command import main

#: Lets a subprocess import the callbacks of these tests, and keeps its sockets on loopback.
ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2]), "MASTER_ADDR": "127.0.0.1"}
ENVIRONMENT |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


@dataclass
class Result:
    status: int
    out: str
    err: str
    folder: Path | None = None

    @property
    def best(self):
        return self.folder / "best.ckpt"

    @property
    def last(self):
        return self.folder / "last.ckpt"

    @property
    def scores(self):
        return json.loads((self.folder / "scores.json").read_text())

    @property
    def history(self):
        return pd.read_csv(self.folder / "metrics.csv")


def words(*args):
    """Strings are split at spaces; paths and the items of lists stay whole."""
    split = (a.split() if isinstance(a, str) else a if isinstance(a, list) else [a] for a in args)
    return [str(word) for group in split for word in group]


def run(*args):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(words(*args))
    return Result(status, out.getvalue(), err.getvalue())


def in_a_process(*args):
    command = [sys.executable, "-m", "qtorch", *words(*args)]
    environment = os.environ | ENVIRONMENT
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def in_two_processes(*args):
    return in_a_process(
        *args, "--trainer.accelerator cpu --trainer.devices 2 --trainer.strategy ddp"
    )


def succeed(*args):
    result = run(*args)
    assert result.status == 0, result.err
    return result


def refusal(*args):
    """The message of a command that must fail."""
    result = run(*args)
    assert result.status == 1, result.out
    assert "TRACEBACK" not in result.err.upper()
    return result.err


def newest_run(root):
    return max(Path(root).resolve().glob("run_*"), key=lambda run: int(run.name[4:]), default=None)


def train(root, *args, status=0):
    result = run("fit --trainer.default_root_dir", Path(root), *args)
    assert result.status == status, result.err
    result.folder = newest_run(root)
    return result


def bills(out):
    """The estimate and what was spent, as printed."""
    return re.findall(r"\$[\d,.]+ \([\d,]+ tasks?, .*? shots\)", out)


def stored(path):
    return torch.load(path, weights_only=True)


def assert_same_weights(first, second):
    torch.testing.assert_close(
        stored(first)["state_dict"], stored(second)["state_dict"], rtol=0, atol=0
    )


def houses_table(rows=240, seed=0):
    """Prices that are curved in `area`, so that a linear model falls short."""
    random = np.random.default_rng(seed)
    area, age = random.uniform(40, 200, rows).round(1), random.uniform(0, 80, rows).round(1)
    town = random.choice(["Ash", "Birch", "Cedar"], rows)
    price = 3e5 + 30 * (area - 100) ** 2 - 900 * age + 4e4 * (town == "Birch")
    price += random.normal(0, 3e3, rows)
    return pd.DataFrame({"area": area, "age": age, "town": town, "price": price.round(2)})


def flowers_table(rows=180, seed=0):
    """Three well separated clouds."""
    random = np.random.default_rng(seed)
    kind = np.arange(rows) % 3
    points = np.array([[0, 0], [4, 0], [0, 4]])[kind] + random.normal(0, 0.5, (rows, 2))
    labels = np.array(["iris", "lily", "rose"])[kind]
    return pd.DataFrame({"petal": points[:, 0], "sepal": points[:, 1], "kind": labels}).round(3)
