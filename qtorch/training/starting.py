"""The three ways in which a run starts: afresh, resuming last.ckpt, or fine-tuning best.ckpt.

Each takes `measured`: whether the backend's results will carry shot noise.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.backends.simulator import Simulator
from qtorch.layers.switching import use_backend
from qtorch.training.arrays import ArrayCodec, DataSource
from qtorch.training.checkpoint import read_checkpoint
from qtorch.training.defaults import build_network, for_fine_tuning, for_new_rows, initialise, plan
from qtorch.training.errors import UsageError
from qtorch.training.metrics import scores
from qtorch.training.model_options import ModelOptions
from qtorch.training.options import LAYOUT, SPLITTING, TUNING, DataOptions, Request
from qtorch.training.own_network import as_rows, build_own, gives_probabilities, plan_own
from qtorch.training.provenance import Provenance
from qtorch.training.reconciling import refuse_changes, refuse_new_layout
from qtorch.training.run import RunState, TrainingRun
from qtorch.training.target_leakage import leakage_notes
from qtorch.training.trained import TrainedModel, as_tensors

#: The Trainer's arguments that a resumed run inherits. Machines and callbacks are not among them.
_INHERITED = (
    "max_epochs",
    "min_epochs",
    "max_steps",
    "min_steps",
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "limit_train_batches",
    "limit_val_batches",
    "check_val_every_n_epoch",
)
#: The size of the sample on which `_excess_loss` is measured.
_EXCESS_LOSS_ROWS = 1000


def new_run(
    request: Request,
    measured: bool,
    frame: DataSource | None = None,
    weights: np.ndarray | None = None,
) -> TrainingRun:
    """Read `frame` or the request's files, and build the network that suits their rows.

    Args:
        request: The options.
        measured: Whether the backend's results will carry shot noise.
        frame: A data frame or a dictionary of arrays.
        weights: A sample weight for each row of `frame`.
    """
    state, options = _new_state(request, measured), ModelOptions(**request.model)
    own = request.own_network
    if own is None and options.network_args:
        raise UsageError("`model.network.NAME` needs `network`, the class that takes it.")
    precise = options.solver == "lm" or str(request.trainer.get("precision")).startswith("64")
    data, dtype = DataOptions(**request.data), "float64" if precise else "float32"
    source, codec, rows, notes = Provenance.read(
        data, state.seed, dtype, frame=frame, fold=request.fold, flat=own is None
    )
    parts = {part: as_tensors(found, codec, options.bare) for part, found in rows.items()}
    if weights is not None:
        mean = weights[rows["train"].positions].mean()
        for part, found in rows.items():
            parts[part] += (torch.from_numpy((weights[found.positions] / mean).astype(dtype)),)
    x, y = parts["train"][:2]
    if own is None:
        recipe = plan(options, x, y, len(codec.classes) or None)
        network = build_network(recipe.network)
    else:
        recipe = plan_own(own, options, x, codec.n_outputs, bool(codec.classes), state.seed)
        network = build_own(own, recipe.network)
    network = network.double() if precise else network.float()  # `to` would cast complex to real.
    notes += leakage_notes(codec, rows["train"])
    model = TrainedModel(network.train(), codec, options, recipe, source, notes=notes)
    if own is not None:
        _apply_tuning_options(
            model, {name: value for name, value in vars(options).items() if value is not None}
        )
        _dry_run_own(model, parts)
    elif options.solver != "lm":
        initialise(network, x, y, None if weights is None else parts["train"][2])
    return TrainingRun(model, parts, state)


def _dry_run_own(model: TrainedModel, parts: dict[str, tuple[Tensor, ...]]) -> None:
    """Simulate two rows, to initialise lazy modules and find mistakes before any spending."""
    network, codec, x = model.network, model.codec, parts["train"][0]
    try:
        with use_backend(network, Simulator()):
            outputs = network.eval()(x[:2].clone())
    except ValueError:  # Past the simulator's limits. Any other cause will recur in training.
        return
    except RuntimeError:
        embeds = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in network.modules())
        if not (isinstance(codec, ArrayCodec) and embeds) or codec.integers or x.frac().any():
            raise
        model.codec = replace(codec, integers=True)
        parts.update({part: (x.long(), *rest) for part, (x, *rest) in parts.items()})
        return _dry_run_own(model, parts)
    finally:
        network.train()
    as_rows(outputs, len(x[:2]), codec.n_outputs, bool(codec.classes))
    model.recipe.network["probabilities"] = gives_probabilities(outputs, bool(codec.classes))


def run_from_checkpoint(request: Request, path: str, measured: bool) -> TrainingRun:
    """Resume the run of a last.ckpt, or start one that fine-tunes a best.ckpt."""
    stored = read_checkpoint(path)
    model = TrainedModel.from_checkpoint(stored, request.own_network)
    model.network.train()
    if str(request.trainer.get("precision")).startswith("32") and model.options.solver != "lm":
        model.network.float()  # Lightning converts a module to any precision but this one.
    if "run" in stored:
        return _resume(request, model, stored, measured)
    return _fine_tune(request, model, measured)


def _fine_tune(request: Request, model: TrainedModel, measured: bool) -> TrainingRun:
    state = replace(_new_state(request, measured), fine_tunes=True)
    if all(model.source.holds(option, path) for option, path in request.files.items()):
        parts, recipe = _same_rows(request, model), for_fine_tuning(model.recipe)
    else:
        parts = _other_rows(request, model, state.seed)
        x, y = parts["train"]
        recipe = for_new_rows(model.recipe, len(x), _excess_loss(model, x, y))
    if model.options.solver != "lm":
        model.recipe = recipe
        _apply_tuning_options(model, {"learning_rate": recipe.learning_rate} | request.model)
    model.figures = {}
    return TrainingRun(
        model, parts, state, f"fine-tuning {request.ckpt_path}, with epochs counted from 0"
    )


def _other_rows(request: Request, model: TrainedModel, seed: int) -> dict[str, tuple[Tensor, ...]]:
    refuse_changes(request, model, free=SPLITTING)
    given, files = request.data, request.files
    if "path" in files and not model.source.holds("path", files["path"]):
        given = {k: getattr(DataOptions, k) for k in (*LAYOUT, "val_path", "test_path")} | given
    if given.get("split") in ("random", "time"):
        given = {"group": None} | given
    options = replace(model.source.options, **given)
    earlier = model.source, model.codec
    model.source, _, rows, model.notes = Provenance.read(
        options, seed, model.dtype, earlier=earlier
    )
    return {part: model.tensors(found) for part, found in rows.items()}


def _excess_loss(model: TrainedModel, x: Tensor, y: Tensor) -> float:
    """How far the loss on these rows, on the free simulator, is above that of the model's run."""
    chosen = torch.randperm(len(x))[:_EXCESS_LOSS_ROWS]
    try:
        loss = scores(model.outputs(x[chosen]), y[chosen])["loss"]
    except ValueError:  # Past the simulator's limits.
        return 0.0
    return loss - min(filter(math.isfinite, model.figures.get("val_loss", ())), default=0.0)


