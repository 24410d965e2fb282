"""Which rows are trained on, validated and tested: at random, by time or by group.

scikit-learn's splitters that both stratify and group make only equal folds, not given shares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtorch.messages import counted
from qtorch.training.errors import UsageError

#: Split ids. The order matters: a row of an earlier run never moves to a higher id.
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
    fractions: SplitFractions,
    seed: int | None,
    known: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's split id: TRAIN, VALIDATION, TEST or UNUSED.

    The groups are put in a sequence, which is then cut at the given fractions.

    Args:
        groups: Rows with equal values stay together. Without a seed, groups are in value order.
        targets: Class indices of shape `(rows,)`, or regression targets of shape `(rows, targets)`.
        fractions: How much to hold out.
        seed: Shuffles and stratifies the groups. Without one, the highest are tested.
        known: The split id that each row had in an earlier run, or UNUSED.
    """
    wanted = [TRAIN]
    if fractions.validation > 0:
        wanted.append(VALIDATION)
    if fractions.test > 0:
        wanted.append(TEST)
    if len(targets) < (needed := _MIN_TRAINING_ROWS + len(wanted) - 1):
        found = counted(len(targets), "row")
        raise UsageError(f"The table has {found} with a target; {needed} are needed.")
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    earlier = np.full(len(sizes), UNUSED)
    np.minimum.at(earlier, groups, UNUSED if known is None else known)
    sequence = np.arange(len(sizes))
    if seed is not None:
        # A group of mixed classes falls between their strata.
        strata = np.bincount(groups, targets if targets.ndim == 1 else _deciles(targets[:, 0]))
        sequence = _stratified_order(np.rint(4 * strata / sizes).astype(int), sizes, seed)
        # A group that would fill much of a held-out part goes first, and so is trained on.
        is_small = sizes <= max(2 * _COMMON * len(groups), 3 * np.median(sizes))
        sequence = sequence[np.argsort(is_small[sequence], kind="stable")]
        sequence = sequence[earlier[sequence] == UNUSED]
    test = fractions.test
    if fractions.fold is not None:
        k, folds = fractions.fold
        sequence, test = _fold_last(sequence, sizes, k, folds, timed=seed is None)
    split_ids = earlier.copy()
    cut = np.searchsorted(
        [1 - test - fractions.validation, 1 - test], _midpoints(sizes[sequence]), "right"
    )
    split_ids[sequence] = np.minimum(cut, earlier[sequence])
    if seed is not None and targets.ndim == 1:  # Every class is trained on.
        for label in np.setdiff1d(targets, targets[split_ids[groups] == TRAIN]):
            split_ids[groups[targets == label].min()] = TRAIN
    for split_id in reversed(wanted):
        spare = sequence[(split_ids[sequence] == TRAIN) & (earlier[sequence] >= split_id)]
        if (
            split_id not in split_ids
            and split_id != TRAIN
            and len(spare)
            and (split_ids == TRAIN).sum() > 1
        ):
            split_ids[spare[-1]] = split_id
        if split_id not in split_ids and (known is None or split_id == TRAIN):
            raise _too_few(len(sizes))
    return split_ids[groups]


def _midpoints(sizes: np.ndarray) -> np.ndarray:
    """The midpoint of each group in a sequence of groups, as a fraction of all rows."""
    return (np.cumsum(sizes) - sizes / 2) / sizes.sum()


def _fold_last(
    sequence: np.ndarray, sizes: np.ndarray, k: int, folds: int, timed: bool
) -> tuple[np.ndarray, float]:
    """The sequence of groups with fold `k` at its end, and that fold's share of their rows."""
    count, steps = folds, np.arange(len(sequence))
    if timed:
        # As in `TimeSeriesSplit`, a first block is only trained on, and blocks after k are unused.
        k, count = k + 1, folds + 1
    if len(sequence) < count:
        raise _too_few(len(sequence))
    block = (_midpoints(sizes[sequence]) * count).astype(int)
    # However uneven the groups, every block gets at least one of them.
    block = steps + np.minimum.accumulate(np.minimum(block - steps, 0))
    block = np.maximum(block, steps - (len(sequence) - count))
    reordered = sequence[block <= k]
    if not timed:
        reordered = np.concatenate([sequence[block > k], reordered])
    return reordered, sizes[sequence[block == k]].sum() / sizes[reordered].sum()


def _too_few(groups: int) -> UsageError:
    return UsageError(
        f"The rows form {counted(groups, 'group')} of equal dates, features or `group`, too few "
        "to hold some out. Choose another `split`, or fewer folds."
    )


def duplicate_groups(
    features: Sequence[np.ndarray], targets: np.ndarray, notes: list[str]
) -> np.ndarray:
    """A group label for each row. Rows with equal features share one, unless those are common.

    The target plays no part: grouping by it would train on one outcome and test on the other.
    """
    groups, outcomes = _hashes(features), _hashes(targets.reshape(len(targets), -1).T)
    patterns, sizes = np.unique(groups, return_counts=True)
    if len(patterns) == len(groups):
        return np.arange(len(groups))
    repeated = counted(len(groups) - len(patterns), "row")
    note = f"Features are repeated in {repeated} of {len(groups):,}"
    ungrouped, step = 0, max(1, len(groups) // 2000)
    for pattern in patterns[sizes > max(_COMMON * len(groups), 2)]:
        rows = np.flatnonzero(groups == pattern)
        # True duplicates agree in their target, and are far more frequent than chance predicts.
        alike = (pd.Index(f[::step]).isin(f[rows[:1]]).mean() for f in (*features, outcomes))
        chance = np.prod(list(alike))
        if len(np.unique(outcomes[rows])) > 1 or 4 * chance * len(groups) > len(rows):
            groups[rows] += np.arange(len(rows), dtype=np.uint64)
            ungrouped += len(rows)
    common = f", except {counted(ungrouped, 'row')} of common kinds" if ungrouped else ""
    notes.append(f"{note}; repeats stay on one side of the split{common}.")
    return pd.factorize(groups)[0]  # By position, so that editing a cell moves no other row.


def _hashes(columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for values in columns:
        # Adding 0 makes -0.0 the same as 0.0.
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(values + 0)
    return hashes


def _stratified_order(strata: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """A random order of the groups in which every slice has its share of each stratum."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(sizes))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes, strata = sizes[order], strata[order]
    totals = np.bincount(strata, weights=sizes)
    before = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[strata]
    place = (before + generator.random(len(totals))[strata] * sizes) / totals[strata]
    return order[np.argsort(place, kind="stable")]


def _deciles(values: np.ndarray) -> np.ndarray:
    """Each value's decile; fewer bins for small tables."""
    bins = min(10, len(values) // 20 + 1)
    return np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
