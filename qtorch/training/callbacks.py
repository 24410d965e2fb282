"""The Lightning callbacks of a fit: one updates its `TrainingRun`, and one shows a progress bar."""

import math
import random
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities.types import STEP_OUTPUT
from torch import Tensor
from tqdm import tqdm

from qtorch.training.data import TableData
from qtorch.training.errors import Diverged
from qtorch.training.module import TableModule
from qtorch.training.run import TrainingRun

# Checkpoints are written at most this often, and take at most this share of the run's time.
_SECONDS_BETWEEN_WRITES = 1.0
_SHARE_OF_TIME = 0.03


class RunCheckpoint(Checkpoint):
    """Tracks the lowest validation loss, stops early or on a non-finite loss, and saves.

    Lightning's own checkpoints hold neither the random state nor the position within an epoch, so
    a resumed run would differ from an uninterrupted one. This callback reseeds the generators at
    every point where a run can resume, which works for any number of processes and devices.

    Args:
        run: The run to start from, which this callback keeps up to date.
        module: The run's LightningModule.
        data: The run's LightningDataModule.
        every_step: Save after each optimiser step rather than between epochs. Set for a billed
            backend, where a step lost to an interruption has already been paid for.
    """

    def __init__(
        self, run: TrainingRun, module: TableModule, data: TableData, every_step: bool
    ) -> None:
        self.run, self.module, self.data, self.every_step = run, module, data, every_step
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES

    def restore(self, trainer: Trainer) -> None:
        """Make the trainer, the optimiser and the batches go on from the run's state."""
        state = self.run.state
        self.module.optimizer_state = self.run.optimizer["state"]
        # `state.batch` batches of this epoch are already done. The data loader leaves them out,
        # and the module counts them to find its place in the learning-rate schedule.
        self.module.skipped = self.data.skip = state.batch
        # `current_epoch` and `global_step` have no setters, and read these counters.
        epochs: Any = trainer.fit_loop.epoch_progress.current
        epochs.processed = epochs.completed = state.epoch
        optimization = trainer.fit_loop.epoch_loop.automatic_optimization
        optimization.optim_progress.optimizer.step.total.completed = state.step
        if state.batch:
            # The rest of an interrupted epoch is shorter than the epochs after it.
            trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.run.state.scaler:
            trainer.precision_plugin.load_state_dict(self.run.state.scaler)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Sequence[Tensor], batch_idx: int
    ) -> None:
        if self.every_step or batch_idx == 0:
            self._seed(trainer, trainer.current_epoch, self.data.skip + batch_idx)
        # Only format 1 checkpoints store torch's generator state. It overrides the seed once, so
        # that the first resumed step asks for the same device tasks, which may be paid for already.
        if self.run.state.random_state is not None:
            torch.set_rng_state(self.run.state.random_state)
            self.run.state.random_state = None

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: STEP_OUTPUT,
        batch: Sequence[Tensor],
        batch_idx: int,
    ) -> None:
        state = self.run.state
        if not self.every_step or trainer.global_step == state.step:
            return
        self._raise_unless_finite(trainer, self._weights_are_finite())
        state.step = trainer.global_step
        if batch_idx + 1 < trainer.num_training_batches:
            state.batch = self.data.skip + batch_idx + 1
        else:
            state.epoch, state.batch = trainer.current_epoch + 1, 0
        if math.isinf(state.best_loss):  # Nothing is validated yet, so the latest weights count.
            self.run.keep_as_best(state.epoch)
        self._save(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.every_step:
            self._seed(trainer, self._epoch(trainer), -1)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        state, loss = self.run.state, self.module.figures["val_loss"]
        if not trainer.sanity_checking and loss < state.best_loss:
            # `waited` counts epochs without improvement. `close_epoch` adds 1, making this one 0.
            state.best_loss, state.waited = loss, -1
            self.run.keep_as_best(self._epoch(trainer))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.close_epoch(trainer)
        if self.every_step or time.monotonic() >= self._next_write:
            self._save(trainer)

    def close_epoch(self, trainer: Trainer) -> None:
        """Record an epoch whose steps and validation are done, and decide whether to stop."""
        state, figures = self.run.state, self.module.figures
        losses = figures.get("train_loss", 0) + figures.get("val_loss", 0)
        self._raise_unless_finite(trainer, math.isfinite(losses))
        state.epoch, state.batch, state.step = self._epoch(trainer), 0, trainer.global_step
        self.module.skipped = self.data.skip = 0
        self.run.record(figures)
        if math.isinf(state.best_loss):  # Nothing was validated, so the latest weights count.
            self._raise_unless_finite(trainer, self._weights_are_finite())
            self.run.keep_as_best(state.epoch)
        else:
            state.waited += 1
        trainer.should_stop |= self.run.out_of_patience

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, object]
    ) -> None:
        """Make the files of a user's own `ModelCheckpoint` open like best.ckpt."""
        model = self.run.model
        ours = model.to_checkpoint(model.network.state_dict(), self.run.state.epoch)
        checkpoint.update(ours | checkpoint)

    def _epoch(self, trainer: Trainer) -> int:
        """The number, counted from 1, of the epoch being validated or closed.

        During `Trainer.fit`, `current_epoch` does not count that epoch yet. A run interrupted
        between an epoch's last step and its validation catches up before `Trainer.fit`, and there
        the `current_epoch` that `restore` set already counts it.
        """
        return trainer.current_epoch + 1 if trainer.state.fn == "fit" else trainer.current_epoch

    def _seed(self, trainer: Trainer, epoch: int, batch: int) -> None:
        place = f"{self.run.state.seed} {epoch} {batch} {trainer.global_rank}"
        random.seed(place)
        seed = random.getrandbits(32)
        np.random.seed(seed)
        # `torch.manual_seed` takes as long as a step, as it prepares to seed every kind of device.
        torch.default_generator.manual_seed(seed)
        if trainer.strategy.root_device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _save(self, trainer: Trainer) -> None:
        # Weights that are not finite stop the run at its next loss, and must not replace good ones.
        if self._weights_are_finite():
            started = time.monotonic()
            self.run.optimizer = self.module.named_state(trainer.optimizers[0])
            self.run.state.scaler = trainer.precision_plugin.state_dict()
            self.run.save()
            now = time.monotonic()
            self._next_write = now + max(_SECONDS_BETWEEN_WRITES, (now - started) / _SHARE_OF_TIME)

    def _weights_are_finite(self) -> bool:
        return all(bool(p.isfinite().all()) for p in self.module.parameters())

    def _raise_unless_finite(self, trainer: Trainer, finite: bool) -> None:
        if not finite:
            raise Diverged(
                f"Training stopped in epoch {trainer.current_epoch + 1}: the loss is not finite. "
                f"Try a `learning_rate` below {self.module.recipe.learning_rate:g}, "
                "or `trainer.gradient_clip_val=1`."
            )


def progress_bar(
    description: str, unit: str, shown: bool, total: int | None = None, initial: int = 0
) -> tqdm:
    """A bar on standard error, redrawn seldom when that is a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(
        desc=description,
        unit=unit,
        disable=not shown,
        total=total,
        initial=initial,
        mininterval=interval,
        maxinterval=60,
        dynamic_ncols=True,
    )


class EpochBar(Callback):
    """One bar that counts a fit's epochs. Lightning's own is redrawn on every step."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = None if trainer.max_epochs == -1 else trainer.max_epochs
        done, shown = trainer.current_epoch, trainer.is_global_zero
        self.bar = progress_bar("Training", "epoch", shown, total=total, initial=done)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures = trainer.callback_metrics
        shown = [f"{k}={float(v):.4g}" for k, v in figures.items() if k.startswith("val_")]
        self.bar.set_postfix_str(", ".join(shown), refresh=False)
        self.bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
