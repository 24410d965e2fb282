"""A run: a model in training with its rows, its progress, its best weights and its files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from qtorch.backends.simulator import Simulator
from qtorch.layers.switching import use_backend
from qtorch.training.checkpoint import write_checkpoint
from qtorch.training.metrics import Scores, model_scores
from qtorch.training.run_folder import RunFolder
from qtorch.training.trained import TrainedModel


@dataclass
class RunState:
    """How far a run has come: what last.ckpt holds beyond the model and the optimiser.

    Attributes:
        seed: Decides the order of the batches.
        trainer: The Trainer's arguments that shape the training.
        measured: Whether the validation losses carry shot noise.
        epoch: Finished epochs.
        batch: Finished batches of the next epoch.
        step: Optimiser steps so far.
        waited: Epochs since the validation loss last fell.
        fine_tunes: Whether the run starts from trained weights, which count as the first best.
        closed: Whether the run finished, its final test included.
        scaler: The state of the loss scaling that 16-bit mixed precision uses.
        random_state: Torch's generator state, in format 1 only. Restoring it makes the first step
            after resuming ask for the same tasks, which may have been paid for.
    """

    seed: int
    trainer: dict[str, Any] = field(default_factory=dict)
    measured: bool = False
    epoch: int = 0
    batch: int = 0
    step: int = 0
    best_loss: float = math.inf
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    waited: int = 0
    fine_tunes: bool = False
    closed: bool = False
    scaler: dict[str, float] = field(default_factory=dict)
    random_state: Tensor | None = None


@dataclass
class TrainingRun:
    """Everything about a fit that does not depend on where it runs.

    Attributes:
        model: The model in training. Its history grows here.
        parts: `(x, y)` for those of "train", "validation" and "test" that have rows, and
            the rows' weights after them if there are any.
        origin: A description of the checkpoint that the run started from, if any.
        optimizer: The optimiser's state dict as last saved, by parameter name.
        folder: Where the files go, if anywhere. Only the first process of a run has one.
    """

    model: TrainedModel
    parts: dict[str, tuple[Tensor, ...]]
    state: RunState
    origin: str | None = None
    optimizer: dict[str, Any] = field(default_factory=lambda: {"state": {}})
    folder: RunFolder | None = None

    def __post_init__(self) -> None:
        if not self.state.best_weights:
            self.keep_as_best(0)

    @property
    def scored_part(self) -> str:
        """The part that the final test scores: the test rows, else validation, else training."""
        return next(part for part in ("test", "validation", "train") if part in self.parts)

    @property
    def max_epochs(self) -> int:
        """The Trainer's `max_epochs`: as given, else -1 with `max_steps`, else the recipe's."""
        given = self.state.trainer
        by_steps = given.get("max_steps", -1) != -1
        return int(given.get("max_epochs", -1 if by_steps else self.model.recipe.max_epochs))

    @property
    def out_of_patience(self) -> bool:
        """Whether the validation loss has not fallen for as long as the recipe allows."""
        patience = self.model.recipe.patience
        return patience is not None and self.state.waited >= max(patience, 1)

    @property
    def epoch_is_open(self) -> bool:
        """Whether the last epoch's steps are done, but the run stopped before its validation."""
        recorded = self.model.figures.get("epoch") or [0]
        return not self.state.batch and recorded[-1] < self.state.epoch

    def keep_as_best(self, epoch: int) -> None:
        """Take the network's present weights as the best."""
        self.state.best_weights, self.state.best_epoch = self._copy_weights(), epoch

    @contextmanager
    def using(self, weights: dict[str, Tensor]) -> Iterator[None]:
        """Give the network these weights for the length of a `with` block."""
        latest = self._copy_weights()
        self.model.network.load_state_dict(weights)
        try:
            yield
        finally:
            self.model.network.load_state_dict(latest)

    def record(self, metrics: dict[str, float]) -> None:
        """Add a row for the latest epoch to the model's history."""
        row = {"epoch": self.state.epoch, "step": self.state.step} | metrics
        history = self.model.figures
        earlier = len(history.get("epoch", ()))
        for name in [*history, *(name for name in row if name not in history)]:
            if name not in history:
                history[name] = [math.nan] * earlier
            history[name].append(row.get(name, math.nan))

    def exact_scores(self) -> dict[str, Scores]:
        """What the network's present weights score on the held-out rows, on the free simulator."""
        model, held_out = self.model, [part for part in self.parts if part != "train"]
        found = {}
        # A circuit that ran on hardware may be past the simulator's limits.
        with use_backend(model.network, Simulator()), suppress(ValueError):
            found = {part: model.outputs(self.parts[part][0]) for part in held_out}
        return {part: model_scores(model, found[part], self.parts[part][1]) for part in found}

    def save(self, last: bool = True) -> None:
        """Write best.ckpt, metrics.csv and, from the network as it is now, last.ckpt."""
        if self.folder is None:
            return
        if self.folder.checkpoints and last:
            contents = self._checkpoint(self._copy_weights(), self.state.epoch)
            contents |= {"global_step": self.state.step, "optimizer_states": [self.optimizer]}
            write_checkpoint(contents | {"run": vars(self.state)}, self.folder.path / "last.ckpt")
        if self.folder.checkpoints:
            best = self._checkpoint(self.state.best_weights, self.state.best_epoch)
            write_checkpoint(best, self.folder.path / "best.ckpt")
        self.folder.write_history(self.model.history)

    def _copy_weights(self) -> dict[str, Tensor]:
        state = self.model.network.state_dict()
        return {k: v.clone() if isinstance(v, Tensor) else v for k, v in state.items()}

    def _checkpoint(self, weights: dict[str, Tensor], epoch: int) -> dict[str, object]:
        """A finished run's checkpoints carry their scores, for readers who lack the table."""
        contents = self.model.to_checkpoint(weights, epoch)
        if self.state.closed:
            with self.using(weights):
                contents["scores"] = self.exact_scores()
        return contents
