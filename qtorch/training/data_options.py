"""The `--data.*` options. This file imports no torch, so that `--help` answers at once."""

from dataclasses import dataclass, fields

from qtorch.training.tables.options import TableOptions

#: The option that names each part's file. Parts without a file are split from `path`.
FILE_OPTIONS = {"train": "path", "validation": "val_path", "test": "test_path"}


@dataclass(frozen=True)
class DataOptions(TableOptions):
    """The table and how to read it.

    Args:
        path: A CSV, TSV or Parquet file. Without one, fit trains on a built-in top-hat.
        target: The column to predict, by name or number, or a list of them.
        val_path: A separate file of validation rows.
        test_path: A separate file of test rows.
        val_fraction: The share of rows kept for validation when there is no val_path.
        test_fraction: The share of rows kept for testing when there is no test_path.
    """

    path: str | None = None
    target: str | int | list[str | int] | None = None
    val_path: str | None = None
    test_path: str | None = None
    val_fraction: float = 0.1
    test_fraction: float = 0.15

    @property
    def table(self) -> TableOptions:
        """The options that concern reading and encoding alone."""
        return TableOptions(**{f.name: getattr(self, f.name) for f in fields(TableOptions)})
