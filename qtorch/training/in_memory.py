"""Training from Python, with no files."""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch.utilities.seed import isolate_rng
from numpy.typing import ArrayLike

from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import Simulator
from qtorch.billing.cost import BudgetExceeded
from qtorch.layers.switching import set_backend
from qtorch.messages import counted
from qtorch.training.errors import UsageError
from qtorch.training.fitting import FitJob
from qtorch.training.model_options import ModelOptions
from qtorch.training.options import DataOptions, Request
from qtorch.training.own_network import NetworkLike, name_of
from qtorch.training.quiet import quiet_lightning
from qtorch.training.starting import new_run
from qtorch.training.tables.names import Selection
from qtorch.training.tables.reading import TableLike
from qtorch.training.trained import TrainedModel


def fit(
    table: TableLike | Mapping[str, ArrayLike],
    target: Selection = None,
    options: ModelOptions | None = None,
    *,
    data: DataOptions | None = None,
    network: NetworkLike | None = None,
    weights: ArrayLike | None = None,
    backend: BackendLike = None,
    seed: int = 0,
    **trainer: Any,
) -> TrainedModel:
    """Train as `qtorch fit` does, but write no file and leave the global generators alone.

    Args:
        table: A data frame, a file, or arrays of any shape as `{"x": ..., "y": ...}`.
        target: The columns to predict, by name or position. The default is the last.
        options: What to train. Whatever they leave open is chosen from the data.
        data: How to read and split the table.
        network: Your own network: a class, or a module, of which a copy is trained.
        weights: A positive weight in the loss for each row of a data frame.
        backend: Where the circuits run in training. By default, on the exact simulator. A fit
            whose epochs would together pass its `max_cost` is refused before it starts.
        seed: Decides the split, the first weights and the batches.
        **trainer: Arguments of Lightning's `Trainer`, such as `max_epochs`.

    Returns:
        The model with the lowest validation loss, as `load` would give it.

    Examples:
        >>> table = pd.DataFrame({"x": range(40), "y": [x**2 for x in range(40)]})
        >>> fit(table, "y", ModelOptions(widths=[1, 2, 1]), max_epochs=3).history.epoch.tolist()
        [1, 2, 3]
    """
    reading, settings = _to_builtin([vars(data or DataOptions()), vars(options or ModelOptions())])
    reading["path"] = os.fspath(table) if isinstance(table, str | os.PathLike) else None
    frame = None if reading["path"] else table
    if target is not None:
        reading["target"] = _to_builtin(target)
    if network is not None:
        settings["network"] = name_of(network)
    if weights is not None:
        weights = _check_weights(np.asarray(weights, dtype=np.float64), table, reading, settings)
    request = Request(
        seed_everything=int(seed),
        model=settings,
        data=reading,
        trainer=_to_builtin(trainer),
        network=network,
    )
    resolved = resolve_backend(backend)
    with isolate_rng(), quiet_lightning():
        run = new_run(request, resolved.billed, frame, weights)
        job = FitJob(request, run, resolved)
        if resolved.billed:
            _require_budget(job)
        _train(job)
    model = run.model
    model.network.load_state_dict(run.state.best_weights)
    set_backend(model.network.eval(), Simulator())
    model.epochs, model.scores = run.state.best_epoch, run.exact_scores()
    return model


def _to_builtin(value: Any) -> Any:
    """The value without the types of NumPy, pandas and pathlib, which a checkpoint cannot hold."""
    if isinstance(value, np.generic | np.ndarray | pd.Index | pd.Series | range):
        value = np.asarray(value).tolist()
    if type(value) is dict:
        return {_to_builtin(key): _to_builtin(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_to_builtin, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _require_budget(job: FitJob) -> None:
    """Refuse a fit that exceeds the budget: with no checkpoint, its paid steps would be lost."""
    cost, steps = job.budget.fit_cost(job.trainer, open_epoch=False)
    try:
        job.backend.check_budget(cost)
    except BudgetExceeded as refusal:
        refusal.add_note(
            f"That is the price of the whole fit, with {counted(steps, 'training step')}. Lower "
            "max_epochs, or use the qtorch command, which saves a fit that runs out of money."
        )
        raise


def _train(job: FitJob) -> None:
    """Train, and undo Lightning's response to Ctrl-C: ignoring SIGINT and raising SystemExit."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        job.train()
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        with suppress(ValueError):  # Only the main thread has handlers.
            signal.signal(signal.SIGINT, handler)
        raise stop.__context__ from None


def _check_weights(
    weights: np.ndarray, table: object, reading: dict[str, object], settings: dict[str, object]
) -> np.ndarray:
    if not isinstance(table, pd.DataFrame) or reading["val_path"] or reading["test_path"]:
        raise UsageError("Weights need all rows in one data frame.")
    if weights.shape != (len(table),) or not (np.isfinite(weights) & (weights > 0)).all():
        raise UsageError(f"The weights must be {len(table):,} positive numbers, one for each row.")
    if settings["solver"] == "lm":
        raise UsageError("`solver=lm` weighs all rows alike. Leave out the weights.")
    return weights
