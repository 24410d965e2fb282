"""Reconciling options with a checkpoint: each takes effect or is refused."""

from collections.abc import Collection, Mapping
from dataclasses import asdict

from qtorch.training.errors import UsageError
from qtorch.training.options import FILE_OPTIONS, LAYOUT, TUNING, DataOptions, Request
from qtorch.training.tables import TableOptions
from qtorch.training.tables.names import Selection, select
from qtorch.training.trained import TrainedModel


def refuse_changes(request: Request, model: TrainedModel, free: Collection[str] = ()) -> None:
    """Refuse options that contradict the checkpoint's network or the reading of its columns."""
    chosen = {k: v for k, v in asdict(model.options).items() if v is not None}
    # `network` may differ, as a user's class may have moved. Loading the weights checks the class.
    _refuse(
        "model", request.model, model.recipe.network | chosen, [*TUNING, "network", "network_args"]
    )
    arguments = request.model.get("network_args") or {}
    _refuse("model.network", arguments, model.recipe.network.get("arguments", {}), ())
    data = dict(request.data)
    if "target" in data and _are_targets(data["target"], model):
        del data["target"]
    if data.get("task") == model.codec.task:
        del data["task"]
    _refuse("data", data, asdict(model.source.options), [*LAYOUT, *FILE_OPTIONS.values(), *free])


def refuse_new_layout(request: Request, model: TrainedModel) -> None:
    """Refuse new format options for the run's own files, which would then give other rows."""
    given = asdict(DataOptions(**request.data))
    layout = {name: given[name] for name in request.data if name in LAYOUT}
    _refuse("data", layout, asdict(model.source.options), ())


def table_options(request: Request, model: TrainedModel, path: str) -> TableOptions:
    """How to read a file: as in training if it is one of the run's own, then as the user says."""
    known = any(model.source.holds(option, path) for option in model.source.digests)
    stored = asdict(model.source.options) if known else {}
    settings = {k: v for k, v in (stored | request.data).items() if k in LAYOUT}
    return DataOptions(**settings).table


def _are_targets(selection: Selection, model: TrainedModel) -> bool:
    columns = model.codec.columns
    return [columns[k] for k in select(selection, columns, "target")] == model.targets


def _refuse(
    section: str, given: Mapping[str, object], stored: Mapping[str, object], free: Collection[str]
) -> None:
    for name, value in given.items():
        had = stored.get(name)
        if name not in free and value != (list(had) if isinstance(had, tuple) else had):
            was = "without it" if had is None else f"with {had}"
            raise UsageError(
                f"`{section}.{name}={value}` cannot apply to this checkpoint, which was trained "
                f"{was}. Leave the option out, or start a new run without `ckpt_path`."
            )
