"""The fitted preprocessor, or codec: tables to a network's inputs, and outputs to predictions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qtorch.messages import counted
from qtorch.training.errors import UsageError

from .encoders import CategoryEncoder, Encoder, Feature, NumberEncoder
from .header_footer import ExpectedHeader
from .matching import find_columns
from .names import as_list, listing
from .options import DEFAULT_OPTIONS, TableOptions
from .out_of_range import range_notes
from .reading import TableLike, read_table
from .table import Table
from .targets import Label, Targets, is_labelled

FORMAT_VERSION = 1
MAX_ENCODED_CELLS = 2**31
_BLOCK_CELLS = 2**19


@dataclass(frozen=True)
class Rows:
    """Encoded rows.

    Attributes:
        x: Features of shape `(rows, n_features)`.
        y: Standardised targets of shape `(rows, targets)`, class indices `(rows,)`, or None.
        positions: Each row's number in its table, from 0.
        notes: What the user should know about these rows.
    """

    x: np.ndarray
    y: np.ndarray | None
    positions: np.ndarray
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.x)


@dataclass(frozen=True)
class TableCodec:
    """Encodes tables as the training table was encoded, and decodes the network's outputs.

    `prepare` fits one. It is stored with the model as plain data.

    Attributes:
        columns: Every column of the training table, in order.
        named: Whether that table had a header.
        separator: Its separator, if it was a text file.
        decimal: Its decimal mark, if any cell showed it.
        marks: The user's markers of a missing value in any column, like pandas' `na_values`.
        codes: By column, the numbers such as -999 that were found to mean a missing value.
    """

    encoders: list[Encoder]
    targets: Targets
    columns: list[str]
    named: bool
    separator: str | None
    decimal: str | None
    marks: list[str] = field(default_factory=list, kw_only=True)
    codes: dict[str, list[float]] = field(default_factory=dict, kw_only=True)

    @cached_property
    def features(self) -> list[Feature]:
        """The network's inputs, in order."""
        return [feature for encoder in self.encoders for feature in encoder.features]

    @property
    def n_features(self) -> int:
        return len(self.features)

    @property
    def n_outputs(self) -> int:
        """The number of classes, or else of targets."""
        return len(self.classes or self.target_names)

    @property
    def task(self) -> str:
        """`regression` or `classification`."""
        return "classification" if self.classes else "regression"

    @property
    def target_names(self) -> list[str]:
        return self.targets.names

    @property
    def classes(self) -> list[Label]:
        """The user's labels in the order of the logits; empty for regression."""
        return self.targets.classes

    @property
    def target_center(self) -> np.ndarray:
        return np.array(self.targets.center)

    @property
    def target_scale(self) -> np.ndarray:
        """With `target_center`, gives an output in the user's units: `y * scale + center`."""
        return np.array(self.targets.scale)

    def encode(
        self,
        source: TableLike,
        options: TableOptions = DEFAULT_OPTIONS,
        *,
        targets: bool = False,
        dtype: str = "float32",
    ) -> Rows:
        """Encode every row of a file or frame in order, or with `targets`, those that have them."""
        table, columns, values = self.read(source, options, targets)
        positions = np.arange(len(table)) if values is None else labelled_rows(table, values)
        notes = table.notes + range_notes(self.encoders, columns)
        return replace(self.rows(columns, values, positions, dtype), notes=notes)

    def decode(self, outputs: ArrayLike) -> pd.DataFrame:
        """Turn outputs of shape `(rows, n_outputs)`, logits if classifying, into predictions."""
        outputs = np.asarray(outputs, dtype=np.float64)
        if outputs.ndim != 2 or outputs.shape[1] != self.n_outputs:
            raise ValueError(f"Expected the shape (rows, {self.n_outputs}), got {outputs.shape}.")
        return self.targets.decode(outputs)

    def to_dict(self) -> dict[str, object]:
        """The codec as strings, numbers, lists and dictionaries."""
        return {"version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "TableCodec":
        """Rebuild the codec that `to_dict` described."""
        try:
            fields = dict(data)
            if (version := fields.pop("version")) != FORMAT_VERSION:
                raise UsageError(
                    f"The table's encoding is stored in format {version!r}, and this release "
                    f"reads format {FORMAT_VERSION}. Upgrade qtorch-layers."
                )
            encoders: list[Encoder] = [
                CategoryEncoder(**item) if item["kind"] == "category" else NumberEncoder(**item)
                for item in fields.pop("encoders")
            ]
            return cls(encoders, Targets(**fields.pop("targets")), **fields)
        except (KeyError, TypeError) as error:
            raise UsageError(f"The stored encoding of the table is damaged: {error}") from None

    def read(
        self, source: TableLike, options: TableOptions, targets: bool
    ) -> tuple[Table, list[np.ndarray], np.ndarray | None]:
        """The table, the values of each encoder's column, and those of the targets if wanted."""
        inputs = [encoder.name for encoder in self.encoders]
        wanted = inputs + self.target_names if targets else inputs
        if self.marks:
            options = replace(options, missing=[*self.marks, *as_list(options.missing)])
        table = read_table(source, options, ExpectedHeader(wanted, self.named))
        if table.separator == self.separator:
            table.usual_decimal = self.decimal
        used = {*inputs, *self.target_names}
        orders = [self.columns, [name for name in self.columns if name in used or not self.named]]
        orders += [[name for name in order if name not in self.target_names] for order in orders]
        found = find_columns(table, wanted, orders, self.named, self.decimal)
        table.codes = {table.names[found[name]]: self.codes.get(name, []) for name in wanted}
        columns = [encoder.read(table, found[encoder.name]) for encoder in self.encoders]
        if not targets:
            return table, columns, None
        return table, columns, self.targets.read(table, [found[n] for n in self.target_names])

    def rows(
        self,
        columns: Sequence[np.ndarray],
        targets: np.ndarray | None,
        positions: np.ndarray,
        dtype: str,
    ) -> Rows:
        """Encode the rows at `positions` of columns that have been read."""
        if len(positions) * self.n_features > MAX_ENCODED_CELLS:
            widest = sorted(self.encoders, key=lambda encoder: -len(encoder.features))[:3]
            raise UsageError(
                f"{len(positions):,} rows of {self.n_features:,} features exceed the limit of "
                f"{MAX_ENCODED_CELLS:,} values. Use fewer rows, or train with `ignore` for "
                f"columns such as {listing(encoder.name for encoder in widest)}."
            )
        x = np.empty((len(positions), self.n_features), dtype=dtype)
        # Filling a column strides through all of x, so work in blocks that stay in the cache.
        step = max(1024, _BLOCK_CELLS // self.n_features)
        for start in range(0, len(x), step):
            block, chosen, feature = x[start : start + step], positions[start : start + step], 0
            with np.errstate(over="ignore"):
                for encoder, values in zip(self.encoders, columns, strict=True):
                    encoded = encoder.encode(values[chosen])
                    block[:, feature : feature + encoded.shape[1]] = encoded
                    feature += encoded.shape[1]
            if not np.isfinite(block).all():
                row, feature = np.argwhere(~np.isfinite(block))[0]
                raise UsageError(
                    f"Row {chosen[row] + 1}: {listing([self.features[feature].column])} "
                    f"is too far from the training values for {dtype}. Correct the value."
                )
        y = None if targets is None else self.targets.encode(targets[positions], dtype)
        return Rows(x, y, positions)


def labelled_rows(table: Table, targets: np.ndarray) -> np.ndarray:
    """The rows that have every target; the others are counted in a note."""
    rows = np.flatnonzero(is_labelled(targets))
    if not len(rows):
        raise UsageError(f"{table.source} has no row with a value for every target.")
    if len(rows) < len(table):
        table.notes.append(f"Left out {counted(len(table) - len(rows), 'row')} without a target.")
    return rows
