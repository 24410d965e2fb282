"""Detecting target leakage: a single column that almost determines the target."""

import numpy as np
from scipy.stats import rankdata

from qtorch.training.tables import Rows, TableCodec
from qtorch.training.tables.names import listing

_FEWEST_ROWS, _MOST_ROWS = 30, 2000
#: A column leaks if, sorted by it, adjacent rows' targets differ by at most this share of the
#: difference between random rows.
_UNEXPLAINED_SHARE = 0.02


def leakage_notes(codec: TableCodec, rows: Rows) -> list[str]:
    """A note naming the columns that, when sorted by, give adjacent rows nearly the same target."""
    if rows.y is None or len(rows) < _FEWEST_ROWS or len(codec.encoders) < 2:
        return []
    # Shuffle, so that ties in a column do not keep the file's order, which may follow the target.
    chosen = np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]
    x, y = rows.x[chosen], rows.y[chosen] if codec.classes else rankdata(rows.y[chosen], axis=0)
    if codec.classes:
        counts = np.bincount(y)
        # Even a perfect column has a change between each class and the next.
        by_chance, allowed = (1 - ((counts / len(y)) ** 2).sum()) * len(y), len(set(y)) - 1
    else:
        by_chance, allowed = 2 * y.var(0) * len(y), 0
    found, start = [], 0
    for encoder in codec.encoders:
        stop = start + len(encoder.features)
        ordered, start = y[np.lexsort(x[:, start:stop].T)], stop
        steps = np.diff(ordered, axis=0)
        changes = np.count_nonzero(steps) if codec.classes else np.square(steps).sum(0)
        if np.any(
            (changes <= allowed + _UNEXPLAINED_SHARE * by_chance) & (by_chance > 8 * allowed)
        ):
            found.append(encoder.name)
    if not found:
        return []
    return [
        f"{listing(found)} alone all but gives the target away. If it will not be known when you "
        "predict, the scores are too good: leave it out with `ignore`, or hold out its values "
        "whole with `group`."
    ]
