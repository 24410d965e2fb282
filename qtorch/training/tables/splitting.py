"""Which rows are trained on, validated and tested: at random, by time or by group.

scikit-learn's splitters that both stratify and group make only equal folds, not given shares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtorch.messages import counted
from qtorch.training.errors import UsageError

TRAIN, VALIDATION, TEST, UNUSED = range(4)
_MIN_TRAINING_ROWS = 4
#: Rows with equal features are kept together up to this share of the table.
_COMMON = 0.02


@dataclass(frozen=True)
class SplitFractions:
    """How much is held out. With `fold`, `(k, of)`, the test rows are that fold, from 0."""

    validation: float
    test: float
    fold: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if min(self.validation, self.test) < 0 or not self.validation + self.test < 1:
            raise UsageError(
                f"`val_fraction` is {self.validation} and `test_fraction` is {self.test}. "
                "Neither may be negative, and their sum must be below 1."
            )


def split_rows(
    groups: np.ndarray,
    targets: np.ndarray,
    shares: SplitFractions,
    seed: int | None,
    known: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's side.

    Args:
        groups: Rows with equal values stay together. The values' order is the groups'.
        targets: Class indices of shape `(rows,)`, or amounts of shape `(rows, targets)`.
        shares: How much to hold out.
        seed: Shuffles and stratifies the groups. Without one, the highest are tested.
        known: The side that each row had in an earlier run, or UNUSED.
    """
    wanted = [TRAIN, *[VALIDATION] * (shares.validation > 0), *[TEST] * (shares.test > 0)]
    if len(targets) < (needed := _MIN_TRAINING_ROWS + len(wanted) - 1):
        found = counted(len(targets), "row")
        raise UsageError(f"The table has {found} with a target; {needed} are needed.")
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    earlier = np.full(len(sizes), UNUSED)
    np.minimum.at(earlier, groups, UNUSED if known is None else known)
    line = np.arange(len(sizes))
    if seed is not None:
        # A group of mixed classes falls between their strata.
        strata = np.bincount(groups, targets if targets.ndim == 1 else _deciles(targets[:, 0]))
        line = _interleaved(np.rint(4 * strata / sizes).astype(int), sizes, seed)
        # A group that would fill much of a held-out part goes first, and so is trained on.
        usual = sizes <= max(2 * _COMMON * len(groups), 3 * np.median(sizes))
        line = line[np.argsort(usual[line], kind="stable")]
        line = line[earlier[line] == UNUSED]
    test = shares.test
    if shares.fold is not None:
        line, test = _fold_last(line, sizes, *shares.fold, timed=seed is None)
    sides = earlier.copy()
    cut = np.searchsorted([1 - test - shares.validation, 1 - test], _places(sizes[line]), "right")
    sides[line] = np.minimum(cut, earlier[line])
    if seed is not None and targets.ndim == 1:  # Every class is trained on.
        for label in np.setdiff1d(targets, targets[sides[groups] == TRAIN]):
            sides[groups[targets == label].min()] = TRAIN
    for side in reversed(wanted):
        spare = line[(sides[line] == TRAIN) & (earlier[line] >= side)]
        if side not in sides and side != TRAIN and len(spare) and (sides == TRAIN).sum() > 1:
            sides[spare[-1]] = side
        if side not in sides and (known is None or side == TRAIN):
            raise _too_few(len(sizes))
    return sides[groups]


def _places(sizes: np.ndarray) -> np.ndarray:
    """The middle of each group in a line of them, from 0 to 1."""
    return (np.cumsum(sizes) - sizes / 2) / sizes.sum()


def _fold_last(
    line: np.ndarray, sizes: np.ndarray, k: int, folds: int, timed: bool
) -> tuple[np.ndarray, float]:
    """The line of groups with fold `k` at its end, and that fold's share of the line's rows."""
    # In time, a first stretch is only trained on, and what follows the fold is not used.
    k, count, steps = k + timed, folds + timed, np.arange(len(line))
    if len(line) < count:
        raise _too_few(len(line))
    stretch = (_places(sizes[line]) * count).astype(int)
    # However uneven the groups, no stretch is skipped, at the start, between two or at the end.
    stretch = steps + np.minimum.accumulate(np.minimum(stretch - steps, 0))
    stretch = np.maximum(stretch, steps - (len(line) - count))
    turned = np.concatenate([line[(stretch > k) & (not timed)], line[stretch <= k]])
    return turned, sizes[line[stretch == k]].sum() / sizes[turned].sum()


def _too_few(groups: int) -> UsageError:
    return UsageError(
        f"The rows form {counted(groups, 'group')} of equal dates, features or `group`, too few "
        "to hold some out. Choose another `split`, or fewer folds."
    )


def copies(features: Sequence[np.ndarray], targets: np.ndarray, notes: list[str]) -> np.ndarray:
    """A group for each row, which rows with equal features share unless their kind is common.

    The target plays no part: grouping by it would train on one outcome and test on the other.
    """
    groups, outcomes = _hashes(features), _hashes(targets.reshape(len(targets), -1).T)
    kinds, sizes = np.unique(groups, return_counts=True)
    if len(kinds) == len(groups):
        return np.arange(len(groups))
    note = f"Features are repeated in {counted(len(groups) - len(kinds), 'row')} of {len(groups):,}"
    spread, step = 0, max(1, len(groups) // 2000)
    for kind in kinds[sizes > max(_COMMON * len(groups), 2)]:
        rows = np.flatnonzero(groups == kind)
        # Copies agree in their target, and are far more than chance would make of their values.
        alike = (pd.Index(f[::step]).isin(f[rows[:1]]).mean() for f in (*features, outcomes))
        chance = np.prod(list(alike))
        if len(np.unique(outcomes[rows])) > 1 or 4 * chance * len(groups) > len(rows):
            groups[rows] += np.arange(len(rows), dtype=np.uint64)
            spread += len(rows)
    common = f", except {counted(spread, 'row')} of common kinds" * bool(spread)
    notes.append(f"{note}; repeats stay on one side of the split{common}.")
    return pd.factorize(groups)[0]  # By place, so that editing a cell does not move other rows.


def _hashes(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for values in columns:
        # Adding 0 makes -0.0 the same as 0.0.
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(values + 0)
    return hashes


def _interleaved(strata: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """A random order of the groups in which every stretch has its share of each stratum."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(sizes))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes, strata = sizes[order], strata[order]
    totals = np.bincount(strata, weights=sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
    place = (before + generator.random(len(totals))[strata] * sizes) / totals[strata]
    return order[np.argsort(place, kind="stable")]


def _deciles(values: np.ndarray) -> np.ndarray:
    """Which tenth of the range of ranks each value is in; fewer bins for small tables."""
    bins = min(10, len(values) // 20 + 1)
    return np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
