"""The three ways in which a fit starts: afresh, resuming last.ckpt, or fine-tuning best.ckpt."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from lightning.pytorch import seed_everything
from torch import Tensor

from qtorch.training.checkpoint import read_checkpoint
from qtorch.training.command.options import Request
from qtorch.training.command.stored import LAYOUT, TUNING, refuse_changes, refuse_new_layout
from qtorch.training.data_options import FILE_OPTIONS, DataOptions
from qtorch.training.defaults import build_network, initialise, plan
from qtorch.training.errors import UsageError
from qtorch.training.keeper import RunState
from qtorch.training.model_options import ModelOptions
from qtorch.training.sources import Source, named_parts
from qtorch.training.tables import Rows, TableCodec
from qtorch.training.trained import TrainedModel, as_tensors

#: The `--trainer.*` options that a resumed run inherits. Machines and callbacks are not among them.
_INHERITED = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "precision"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
    *("limit_train_batches", "limit_val_batches", "check_val_every_n_epoch"),
)
# Trained weights need smaller steps than new ones.
_FINE_TUNING_RATE = 0.1


@dataclass
class Start:
    """All that a fit needs before its first step."""

    model: TrainedModel
    parts: dict[str, tuple[Tensor, ...]]
    state: RunState
    notes: list[str] = field(default_factory=list)
    optimizer_state: dict[str, Any] = field(default_factory=dict)
    origin: str | None = None


def start_fit(request: Request, measured: bool) -> Start:
    """Read the data and the checkpoint, if any, and settle every option.

    Args:
        request: The command's options.
        measured: Whether the backend's results carry shot noise.
    """
    if request.ckpt_path is None:
        return _afresh(request, measured)
    stored = read_checkpoint(request.ckpt_path)
    model = TrainedModel.from_checkpoint(stored)
    model.network.train()
    if str(request.trainer.get("precision")).startswith("32") and model.options.solver != "lm":
        model.network.float()  # Lightning converts a module to any precision but this one.
    if "run" in stored:
        return _resuming(request, model, stored, measured)
    return _fine_tuning(request, model, measured)


def _afresh(request: Request, measured: bool) -> Start:
    state = _new_state(request, measured)
    asked = request.model
    if "path" not in request.data:
        stray = [k for k, v in request.data.items() if k in (*FILE_OPTIONS.values(), "target")]
        if stray:
            raise UsageError(f"--data.{stray[0]} needs --data.path, the table to train on.")
        kan = any(map(asked.get, ("widths", "degree", "mixing", "coherent")))
        kan |= asked.get("solver") == "lm"
        if asked.get("architecture", "qsp-kan" if kan else "fourier-qnn") == "fourier-qnn":
            asked = {"architecture": "fourier-qnn", "bare": True} | asked
    options = ModelOptions(**asked)
    precise = options.solver == "lm" or str(request.trainer.get("precision")).startswith("64")
    dtype = "float64" if precise else "float32"
    source, splits = Source.read(DataOptions(**request.data), state.seed, dtype)
    parts = _tensors(named_parts(splits), splits.codec, options)
    x, y = parts["train"]
    recipe = plan(options, x, y, len(splits.codec.classes) or None)
    network = build_network(recipe.network)
    if precise:
        network.double()
    if options.solver != "lm":
        initialise(network, x, y)
    model = TrainedModel(network.train(), splits.codec, options, recipe, source)
    return Start(model, parts, state, splits.notes if source.options.path else [])


def _fine_tuning(request: Request, model: TrainedModel, measured: bool) -> Start:
    state = _new_state(request, measured)
    if model.options.solver != "lm":
        rate = model.recipe.learning_rate * _FINE_TUNING_RATE
        _tune(model, {"learning_rate": rate} | request.model)
    model.figures = {}
    origin = f"fine-tuning {request.ckpt_path}, with epochs counted from 0"
    files = {k: v for k, v in request.data.items() if k in FILE_OPTIONS.values()}
    if all(model.source.holds(option, path) for option, path in files.items()):
        refuse_changes(request, model)
        refuse_new_layout(request, model)
        return Start(model, _same_rows(model, files), state, origin=origin)
    refuse_changes(request, model, free=("val_fraction", "test_fraction"))
    options = model.source.options
    if "path" in files and not model.source.holds("path", files["path"]):
        blank: dict[str, Any] = {
            k: getattr(DataOptions, k) for k in (*LAYOUT, "val_path", "test_path")
        }
        options = replace(options, **blank)
    options = replace(options, **request.data)
    model.source, splits = Source.read(options, state.seed, model.dtype, model.codec)
    parts = _tensors(named_parts(splits), model.codec, model.options)
    return Start(model, parts, state, splits.notes, origin=origin)


def _resuming(
    request: Request, model: TrainedModel, stored: dict[str, Any], measured: bool
) -> Start:
    refuse_changes(request, model)
    refuse_new_layout(request, model)
    files = {k: v for k, v in request.data.items() if k in FILE_OPTIONS.values()}
    for option, path in files.items():
        if not model.source.holds(option, path):
            raise UsageError(
                f"--data.{option} {path} is not the file that this run was training on. "
                "To go on with other rows, give its best.ckpt as --ckpt_path."
            )
    state, before = RunState(**stored["run"]), model.recipe
    _tune(model, request.model)
    trainer = _inherited(state.trainer)
    if {"max_epochs", "max_steps"} & set(request.trainer):
        trainer = {k: v for k, v in trainer.items() if k not in ("max_epochs", "max_steps")}
    trainer |= _inherited(request.trainer)
    seed = state.seed if request.seed_everything is None else request.seed_everything
    changed = (model.recipe, trainer, seed) != (before, state.trainer, state.seed)
    if changed or measured != state.measured:
        state.waited = 0
    if measured != state.measured:  # Losses with and without shot noise cannot be compared.
        state.best_loss = math.inf
    if model.recipe.batch_size != before.batch_size:
        state.batch = 0
    if seed != state.seed:
        state.random_state = None
    elsewhere = state.closed and request.backend.get("name", "simulator") != "simulator"
    state = replace(state, seed=seed, trainer=trainer, measured=measured, closed=False)
    if model.options.solver != "lm":
        _check_work_left(state, model, must_train=changed or elsewhere)
    seed_everything(seed, verbose=False)
    origin = f"resuming {request.ckpt_path} after epoch {state.epoch:,}"
    moments = stored["optimizer_states"][0]["state"]
    _check_moments(moments, model)
    return Start(model, _same_rows(model, files), state, [], moments, origin)


def epoch_limit(state: RunState, model: TrainedModel) -> int:
    """The Trainer's `max_epochs`: as given, none beside `max_steps`, or else the recipe's."""
    by_steps = state.trainer.get("max_steps", -1) != -1
    return int(state.trainer.get("max_epochs", -1 if by_steps else model.recipe.max_epochs))


def _check_work_left(state: RunState, model: TrainedModel, must_train: bool) -> None:
    epochs, steps = epoch_limit(state, model), state.trainer.get("max_steps", -1)
    for unit, limit, done in (("epochs", epochs, state.epoch), ("steps", steps, state.step)):
        if must_train and 0 <= limit <= done:
            raise UsageError(
                f"This run has done {done:,} {unit} and its limit is {limit:,}, so the options "
                f"would change nothing. Give --trainer.max_{unit} above {done}, or fine-tune by "
                "giving the run's best.ckpt as --ckpt_path."
            )


def _check_moments(moments: dict[str, dict[str, Tensor]], model: TrainedModel) -> None:
    """A fused optimiser checks no shapes, and would write past the end of a smaller tensor."""
    parameters = dict(model.network.named_parameters())
    for name, found in moments.items():
        layouts = {(v.shape, v.stride()) for key, v in found.items() if key != "step"}
        if name not in parameters or layouts - {
            (parameters[name].shape, parameters[name].stride())
        }:
            raise UsageError(
                f"The checkpoint's optimiser state does not fit its weights ({name}), so the run "
                "cannot resume. Give its best.ckpt as --ckpt_path to go on from the weights."
            )


def _new_state(request: Request, measured: bool) -> RunState:
    seed = seed_everything(request.seed_everything or 0, verbose=False)
    return RunState(seed, _inherited(request.trainer), measured)


def _inherited(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in _INHERITED}


def _tune(model: TrainedModel, asked: dict[str, Any]) -> None:
    changes = {name: value for name, value in asked.items() if name in TUNING}
    for name, value in changes.items():
        if not (least := int(name == "batch_size")) <= value < math.inf:
            raise UsageError(f"--model.{name} {value} must be {least} or more.")
    model.options, model.recipe = (
        replace(model.options, **changes),
        replace(model.recipe, **changes),
    )


def _same_rows(model: TrainedModel, files: dict[str, str]) -> dict[str, tuple[Tensor, ...]]:
    model.source = model.source.moved(**files)
    rows = model.source.reread(list(model.source.split), model.codec, model.dtype)
    return _tensors(rows, model.codec, model.options)


def _tensors(
    parts: dict[str, Rows], codec: TableCodec, options: ModelOptions
) -> dict[str, tuple[Tensor, ...]]:
    return {name: as_tensors(rows, codec, options.bare) for name, rows in parts.items()}