def _resume(
    request: Request, model: TrainedModel, stored: dict[str, Any], measured: bool
) -> TrainingRun:
    for option, path in request.files.items():
        if not model.source.holds(option, path):
            raise UsageError(
                f"`{option}={path}` is not the file that this run was training on. "
                "To go on with other rows, give its best.ckpt as `ckpt_path`."
            )
    parts = _same_rows(request, model)
    state, before = RunState(**stored["run"]), model.recipe
    _apply_tuning_options(model, request.model)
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
    on_new_backend = state.closed and (
        request.backend_name != "simulator" or "noise_model" in request.backend
    )
    state = replace(state, seed=seed, trainer=trainer, measured=measured, closed=False)
    optimizer = {"state": stored["optimizer_states"][0]["state"]}
    _check_optimizer(optimizer["state"], model)
    origin = f"resuming {request.ckpt_path} after epoch {state.epoch:,}"
    run = TrainingRun(model, parts, state, origin, optimizer)
    if (changed or on_new_backend) and not run.epoch_is_open and model.options.solver != "lm":
        _check_work_left("epochs", run.max_epochs, state.epoch)
        _check_work_left("steps", trainer.get("max_steps", -1), state.step)
    return run


def _same_rows(request: Request, model: TrainedModel) -> dict[str, tuple[Tensor, ...]]:
    refuse_changes(request, model)
    refuse_new_layout(request, model)
    model.source = model.source.moved(request.files)
    return model.own_rows(*model.source.split)


def _check_work_left(unit: str, limit: int, done: int) -> None:
    if 0 <= limit <= done:
        raise UsageError(
            f"This run has done {done:,} {unit} and its limit is {limit:,}, so the options "
            f"would change nothing. Give `trainer.max_{unit}` above {done}, or fine-tune by "
            "giving the run's best.ckpt as `ckpt_path`."
        )


def _check_optimizer(state: dict[str, dict[str, Tensor]], model: TrainedModel) -> None:
    """A fused optimiser checks no shapes, and would write past the end of a smaller tensor."""
    expected = {name: (p.shape, p.stride()) for name, p in model.network.named_parameters()}
    for name, found in state.items():
        layouts = {(v.shape, v.stride()) for key, v in found.items() if key != "step"}
        if name not in expected or layouts - {expected[name]}:
            raise UsageError(
                f"The checkpoint's optimiser state does not fit its weights ({name}), so the run "
                "cannot resume. Give its best.ckpt as `ckpt_path` to go on from the weights."
            )


def _new_state(request: Request, measured: bool) -> RunState:
    state = RunState(request.seed_everything or 0, _inherited(request.trainer), measured)
    torch.manual_seed(state.seed)
    return state


def _inherited(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in _INHERITED}


def _apply_tuning_options(model: TrainedModel, asked: dict[str, Any]) -> None:
    changes = {name: value for name, value in asked.items() if name in TUNING}
    for name, value in changes.items():
        least = 1 if name == "batch_size" else 0
        if not least <= value < math.inf:
            raise UsageError(f"`{name}={value}` must be {least} or more.")
    model.options = replace(model.options, **changes)
    model.recipe = replace(model.recipe, **changes)
