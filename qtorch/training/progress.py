"""One progress bar for a whole run. Lightning's own draws a bar an epoch, on every step."""

import sys

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm


def progress_bar(description: str, unit: str, total: int | None = None, done: int = 0) -> tqdm:
    """A bar on standard error, redrawn seldom when that is a log file."""
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(
        desc=description,
        unit=unit,
        total=total,
        initial=done,
        mininterval=interval,
        maxinterval=60,
        dynamic_ncols=True,
    )


class EpochBar(ProgressBar):
    """Counts the epochs of a fit and shows the latest losses."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._enabled:
            total = None if trainer.max_epochs == -1 else trainer.max_epochs
            self._bar = progress_bar("Training", "epoch", total, trainer.current_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar is not None:
            figures = trainer.callback_metrics
            shown = [f"{k}={float(v):.4g}" for k, v in figures.items() if k.startswith("val_")]
            self._bar.set_postfix_str(", ".join(shown), refresh=False)
            self._bar.update()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)
