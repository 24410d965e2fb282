"""From one column to the network's features. An encoder's fields are plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from qtorch.messages import counted

from .cells import Categories, category_key, spellings
from .kinds import MAX_CATEGORIES, Column
from .names import listing, quote
from .numbers import as_number
from .table import Table

# Each cycle of a date, and its length in days.
CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}


@dataclass(frozen=True)
class Feature:
    """One input of the network. Its value in the user's units is `x * scale + center`.

    Attributes:
        name: A name for plots and formulas, such as `mass` or `island=Dream`.
        column: The column that it comes from.
        kind: `number`, `date`, `category` (0 or 1) or `missing` (1 where a value was absent).
    """

    name: str
    column: str
    kind: str
    center: float = 0.0
    scale: float = 1.0


def mean_and_std(values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation, without overflow; the latter is 1 for a constant."""
    # Scaling by a power of two is exact.
    exponent = int(np.frexp(np.abs(values).max())[1])
    scaled = np.ldexp(values, -exponent)
    deviation = np.ldexp(scaled.std(), exponent) if values.min() < values.max() else 1.0
    return float(np.ldexp(scaled.mean(), exponent)), float(deviation)


def _needs_missing_indicator(missing: np.ndarray) -> bool:
    """Whether enough values are missing for their absence to be worth a feature."""
    return bool(missing.sum() >= max(5, 0.05 * len(missing)))


@dataclass(frozen=True)
class NumberEncoder:
    """Standardises numbers or dates, imputes the median, and adds a date's cyclical features."""

    name: str
    kind: str
    center: float
    scale: float
    fill: float
    low: float
    high: float
    marks_missing: bool
    unit: str
    dayfirst: bool | None
    cycles: list[str]

    @classmethod
    def fit(cls, column: Column, values: np.ndarray) -> "NumberEncoder | str":
        """The encoder for the training rows' values, or the reason why there is none."""
        missing = np.isnan(values)
        present = values[~missing]
        if not len(present):
            return "empty"
        low, high = float(present.min()), float(present.max())
        if low == high and not _needs_missing_indicator(missing):
            return "constant"
        cycles = []
        if column.kind == "date":
            # Keep a cycle if the dates span two of its periods and their phases vary.
            cycles = [
                cycle
                for cycle, days in CYCLES.items()
                if (high - low >= 2 * days or (days == 1 and high <= 1))
                and abs(np.exp(2j * np.pi * (present % days) / days).mean()) < 0.99
            ]
        fill = float(np.quantile(present, 0.5, method="lower")) + 0.0
        center, scale = mean_and_std(present)
        return cls(
            name=column.name,
            kind=column.kind,
            center=center,
            scale=scale,
            fill=fill,
            low=low,
            high=high,
            marks_missing=_needs_missing_indicator(missing),
            unit=column.unit,
            dayfirst=column.dayfirst,
            cycles=cycles,
        )

    @property
    def features(self) -> list[Feature]:
        features = [Feature(self.name, self.name, self.kind, self.center, self.scale)]
        for cycle in self.cycles:
            features += [
                Feature(f"{self.name} ({wave} of {cycle})", self.name, "date")
                for wave in ("sine", "cosine")
            ]
        if self.marks_missing:
            features.append(Feature(f"{self.name} is missing", self.name, "missing"))
        return features

    def read(self, table: Table, position: int) -> np.ndarray:
        """Read the column in the unit or date order that it had in training."""
        if self.kind == "date":
            return table.dates(position, self.dayfirst)[0]
        return table.numbers(position, self.unit)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The features, of shape `(rows, features)`."""
        missing = np.isnan(values)
        values = np.where(missing, self.fill, values)
        features = [(values - self.center) / self.scale]
        for cycle in self.cycles:
            angle = 2 * np.pi * (values / CYCLES[cycle] % 1)
            features += [np.sin(angle), np.cos(angle)]
        if self.marks_missing:
            features.append(missing)
        return np.array(features).T


@dataclass(frozen=True)
class CategoryEncoder:
    """One-hot encoding, with `drop="if_binary"`. Unseen categories get the training frequencies."""

    name: str
    labels: list[str]
    shares: list[float]
    marks_missing: bool
    kind: str = "category"

    @classmethod
    def fit(cls, name: str, categories: Categories, rows: np.ndarray) -> "CategoryEncoder | str":
        """The encoder for the training rows' categories, or the reason why there is none."""
        counts = categories.counts(rows)
        kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])
        kept = kept[counts[kept] > 0]
        marks_missing = _needs_missing_indicator(categories.codes[rows] < 0)
        distinct_values = len(kept) + 1 if marks_missing else len(kept)
        if distinct_values < 2:
            return "constant"
        labels = categories.labels.take(kept).to_pylist()
        return cls(name, labels, (counts[kept] / counts.sum()).tolist(), marks_missing)

    @property
    def _indicated(self) -> range:
        """The categories that get a feature. With two or fewer, the first is redundant."""
        first = 1 if len(self.labels) <= 2 else 0
        return range(first, len(self.labels))

    @property
    def features(self) -> list[Feature]:
        names = [f"{self.name}={self.labels[index]}" for index in self._indicated]
        features = [Feature(name, self.name, "category") for name in names]
        if self.marks_missing:
            features.append(Feature(f"{self.name} is missing", self.name, "missing"))
        return features

    def read(self, table: Table, position: int) -> np.ndarray:
        """Read the column as categories, and report those that training never saw."""
        cells, labels = spellings(table.columns[position], table.marks)
        found = _find_labels(labels, self.labels)
        codes = np.array(found)[cells]
        if UNSEEN in found:
            unseen = codes == UNSEEN
            labels = sorted({labels[cell] for cell in np.unique(cells[unseen])[:100]})
            rare = " or rare" if len(self.labels) == MAX_CATEGORIES else ""
            table.notes.append(
                f"{quote(self.name)}: {counted(int(unseen.sum()), 'row')} with a category unseen"
                f"{rare} in training ({listing(labels, 5)}), first in row {unseen.argmax() + 1}; "
                "an average of the known ones stands in."
            )
        return codes

    @cached_property
    def _encoded(self) -> np.ndarray:
        """The features of each category, and last those of the codes UNSEEN and MISSING."""
        rows = np.vstack([np.eye(len(self.labels)), self.shares, self.shares])[:, self._indicated]
        return np.column_stack([rows, np.eye(len(rows))[-1]]) if self.marks_missing else rows

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """The features, of shape `(rows, features)`."""
        return self._encoded.take(codes, axis=0)


