"""The callback that keeps a run's best weights, its history and its checkpoints."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from torch import Tensor, nn

from qtorch.training.data import TableData
from qtorch.training.errors import UsageError
from qtorch.training.metrics import model_scores
from qtorch.training.module import TableModule
from qtorch.training.run_folder import RunFolder
from qtorch.training.trained import TrainedModel

# Checkpoints are written at most this often, and take at most this share of the run's time.
_SECONDS_BETWEEN_WRITES = 1.0
_SHARE_OF_TIME = 0.03


class Diverged(UsageError):
    """The loss or the weights are no longer finite."""


@dataclass
class RunState:
    """How far a run has come: what last.ckpt holds beyond the model and the optimiser.

    Attributes:
        seed: Decides the order of the batches.
        trainer: The `--trainer.*` options that shape the training.
        measured: Whether the validation losses carry shot noise.
        epoch: Finished epochs.
        batch: Finished batches of the next epoch.
        step: Optimiser steps so far.
        waited: Epochs since the validation loss last fell.
        closed: Whether the run reached its summary.
    """

    seed: int
    trainer: dict[str, Any] = field(default_factory=dict)
    measured: bool = False
    epoch: int = 0
    batch: int = 0
    step: int = 0
    best_loss: float = math.inf
    best_epoch: int = 0
    best_weights: dict[str, Any] = field(default_factory=dict)
    waited: int = 0
    closed: bool = False
    random_state: Tensor | None = None


def copy_weights(network: nn.Module) -> dict[str, Any]:
    """A state dict that later steps do not change."""
    state = network.state_dict()
    return {k: v.clone() if isinstance(v, Tensor) else v for k, v in state.items()}


class RunKeeper(Checkpoint):
    """Tracks the lowest validation loss, stops early or on a non-finite loss, and saves.

    Args:
        model: The model in training. Its history grows here.
        module: The module that trains it.
        data: The module that serves its rows.
        state: Where the run starts; kept up to date.
        every_step: Save after each step, because steps cost money.
    """

    def __init__(
        self,
        model: TrainedModel,
        module: TableModule,
        data: TableData,
        state: RunState,
        every_step: bool = False,
    ) -> None:
        self.model, self.module, self.data, self.state = model, module, data, state
        self.every_step = every_step
        #: Where to save. Only the first process of a run has one.
        self.folder: RunFolder | None = None
        state.best_weights = state.best_weights or copy_weights(model.network)
        if state.random_state is None:
            state.random_state = torch.get_rng_state()
        module.skipped = data.skip = state.batch
        self._optimizer = {"state": module.optimizer_state}
        self._next_write = 0.0

    def restore(self, trainer: Trainer) -> None:
        """Make the trainer count on from the state."""
        epochs: Any = trainer.fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = self.state.epoch
        optimization = trainer.fit_loop.epoch_loop.automatic_optimization
        optimization.optim_progress.optimizer.step.total.completed = self.state.step
        if self.state.batch:
            # The rest of an interrupted epoch is shorter than the epochs after it.
            trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.state.random_state is not None:
            torch.set_rng_state(self.state.random_state)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not self.every_step or trainer.global_step == self.state.step:
            return
        self._check_finite(trainer)
        self.state.step = trainer.global_step
        if batch_idx + 1 < trainer.num_training_batches:
            self.state.batch = self.data.skip + batch_idx + 1
        else:
            self.state.epoch, self.state.batch = trainer.current_epoch + 1, 0
        self._save_progress(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = self.module.figures["val_loss"]
        if not trainer.sanity_checking and loss < self.state.best_loss:
            self.state.best_loss, self.state.waited = loss, -1
            self.keep_as_best(trainer.current_epoch + 1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        state, figures = self.state, self.module.figures
        losses = (figures["train_loss"], figures.get("val_loss", 0.0))
        if not all(map(math.isfinite, losses)):
            raise self._diverged(trainer)
        state.epoch, state.batch, state.step = trainer.current_epoch + 1, 0, trainer.global_step
        self.module.skipped = self.data.skip = 0
        self.record({"epoch": state.epoch, "step": state.step} | figures)
        if math.isinf(state.best_loss):  # Nothing was validated, so the latest weights count.
            self._check_finite(trainer)
            self.keep_as_best(state.epoch)
        else:
            state.waited += 1
        trainer.should_stop |= self.out_of_patience
        if self.every_step or time.monotonic() >= self._next_write:
            self._save_progress(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_progress(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Make the files of a user's own `ModelCheckpoint` open like best.ckpt."""
        ours = self.model.to_checkpoint(self.model.network.state_dict(), self.state.epoch)
        checkpoint.update(ours | checkpoint)

    @property
    def out_of_patience(self) -> bool:
        """Whether the validation loss has not fallen for as long as the recipe allows."""
        patience = self.model.recipe.patience
        return patience is not None and self.state.waited >= max(patience, 1)

    @contextmanager
    def best_weights(self) -> Iterator[None]:
        """Give the network its best weights for the length of a `with` block."""
        latest = copy_weights(self.model.network)
        self.model.network.load_state_dict(self.state.best_weights)
        try:
            yield
        finally:
            self.model.network.load_state_dict(latest)

    def record(self, row: dict[str, float]) -> None:
        """Add a row to the model's history."""
        history = self.model.figures
        earlier = len(history.get("epoch", ()))
        for name in [*history, *(name for name in row if name not in history)]:
            if name not in history:
                history[name] = [math.nan] * earlier
            history[name].append(row.get(name, math.nan))

    def save(self) -> None:
        """Write last.ckpt from the network as it is now, and whatever `save_best` writes."""
        started = time.monotonic()
        if self.folder is not None:
            last = self._checkpoint(self.model.network.state_dict(), self.state.epoch)
            run = {"global_step": self.state.step, "optimizer_states": [self._optimizer]}
            self.folder.write_checkpoint("last.ckpt", last | run | {"run": vars(self.state)})
            self.save_best()
        now = time.monotonic()
        self._next_write = now + max(_SECONDS_BETWEEN_WRITES, (now - started) / _SHARE_OF_TIME)

    def save_best(self) -> None:
        """Write best.ckpt and metrics.csv."""
        if self.folder is not None:
            best = self._checkpoint(self.state.best_weights, self.state.best_epoch)
            self.folder.write_checkpoint("best.ckpt", best)
            self.folder.write_history(self.model.history)

    def keep_as_best(self, epoch: int) -> None:
        """Take the network's present weights as the best."""
        self.state.best_weights, self.state.best_epoch = copy_weights(self.model.network), epoch

    def _checkpoint(self, weights: dict[str, Any], epoch: int) -> dict[str, Any]:
        """A finished run's checkpoints carry their scores, for readers who lack the table."""
        contents = self.model.to_checkpoint(weights, epoch)
        if self.state.closed and self.folder is not None and self.folder.checkpoints:
            exact = TrainedModel.from_checkpoint(contents)  # On the simulator, which is free.
            held_out = {p: self.data.parts[p] for p in exact.source.split if p != "train"}
            contents["scores"] = {
                part: model_scores(exact, exact.outputs(x), y) for part, (x, y) in held_out.items()
            }
        return contents

    def _save_progress(self, trainer: Trainer) -> None:
        # Divergence stops every process at the next loss; until then the older file is the better.
        if self._finite():
            self._optimizer = self.module.named_state(trainer.optimizers[0])
            self.state.random_state = torch.get_rng_state()
            self.save()

    def _finite(self) -> bool:
        return all(bool(p.isfinite().all()) for p in self.model.network.parameters())

    def _check_finite(self, trainer: Trainer) -> None:
        if not self._finite():
            raise self._diverged(trainer)

    def _diverged(self, trainer: Trainer) -> Diverged:
        return Diverged(
            f"Training stopped in epoch {trainer.current_epoch + 1}: the loss is not finite. "
            f"Try a --model.learning_rate below {self.model.recipe.learning_rate:g}, "
            "or --trainer.gradient_clip_val 1."
        )
