"""A model on a backend, with the Lightning objects that train and evaluate it."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from torch import Tensor, cuda

import qtorch
from qtorch.backends.backend import Backend
from qtorch.hardware.braket import hybrid_job
from qtorch.training.budget import Budget
from qtorch.training.callbacks import EpochBar
from qtorch.training.data import TableData
from qtorch.training.errors import UsageError
from qtorch.training.gpu_choice import gains_from_gpu
from qtorch.training.module import TableModule
from qtorch.training.options import Request
from qtorch.training.trained import TrainedModel


def trainer_defaults() -> dict[str, Any]:
    """The arguments of a Trainer for which Lightning's own defaults do not suit."""
    return {
        "accelerator": "auto",
        "devices": 1,
        # In a Hybrid Job, a run in the working folder would be lost with the container.
        "default_root_dir": os.path.join(hybrid_job.checkpoint_folder(), "qtorch_runs"),
        "logger": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }


class ModelRunner:
    """Runs a model on some rows. On a billed backend, each batch is checked against the budget."""

    def __init__(
        self,
        request: Request,
        model: TrainedModel,
        backend: Backend,
        parts: Mapping[str, Sequence[Tensor]],
        seed: int = 0,
    ) -> None:
        qtorch.set_backend(model.network, backend)
        self.request, self.backend, self._checked = request, backend, model.checked
        self.module = TableModule(model.network, model.recipe)
        self.data = TableData(
            parts,
            model.recipe.batch_size,
            seed=seed,
            whole_sets=backend.billed,
            evaluation_rows=model.evaluation_rows,
        )
        self.budget = Budget(model.network, backend, self.data)

    def make_trainer(self, *callbacks: Callback, **overrides: Any) -> Trainer:
        """The Trainer that was asked for, with further callbacks and overriding arguments."""
        given = self.request.trainer_arguments or self.request.trainer
        arguments = trainer_defaults() | given | overrides
        if arguments["accelerator"] == "auto":
            arguments["accelerator"] = self._accelerator(arguments["devices"])
        own = arguments.pop("callbacks", None) or []
        joined = [*(own if isinstance(own, list) else [own]), *callbacks]
        if self.backend.billed:
            joined.append(self.budget)
            arguments["num_sanity_val_steps"] = 0
        has_bar = any(isinstance(callback, ProgressBar) for callback in joined)
        if arguments.get("enable_progress_bar") is not False and not has_bar:
            joined.append(EpochBar())
            arguments["enable_progress_bar"] = False
        trainer = Trainer(callbacks=joined, **arguments)
        # In a notebook even "auto" forks. Only forking launchers are `is_interactive_compatible`.
        strategy, launcher = self.request.trainer.get("strategy", "auto"), trainer.strategy.launcher
        forks = launcher is not None and launcher.is_interactive_compatible
        if forks or re.search("spawn|fork", str(strategy)):
            raise UsageError(
                f"`trainer.strategy={strategy}` returns no results from its processes. "
                "Use `trainer.strategy=ddp`."
            )
        return trainer

    def _accelerator(self, devices: object) -> str:
        """CUDA for a large model or for several devices. Lightning would take any GPU at all."""
        rows = next(iter(self.data.parts.values()))[0][: self.data.batch_size]
        is_wanted = str(devices) != "1" or gains_from_gpu(self.module.network, rows.shape)
        return "cuda" if is_wanted and cuda.is_available() else "cpu"

    def evaluate(self, trainer: Trainer, part: str) -> tuple[Tensor, Tensor]:
        """The outputs and targets of "validation", "test" or "predict", from all processes."""
        if part == "predict":
            trainer.limit_predict_batches = 1.0  # Predictions must line up with the table's rows.
            trainer.predict(self.module, self.data, return_predictions=False)
        else:
            loop = trainer.validate if part == "validation" else trainer.test
            loop(self.module, self.data, verbose=False)
        if not len(self.module.outputs):
            raise UsageError("The `trainer.limit_*` option leaves no rows to score. Leave it out.")
        return self._checked(self.module.outputs), self.module.targets