Encoder = NumberEncoder | CategoryEncoder
MISSING, UNSEEN = -1, -2
BOOLEAN_SPELLINGS = {"true": ("yes", "y", "t", "1"), "false": ("no", "n", "f", "0")}
_BOOLEAN_OF = {
    word: truth for truth, others in BOOLEAN_SPELLINGS.items() for word in (truth, *others)
}
# pandas and spreadsheets turn 007 into 7 or 7.0, and yes into TRUE.
_FORMS = (str, str.lower, as_number, lambda key: _BOOLEAN_OF.get(key.lower()))


def recode(categories: Categories, labels: list[str]) -> np.ndarray:
    """Each row's index among `labels`, or MISSING or UNSEEN."""
    return np.array(_find_labels(categories.labels.to_pylist(), labels))[categories.codes]


def _find_labels(wanted: Sequence[str], labels: list[str]) -> list[int]:
    """The code of each wanted label, by the first of the forms that matches, and then MISSING."""
    indices = _indices(tuple(labels))

    def find(key: str) -> int:
        for form, index in zip(_FORMS, indices, strict=True):
            if (value := form(key)) is not None and value in index:
                return index[value]
        return UNSEEN

    return [find(category_key(label)) if label else MISSING for label in wanted] + [MISSING]


@lru_cache(maxsize=1024)
def _indices(labels: tuple[str, ...]) -> list[dict[object, int]]:
    keys = list(enumerate(map(category_key, labels)))
    return [{form(key): index for index, key in reversed(keys)} for form in _FORMS]
