"""What measured bits say about a circuit's outputs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qtorch.ir.traced_circuit import Basis, Readout

# Numbers worked on at once. A table of probabilities has thousands for each outcome.
_CHUNK = 2**20


class _Table(NamedTuple):
    """A readout's distinct bit strings, `(wires, strings)`, and their parts in the statistics."""

    wires: list[int]
    parities: bool
    strings: np.ndarray
    factors: sparse.csr_array

    def read(self, bits: np.ndarray) -> np.ndarray:
        """The statistics. They are linear in each bit, so a corrected bit may be any number."""
        products = np.ones((len(bits), self.strings.shape[1]))
        for bit, is_set in zip(bits[:, self.wires].T.astype(float), self.strings, strict=True):
            choices = (np.ones_like(bit), 1 - 2 * bit) if self.parities else (1 - bit, bit)
            products *= np.stack(choices, 1)[:, is_set]
        return products @ self.factors


class Statistics:
    """Each basis's share of each column that it adds to.

    Args:
        bases: The trace's measurement bases.
        columns: How many columns their readouts fill.
        wires: The index of each of the trace's wires among the measured bits.
    """

    def __init__(self, bases: Sequence[Basis], columns: int, wires: Mapping[int, int]) -> None:
        readouts = [(number, each) for number, basis in enumerate(bases) for each in basis.readouts]
        pairs = sorted({(basis, term[0]) for basis, each in readouts for term in each.terms})
        places = {pair: place for place, pair in enumerate(pairs)}
        self.size, self.columns = len(pairs), columns
        self._bases, self._columns = np.array(pairs, int).reshape(-1, 2).T
        self._tables = [_table(each, basis, places, wires) for basis, each in readouts]

    def observe(self, bits: np.ndarray) -> np.ndarray:
        """From `(*, wires)` to `(*, size)`, as if the bits had been measured in every basis."""
        flat = bits.reshape(-1, bits.shape[-1])
        values = sum((table.read(flat) for table in self._tables), np.zeros((len(flat), self.size)))
        return values.reshape(*bits.shape[:-1], self.size)

    def add_up(
        self, totals: np.ndarray, settings: np.ndarray, bits: np.ndarray, weights: np.ndarray
    ) -> None:
        """Add each outcome's statistics, times its weight, to its setting's row of `totals`."""
        step = max(1, _CHUNK // max(1, self.size, *(t.strings.shape[1] for t in self._tables)))
        for start in range(0, len(bits), step):
            part = slice(start, start + step)
            rows, which = np.unique(settings[part], return_inverse=True)
            sums = sparse.csr_array((weights[part], (which, np.arange(len(which)))))
            totals[rows] += sums @ self.observe(bits[part])

    def shares(self, means: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """What each setting adds to the columns, from `(settings, size)` and its basis."""
        setting, statistic = np.nonzero(bases[:, None] == self._bases)
        shares = np.zeros((len(means), self.columns))
        shares[setting, self._columns[statistic]] = means[setting, statistic]
        return shares

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each column, a value that no state falls below, and one that none exceeds."""
        ends = np.zeros((2, self.size))
        for _, parities, strings, factors in self._tables:
            if parities:
                turns = strings.any(0)
                ends += ~turns @ factors + np.outer([-1, 1], turns @ abs(factors))
            else:
                ends[0] += np.minimum(factors.min(0).toarray().ravel(), 0)
                ends[1] += np.maximum(factors.max(0).toarray().ravel(), 0)
        low, high = (np.bincount(self._columns, end, self.columns) for end in ends)
        return low, high


def _table(
    readout: Readout, basis: int, places: Mapping[tuple[int, int], int], wires: Mapping[int, int]
) -> _Table:
    columns, numbers, factors = zip(*readout.terms, strict=True)
    rows = {number: row for row, number in enumerate(dict.fromkeys(numbers))}
    shifts = range(len(readout.wires))[::-1]
    strings = np.array([[number >> shift & 1 for number in rows] for shift in shifts], int)
    entries = [rows[number] for number in numbers], [places[basis, each] for each in columns]
    return _Table(
        [wires[wire] for wire in readout.wires],
        readout.parities,
        strings.reshape(len(shifts), len(rows)),
        sparse.csr_array((factors, entries), shape=(len(rows), len(places)), dtype=float),
    )
