"""The LightningCLI behind fit, validate, test and predict."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from torch import cuda, distributed

from qtorch.training.command.evaluate import evaluate, outputs_by_trainer
from qtorch.training.command.fit import fit
from qtorch.training.command.options import add_options, given, parse, parser_settings
from qtorch.training.command.predict import predict
from qtorch.training.errors import UsageError
from qtorch.training.progress import EpochBar

_TRAINER_DEFAULTS = {
    # Lightning's "auto" would also take Apple's MPS, which lacks the float64 that angles need.
    "accelerator": "cuda" if cuda.is_available() else "cpu",
    "devices": 1,
    "default_root_dir": "qtorch_runs",
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


class Command(LightningCLI):
    """One command's options and its Trainer.

    The model is built later, from the table or from a checkpoint's plain data. LightningCLI's own
    handling of `--ckpt_path`, which imports the classes that a file names, is never used.
    """

    def __init__(self, command: str, args: list[str]) -> None:
        self.command, self.args = command, args
        super().__init__(
            parser_kwargs=parser_settings(command),
            trainer_defaults=_TRAINER_DEFAULTS,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_options(parser)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{k}": v for k, v in self.trainer_defaults.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parse(parser, self.args)
        self.request = given(parser, self.args)
        if self.command != "fit" and self.request.ckpt_path is None and self.config.config:
            beside = Path(self.config.config[-1].absolute).with_name("best.ckpt")
            if beside.is_file():
                self.request = replace(self.request, ckpt_path=str(beside))

    def _set_seed(self) -> None:
        """The commands seed themselves, since a checkpoint may hold the seed."""

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate_classes(self.config)

    def make_trainer(self, callbacks: list[Callback], **settings: Any) -> Trainer:
        """The Trainer of the `--trainer.*` options, overridden by `settings`."""
        options = self.config_init.trainer
        own = options.callbacks or []
        callbacks = [*(own if isinstance(own, list) else [own]), *callbacks]
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        if options.enable_progress_bar is not False and not has_bar:
            callbacks.append(EpochBar())
        trainer = self.instantiate_trainer(callbacks=callbacks, **settings)
        if getattr(trainer.strategy, "_start_method", "popen") != "popen":
            raise UsageError(
                f"--trainer.strategy {options.strategy} returns no results from its processes. "
                "Use --trainer.strategy ddp."
            )
        return trainer

    def run(self) -> None:
        """Carry out the command."""
        if self.request.output is not None and self.command != "predict":
            warnings.warn("Only qtorch predict writes to --output.", stacklevel=1)
        try:
            if self.command == "fit":
                fit(self.request, self.make_trainer)
            elif self.command == "predict":
                predict(self.request, lambda *job: outputs_by_trainer(self.make_trainer, *job))
            else:
                evaluate(self.request, self.make_trainer, self.command)
        finally:
            if distributed.is_available() and distributed.is_initialized():
                distributed.destroy_process_group()
