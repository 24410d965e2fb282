"""The LightningCLI behind fit, validate, test and predict."""

import warnings
from dataclasses import replace
from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI
from torch import distributed

from qtorch.training.command.argument_parsing import (
    add_options,
    parse,
    parse_request,
    parser_settings,
)
from qtorch.training.command.device_comparison import compare_devices
from qtorch.training.command.evaluate import evaluate, predict
from qtorch.training.command.export import export
from qtorch.training.command.train import fit
from qtorch.training.model_runner import trainer_defaults


class Command(LightningCLI):
    """One command's options, with every argument of Lightning's Trainer among them.

    The model is built later, from the table or from a checkpoint's plain data. LightningCLI's own
    handling of `--ckpt_path`, which imports the classes that a file names, is never used.
    """

    def __init__(self, command: str, args: list[str]) -> None:
        self.command, self.args = command, args
        super().__init__(
            parser_kwargs=parser_settings(command),
            trainer_defaults=trainer_defaults(),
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

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        self.config = parse(parser, self.args)
        self.request = parse_request(parser, self.args)
        self.config.seed_everything = self.request.seed_everything or 0
        if self.command != "fit" and self.request.ckpt_path is None and self.config.config:
            beside = Path(self.config.config[-1].absolute).with_name("best.ckpt")
            if beside.is_file():
                self.request = replace(self.request, ckpt_path=str(beside))

    def instantiate_classes(self) -> None:
        arguments = dict(vars(self.parser.instantiate_classes(self.config).trainer))
        self.request = replace(self.request, trainer_arguments=arguments)

    def run(self) -> None:
        """Carry out the command."""
        if self.request.output is not None and self.command not in ("predict", "export"):
            warnings.warn("Only qtorch predict and export write to --output.", stacklevel=1)
        try:
            if self.command == "fit":
                fit(self.request)
            elif self.command == "predict":
                predict(self.request)
            elif self.command == "export":
                export(self.request)
            elif self.command == "devices":
                compare_devices(self.request)
            else:
                evaluate(self.request, self.command)
        finally:
            if distributed.is_available() and distributed.is_initialized():
                distributed.destroy_process_group()
