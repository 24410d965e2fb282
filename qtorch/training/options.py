"""The options of a run. This file imports no torch, so that `--help` answers at once."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from qtorch.training.tables.options import TableOptions

if TYPE_CHECKING:
    from torch import nn

#: The option that names each part's file. Parts without a file are split from `path`.
FILE_OPTIONS = {"train": "path", "validation": "val_path", "test": "test_path"}
#: The data options that describe a file's format, and so may differ between files.
LAYOUT = (
    "separator",
    "decimal",
    "encoding",
    "header",
    "skip_rows",
    "dayfirst",
    "missing",
    "sheet",
    "unit_rows",
    "skip_footer",
)
#: The data options that decide the split.
SPLITTING = ("val_fraction", "test_fraction", "split", "group", "split_seed")
#: The optimisation hyperparameters, which may change on resuming as they leave the network alone.
TUNING = ("learning_rate", "weight_decay", "batch_size", "patience")


@dataclass(frozen=True)
class DataOptions(TableOptions):
    """The table and how to read it.

    Args:
        path: A table, or an .npz file with the arrays x and y. Without one, fit trains on a
            built-in top-hat.
        target: The column to predict, by name or number, or a list of them.
        val_path: A separate file of validation rows.
        test_path: A separate file of test rows.
        val_fraction: The share of rows kept for validation when there is no val_path.
        test_fraction: The share of rows kept for testing when there is no test_path.
        split: Which rows are held out. auto is time for rows in date order, and otherwise random.
        group: A column, such as a patient's number, whose equal values stay on one side.
        split_seed: Holds the split while the run's seed varies.

    Examples:
        >>> DataOptions(separator="semicolon", test_fraction=0.2).separator
        ';'
    """

    path: str | None = None
    target: str | int | list[str | int] | None = None
    val_path: str | None = None
    test_path: str | None = None
    val_fraction: float = 0.1
    test_fraction: float = 0.15
    split: Literal["auto", "random", "time", "group"] = "auto"
    group: str | int | None = None
    split_seed: int | None = None

    @property
    def table(self) -> TableOptions:
        """The options that concern reading and encoding alone."""
        return TableOptions(**{f.name: getattr(self, f.name) for f in fields(TableOptions)})


@dataclass(frozen=True)
class Request:
    """What the user asked for. Each section holds only the options that were given.

    Attributes:
        trainer_arguments: The trainer section with its callbacks and loggers built, if they were
            given as text.
        network: A user's network as an object, where `model` holds only its name.
        fold: `(k, of)` for one of the fits that `folds` asks for.
    """

    ckpt_path: str | None = None
    output: str | None = None
    estimate_only: bool = False
    seed_everything: int | None = None
    folds: int | None = None
    repeats: int | None = None
    model: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    backend: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)
    trainer_arguments: dict[str, Any] | None = None
    network: "nn.Module | Callable[..., nn.Module] | str | None" = None
    fold: tuple[int, int] | None = None

    @property
    def own_network(self) -> "nn.Module | Callable[..., nn.Module] | str | None":
        """The user's network or its name, if there is one."""
        return self.model.get("network") if self.network is None else self.network

    @property
    def files(self) -> dict[str, str]:
        """The data options that name a table."""
        return {name: path for name, path in self.data.items() if name in FILE_OPTIONS.values()}

    @property
    def backend_name(self) -> str:
        """The name of the backend, which is the simulator unless another was given."""
        return self.backend.get("name", "simulator")
