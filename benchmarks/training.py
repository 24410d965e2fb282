"""What Lightning adds to an epoch, and how soon the estimators and the command answer."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from benchmarks.harness import Case, process

FEATURES = 8
TABLE = "table.parquet"


def _write_table(rows: int) -> None:
    import numpy as np
    import pandas as pd

    x = np.random.default_rng(0).normal(size=(rows, FEATURES))
    table = pd.DataFrame(x, columns=[f"x{k}" for k in range(FEATURES)])
    table.assign(y=np.sin(x[:, 0]) + x[:, 1] * x[:, 2]).to_parquet(TABLE)


def _start(rows: int, architecture: str):
    """The default model and recipe for a table, as `qtorch fit` makes them."""
    from qtorch.training.options import Request
    from qtorch.training.starting import new_run

    _write_table(rows)
    data = {"path": TABLE, "target": "y"}
    return new_run(Request(data=data, model={"architecture": architecture}), False)


def lightning_epoch(rows: int, architecture: str):
    """A whole fit of one epoch: making the Trainer, steps, validation, bar and checkpoints."""
    import logging

    from qtorch.backends import Simulator
    from qtorch.training.fitting import FitJob
    from qtorch.training.options import Request
    from qtorch.training.run import RunState, TrainingRun
    from qtorch.training.run_folder import RunFolder

    logging.disable(logging.INFO)
    start = _start(rows, architecture)
    request, files = Request(trainer={"accelerator": "cpu"}), RunFolder(Path.cwd())

    def epoch():
        run = TrainingRun(start.model, start.parts, RunState(0, {"max_epochs": 1}), folder=files)
        FitJob(request, run, Simulator()).train()

    return epoch


def bare_epoch(rows: int, architecture: str):
    """The same steps and validation in a plain loop, which saves nothing."""
    import torch

    from qtorch.training.defaults import make_optimizer, training_loss

    start = _start(rows, architecture)
    model, (x, y), (val_x, val_y) = start.model, start.parts["train"], start.parts["validation"]
    optimizer = make_optimizer(model.network, model.recipe)

    def epoch():
        for batch in torch.randperm(len(x)).split(model.recipe.batch_size):
            optimizer.zero_grad()
            training_loss(model.network, x[batch], y[batch], model.recipe).backward()
            optimizer.step()
        torch.nn.functional.mse_loss(model.outputs(val_x), val_y)

    return epoch


def _mixed_table(rows: int, numbers: int, categories: int):
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, numbers))).add_prefix("x")
    for k in range(categories):
        table[f"kind{k}"] = random.choice(["clay", "sand", "loam", "peat", "silt"], rows)
    return table, np.sin(table.x0) + table.x1 * table.x2 + random.normal(0, 0.1, rows)


def _estimator(peer: bool):
    from sklearn.ensemble import HistGradientBoostingRegressor

    from qtorch.training import QuantumRegressor

    return HistGradientBoostingRegressor() if peer else QuantumRegressor()


def estimator_fit(rows: int, peer: bool):
    """A whole fit with default settings."""
    return partial(_estimator(peer).fit, *_mixed_table(rows, FEATURES, 0))


def one_row(numbers: int, categories: int, peer: bool):
    """From a data frame of one raw row to its prediction."""
    table, y = _mixed_table(1000, numbers, categories)
    if peer:
        table = table.astype({name: "category" for name in table if name.startswith("kind")})
    fitted = _estimator(peer).fit(table, y)
    return partial((fitted if peer else fitted.model_).predict, table[:1])


def fit_command(rows: int):
    """Reading a table, one step, the test, the baselines and every file."""
    _write_table(rows)
    return process("-m", "qtorch", "fit", "--data.path", TABLE, "--trainer.max_steps", "1")


def predict_command(rows: int):
    """Opening a checkpoint and writing a prediction for each row."""
    fit_command(rows)()
    files = ("--ckpt_path", "qtorch_runs/run_1", "--data.path", TABLE)
    return process("-m", "qtorch", "predict", *files, "--output", "out.csv")


def cases() -> Iterable[Case]:
    for architecture, rows in (("qsp-kan", 100_000), ("fourier-qnn", 100_000), ("qsp-kan", 10**6)):
        contenders = {
            "qtorch": partial(lightning_epoch, rows, architecture),
            "bare loop": partial(bare_epoch, rows, architecture),
        }
        yield Case("A training epoch", f"{architecture}, {rows:,} rows", contenders)
    python = {f"fit, {rows:,} rows": partial(estimator_fit, rows) for rows in (500, 20_000)}
    python["predict one row, 13 numbers"] = partial(one_row, 13, 0)
    python["predict one row, 34 numbers and 40 categories"] = partial(one_row, 34, 40)
    for row, make in python.items():
        contenders = {"qtorch": partial(make, False), "HistGradientBoosting": partial(make, True)}
        yield Case("From Python", row, contenders)
    starts = {
        "import qtorch": (partial(process, "-c", "import qtorch"), "pass"),
        "qtorch --help": (partial(process, "-m", "qtorch", "--help"), "pass"),
        "qtorch fit --help": (partial(process, "-m", "qtorch", "fit", "--help"), "pass"),
        "fit, one step, 2,000 rows": (partial(fit_command, 2000), "import lightning, pandas"),
        "predict, 2,000 rows": (partial(predict_command, 2000), "import torch, pandas"),
        "predict, 100,000 rows": (partial(predict_command, 100_000), "import torch, pandas"),
    }
    for row, (ours, imports) in starts.items():
        contenders = {"qtorch": ours, "Python and libraries alone": partial(process, "-c", imports)}
        yield Case("The command, from start to end", row, contenders)
