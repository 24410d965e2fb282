"""Which way of splitting suits a table."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from qtorch.training.errors import UsageError

from .cells import Categories
from .kinds import Column, kind_of
from .names import quote, select, words
from .splitting import duplicate_groups
from .table import Table

_YEAR_WORDS = {"year", "yr", "date", "time"}
_FEWEST_DATES = 10


def choose_groups(
    table: Table,
    columns: list[Column],
    targets: list[int],
    rows: np.ndarray,
    target_values: np.ndarray,
    split: str,
    group: str | int | None,
) -> tuple[np.ndarray, bool]:
    """A group label for each of `rows`, and whether the labels are times to split in order of."""
    if split not in (("auto", "random", "time") if group is None else ("auto", "group")):
        raise UsageError(
            f"`split={split}` cannot be used {'without' if group is None else 'with'} `group`. "
            "Give `split=random`, `split=time`, or a column as `group`."
        )
    if group is not None:
        position = select(group, table.names, "group")[0]
        table.notes.append(f"Rows of one {quote(table.names[position])} stay on one side.")
        return Categories.of(table.columns[position], table.marks).codes[rows], False
    times = {} if split == "random" else dict(_times(table, columns, targets))
    ordered = [name for name, values in times.items() if _in_order(values[rows])]
    if ordered or split == "time":
        name = next(iter([*ordered, *times]), None)
        by = "in the table's order" if name is None else f"by {quote(name)}"
        table.notes.append(f"The latest rows {by} are held out (`split=random` shuffles them).")
        return (rows if name is None else np.nan_to_num(times[name][rows], nan=-np.inf)), True
    cells = [c.values.codes if isinstance(c.values, Categories) else c.values for c in columns]
    return duplicate_groups(
        [cell[rows] for cell in cells] or [rows], target_values, table.notes
    ), False


def _times(
    table: Table, columns: list[Column], targets: list[int]
) -> Iterator[tuple[str, np.ndarray]]:
    """The dates, then the years. A column that is no feature still shows the rows' order."""
    read = {column.name: column for column in columns}
    for position, name in enumerate(table.names):
        if name in read and read[name].kind == "date":
            yield name, np.asarray(read[name].values)
        elif name not in read and kind_of(table.columns[position])[0] == "date":
            with suppress(UsageError):
                yield name, table.dates(position)[0]
    for position, name in enumerate(table.names):
        if position not in targets and _YEAR_WORDS.intersection(words(name)):
            with suppress(UsageError):
                years = table.numbers(position)
                if ((years >= 1500) & (years <= 2200)).mean() > 0.95:
                    yield name, years


def _in_order(times: np.ndarray) -> bool:
    """Whether nearly every change is the same way, as in one series or several stacked ones."""
    steps = np.sign(np.diff(times[~np.isnan(times)]))
    changes = np.count_nonzero(steps)
    enough = len(np.unique(times)) >= _FEWEST_DATES and len(steps) > len(times) / 2
    return bool(enough and abs(steps.sum()) >= 0.9 * changes)
