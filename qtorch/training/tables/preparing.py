"""From a user's table to encoded training, validation and test rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from qtorch.training.errors import UsageError

from .cells import Categories
from .codec import Rows, TableCodec, labelled_rows
from .encoders import CategoryEncoder, Encoder, NumberEncoder, recode
from .header_footer import ExpectedHeader
from .kinds import MAX_CATEGORIES, Column, read_features
from .names import Selection, as_list, listing, quote, select
from .options import DEFAULT_OPTIONS, TableOptions
from .reading import TableLike, read_table
from .split_rules import choose_groups
from .splitting import TEST, TRAIN, VALIDATION, SplitFractions, split_rows
from .table import Table
from .targets import choose_targets


@dataclass(frozen=True)
class Splits:
    """A table made ready for training, with `notes` on every choice made along the way."""

    codec: TableCodec
    train: Rows
    val: Rows
    test: Rows
    notes: list[str]


def prepare(
    source: TableLike,
    target: Selection = None,
    options: TableOptions = DEFAULT_OPTIONS,
    *,
    val_source: TableLike | None = None,
    test_source: TableLike | None = None,
    val_fraction: float = 0.15,
    test_fraction: float = 0.15,
    split: str = "auto",
    group: str | int | None = None,
    fold: tuple[int, int] | None = None,
    seed: int = 0,
    dtype: str = "float32",
    codec: TableCodec | None = None,
    earlier_split_ids: Callable[[Rows], np.ndarray] | None = None,
) -> Splits:
    """Read a table, choose the task, split the rows and encode them.

    Scales, fill values and categories come from the training rows alone.

    Args:
        source: A text file, a Parquet file or a data frame.
        target: The columns to predict, by name or position. The default is the last.
        options: How to read the table.
        val_source: A separate table of validation rows, in place of `val_fraction`.
        test_source: A separate table of test rows, in place of `test_fraction`.
        val_fraction: The share of rows for validation.
        test_fraction: The share of rows for the test.
        split: `random`, `time`, `group`, or `auto` to let the table and `group` decide.
        group: A column whose equal values stay in one split. It is not a feature.
        fold: `(k, of)` makes that fold, from 0, the test rows, in place of `test_fraction`.
        seed: Decides the split.
        dtype: `float32` or `float64`.
        codec: A stored codec to use, instead of fitting one. The split is the same as before.
        earlier_split_ids: With `codec`, gives TRAIN, VALIDATION, TEST or UNUSED for each row,
            as it was used in an earlier run.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"x": range(40), "shade": ["dark", "pale"] * 20})
        >>> splits = prepare(frame, "shade")
        >>> splits.codec.task, splits.codec.classes, splits.train.x.shape
        ('classification', ['dark', 'pale'], (28, 1))
    """
    if codec is None:
        table, positions = read_training_table(source, target, options)
        targets = choose_targets(table, positions)
        target_values = targets.read(table, positions)
    else:
        table, values, stored_target_values = codec.read(source, options, targets=True)
        positions = select(codec.target_names, table.names, "target")
        target_values = np.asarray(stored_target_values)
    if group is not None:
        ignored = select([*as_list(options.ignore), group], table.names, "group")
        table.options = replace(table.options, ignore=list(dict.fromkeys(ignored)))
    # The split depends on the columns as they are before encoding, even when a codec is given.
    columns, left_out = read_features(table, positions)
    if group is not None:
        left_out[table.names[select(group, table.names, "group")[0]]] = "`group`"
    notes = table.notes
    if codec is not None:
        notes.clear()  # The notes describe choices that the stored codec overrules.
    rows = labelled_rows(table, target_values)
    groups, timed = choose_groups(
        table, columns, positions, rows, target_values[rows], split, group
    )
    if val_source is not None:
        val_fraction = 0.0
    if fold:
        test_fraction = 1 / fold[1]
    elif test_source is not None:
        test_fraction = 0.0
    fractions = SplitFractions(val_fraction, test_fraction, fold)
    known = None
    if codec is not None and earlier_split_ids is not None:
        known = earlier_split_ids(codec.rows(values, target_values, rows, dtype))
    split_ids = split_rows(groups, target_values[rows], fractions, None if timed else seed, known)
    parts = [rows[split_ids == split_id] for split_id in (TRAIN, VALIDATION, TEST)]
    if codec is None:
        encoders, values = _fit_encoders(columns, parts[0], left_out, notes)
        codec = TableCodec(
            encoders,
            targets.fitted(target_values[parts[0]]),
            columns=table.names,
            named=table.named,
            separator=table.separator,
            decimal=table.decimal,
            marks=table.marks,
            codes=table.codes,
        )
    del table, columns
    train, val, test = (codec.rows(values, target_values, part, dtype) for part in parts)
    del values
    pa.default_memory_pool().release_unused()
    if val_source is not None:
        val = codec.encode(val_source, options, targets=True, dtype=dtype)
    if test_source is not None:
        test = codec.encode(test_source, options, targets=True, dtype=dtype)
    notes += [f"Validation table: {note}" for note in val.notes]
    notes += [f"Test table: {note}" for note in test.notes]
    return Splits(codec, train, val, test, notes)


def read_training_table(
    source: TableLike, target: Selection, options: TableOptions
) -> tuple[Table, list[int]]:
    """The table without its trailing empty columns, and the positions of its targets."""
    names = [name for name in as_list(target) if not re.fullmatch(r"-?\d+", name)]
    table = read_table(source, options, ExpectedHeader(names))
    width = table.filled_width()
    del table.names[width:], table.columns[width:]
    if not as_list(target):
        last = quote(table.names[-1])
        table.notes.append(f"No `target` was given, so the target is the last column, {last}.")
    return table, select(target, table.names, "target") or [width - 1]


def _fit_encoders(
    columns: list[Column], train: np.ndarray, left_out: dict[str, str], notes: list[str]
) -> tuple[list[Encoder], list[np.ndarray]]:
    """An encoder for each column that varies over the training rows, and the column's values."""
    encoders: list[Encoder] = []
    values, imputed = [], []
    for column in columns:
        encoder: Encoder | str
        if isinstance(column.values, Categories):
            encoder = CategoryEncoder.fit(column.name, column.values, train)
            missing = column.values.codes < 0
            if not isinstance(encoder, str):
                values.append(recode(column.values, encoder.labels))
                if len(column.values.labels) > MAX_CATEGORIES:
                    notes.append(
                        f"{quote(column.name)} has {len(column.values.labels):,} categories; the "
                        f"model tells apart the commonest {len(encoder.labels)}."
                    )
        else:
            encoder = NumberEncoder.fit(column, column.values[train])
            missing = np.isnan(column.values)
            if not isinstance(encoder, str):
                values.append(column.values)
        if isinstance(encoder, str):
            left_out[column.name] = encoder
            continue
        encoders.append(encoder)
        if missing[train].any():
            imputed.append(column.name)
    reasons = ", ".join(f"{quote(name)} ({why})" for name, why in list(left_out.items())[:30])
    reasons += f" and {len(left_out) - 30} more" if len(left_out) > 30 else ""
    remark = f"Left out: {reasons}."
    if set(left_out.values()) - {"constant", "empty", "`ignore`", "`group`"}:
        remark += " `numeric` or `categorical` keeps a column in."
    if not encoders:
        cause = remark if left_out else "Check `separator`."
        raise UsageError(f"The table has no column to learn from besides the target. {cause}")
    for kind, title in (("category", "Categories"), ("date", "Dates")):
        if names := [encoder.name for encoder in encoders if encoder.kind == kind]:
            notes.append(f"{title}: {listing(names)}.")
    if imputed:
        notes.append(f"Missing values are imputed from the training rows in {listing(imputed)}.")
    if left_out:
        notes.append(remark)
    return encoders, values
