"""The columns to predict: which task they pose, and the way to and from the network's units."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtorch.training.errors import UsageError

from .cells import Categories
from .encoders import MISSING, UNSEEN, mean_and_std, recode
from .kinds import kind_of
from .names import listing, quote, words
from .table import Table

#: A class as the user's table has it.
Label = str | bool | int | float
MAX_CLASSES = 1000
_CLASS_WORDS = {"class", "classes", "label", "labels", "category", "type", "digit", "species"}
_CLASS_WORDS |= {"cluster", "group", "cultivar", "variety", "kind", "id", "code"}
_AMOUNT_WORDS = {"quality", "score", "rating", "stars", "count", "number", "num", "n", "age"}
_AMOUNT_WORDS |= {"grade", "amount", "total", "quantity", "days", "years", "price", "level"}


@dataclass(frozen=True)
class Targets:
    """The targets' names, with their classes or else their training means and deviations."""

    names: list[str]
    classes: list[Label]
    center: list[float]
    scale: list[float]
    units: list[str]

    def read(self, table: Table, positions: list[int]) -> np.ndarray:
        """Class indices of shape `(rows,)`, or numbers of shape `(rows, targets)`."""
        if not self.classes:
            pairs = zip(positions, self.units, strict=True)
            return np.stack([table.numbers(position, unit) for position, unit in pairs], axis=1)
        if isinstance(self.classes[0], str | bool):
            labels = [str(label) for label in self.classes]
            codes = recode(Categories.of(table.columns[positions[0]], table.marks), labels)
        else:
            values = table.numbers(positions[0], self.units[0])
            codes = pd.Index(self.classes, dtype="float64").get_indexer(pd.Index(values))
            codes = np.where(np.isnan(values), MISSING, np.where(codes < 0, UNSEEN, codes))
        if (codes == UNSEEN).any():
            raise table.cell_error(
                positions[0],
                codes == UNSEEN,
                "is not a class of the training table",
                f"The classes are {listing(self.classes)}. Correct the row or remove it.",
            )
        return codes

    def fitted(self, values: np.ndarray) -> "Targets":
        """These targets, scaled by the training rows' values."""
        if self.classes:
            return self
        center, scale = zip(*(mean_and_std(column) for column in values.T), strict=True)
        return Targets(self.names, [], list(center), list(scale), self.units)

    def encode(self, values: np.ndarray, dtype: str) -> np.ndarray:
        """What the network should output: class indices or standardised targets."""
        if self.classes:
            return values.astype(np.int64)
        return ((values - self.center) / self.scale).astype(dtype)

    def decode(self, outputs: np.ndarray) -> pd.DataFrame:
        """Logits or standardised targets as predictions in the user's labels or units."""
        if not self.classes:
            names = [f"prediction_{name}" for name in self.names]
            columns = names if len(names) > 1 else ["prediction"]
            return pd.DataFrame(outputs * self.scale + self.center, columns=columns)
        weights = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        shares = (weights / weights.sum(axis=1, keepdims=True)).T
        frame = {f"probability_{c}": share for c, share in zip(self.classes, shares, strict=True)}
        labels = pd.Index(self.classes).take(outputs.argmax(axis=1))
        return pd.DataFrame({"prediction": labels, **frame})


def is_labelled(values: np.ndarray) -> np.ndarray:
    """Which rows have every target."""
    return values != MISSING if values.ndim == 1 else ~np.isnan(values).any(axis=1)


def choose_targets(table: Table, positions: list[int]) -> Targets:
    """Decide the task from the target columns, and note why. Scaling is left to `fitted`."""
    names, task = [table.names[position] for position in positions], table.options.task
    kinds, units = zip(*(kind_of(table.columns[p], table.marks) for p in positions), strict=True)
    regression_targets = Targets(names, [], [], [], list(units))
    if len(positions) > 1:
        if task == "classification" or set(kinds) != {"number"}:
            raise UsageError(
                f"The targets {listing(names)} are not all amounts. Several targets can be "
                "fitted together by regression only: train one model for each column of classes."
            )
        table.notes.append(f"Task: regression of {listing(names)}.")
        return regression_targets
    name, position, kind = names[0], positions[0], kinds[0]
    if kind == "date" and task != "classification":
        raise UsageError(
            f"The target {quote(name)} holds dates. Convert them to numbers, such as days "
            "elapsed, or choose another column with `target`."
        )
    if kind == "number" or task == "regression":
        try:
            values = table.numbers(position, units[0], "Labels need `task=classification`.")
        except UsageError:
            if task != "classification":
                raise
        else:
            levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            _check_varies(name, levels[:2].tolist())
            are_classes, reason = _are_classes(name, levels, counts)
            if task != "auto":
                are_classes, reason = task == "classification", "`task` says so"
            elif len(levels) > 2 and (are_classes or len(levels) <= 30):
                other = "regression" if are_classes else "classification"
                reason += f" (`task={other}` changes that)"
            if not are_classes:
                table.notes.append(f"Task: regression of {quote(name)}, as {reason}.")
                return regression_targets
            _check_count(name, len(levels), int(counts.sum()))
            classes = [int(x) for x in levels] if (levels % 1 == 0).all() else levels.tolist()
            table.notes.append(f"Task: classification of {quote(name)}, as {reason}.")
            return Targets(names, classes, [], [], list(units))
    categories = Categories.of(table.columns[position], table.marks)
    counts = categories.counts()
    _check_count(name, len(counts), int(counts.sum()))
    labels = categories.labels.to_pylist()
    _check_varies(name, labels)
    table.notes.append(f"Task: classification of {quote(name)} into {listing(labels)}.")
    if lone := [label for label, count in zip(labels, counts, strict=True) if count == 1]:
        table.notes.append(f"Classes with a single row, which may be typos: {listing(lone)}.")
    return Targets(names, [False, True] if labels == ["False", "True"] else labels, [], [], [""])


def _are_classes(name: str, levels: np.ndarray, counts: np.ndarray) -> tuple[bool, str]:
    """Whether numbers label classes, and the reason. Codes count up from 0 or 1, about evenly."""
    if len(levels) == 2:
        return True, f"its only values are {levels[0]:g} and {levels[1]:g}"
    if (levels % 1 != 0).any() or len(levels) > min(100, counts.sum() / 3):
        return False, f"it has {len(levels):,} different values"
    span = f"whole numbers from {levels[0]:g} to {levels[-1]:g}"
    if _AMOUNT_WORDS.intersection(words(name)):
        return False, f"it holds {span} and is named like an amount"
    if _CLASS_WORDS.intersection(words(name)):
        return True, f"it holds {span} and is named like a label"
    counting = levels[0] in (-1, 0, 1) and levels[-1] - levels[0] == len(levels) - 1
    even = len(levels) <= 30 and counts.min() >= counts.max() / 4
    if counting and (len(levels) <= 4 or even):
        return True, f"its {span} look like codes"
    return False, f"its {span} look like amounts"


def _check_varies(name: str, levels: list[Label]) -> None:
    if len(levels) < 2:
        state = f"is {quote(levels[0])} in every row" if levels else "is empty"
        raise UsageError(
            f"The target {quote(name)} {state}, so there is nothing to learn. Choose another "
            "column with `target`."
        )


def _check_count(name: str, classes: int, rows: int) -> None:
    if classes > MAX_CLASSES or classes > max(2, rows / 2):
        raise UsageError(
            f"The target {quote(name)} has {classes:,} different values in {rows:,} rows. "
            f"Classification takes at most {MAX_CLASSES:,} classes, with two rows each on "
            "average. Choose another `target`, or `task=regression` for amounts."
        )
