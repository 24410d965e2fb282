"""Recognising a run's rows in another table, in any order and file format."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
from torch import Tensor

from qtorch.training.tables import Rows
from qtorch.training.tables.splitting import TEST, TRAIN, UNUSED, VALIDATION

#: The split id of each part. "earlier" holds the training rows of runs that this one fine-tunes.
SPLIT_IDS = {"train": TRAIN, "earlier": TRAIN, "validation": VALIDATION, "test": TEST}
#: With fewer distinct rows than this, another table could contain all of them by chance.
_MIN_DISTINCT_ROWS = 50
#: A match that is less probable than this is taken for a copy of the run's row.
_CHANCE_THRESHOLD = 1e-4
_BLOCK_CELLS = 2**18


def row_hashes(rows: Rows) -> np.ndarray:
    """A 32-bit hash of each row's encoded features and targets. Checkpoints store these."""
    arrays = [values.reshape(len(rows), -1) for values in (rows.x, rows.y) if values is not None]
    width = sum(values.shape[1] for values in arrays)
    factors = np.frombuffer(hashlib.shake_128(b"qtorch").digest(8 * width), "<u8")
    hashes, step = np.empty(len(rows), np.int32), max(1, _BLOCK_CELLS // width)
    for start in range(0, len(rows), step):
        block = np.hstack([values[start : start + step] for values in arrays], dtype=np.float32)
        # Adding 0 makes -0.0 the same as 0.0.
        hashes[start : start + step] = (block + 0).view(np.uint32) @ factors >> 32
    return hashes


def earlier_split_ids(rows: Rows, stored: Mapping[str, Tensor]) -> tuple[np.ndarray, bool]:
    """Each row's split id in a run, or UNUSED, and whether all its training rows are present.

    Args:
        rows: A table's rows, with their targets. A note is added if matches are put down to chance.
        stored: The hashes of each part of the run.
    """
    hashes, parts = row_hashes(rows), [part for part in SPLIT_IDS if part in stored]
    known = np.concatenate([stored[part].numpy() for part in parts])
    split_ids = np.repeat(
        [SPLIT_IDS[part] for part in parts], [len(stored[part]) for part in parts]
    )
    first = ~pd.Index(known).duplicated()
    found = pd.Index(_with_occurrence_numbers(known)).get_indexer(_with_occurrence_numbers(hashes))
    has_all_training_rows = ((found >= 0) & (found < len(stored["train"]))).sum() == len(
        stored["train"]
    )
    has_all_training_rows &= len(hashes) == len(known) or first.sum() >= min(
        _MIN_DISTINCT_ROWS, len(known) / 2
    )
    if not has_all_training_rows:
        found = pd.Index(known[first]).get_indexer(pd.Index(hashes))
        # With few possible rows, new ones match by chance about as often as the run's own did.
        as_often_as_before = (found >= 0).mean() < 2 * pd.Index(known).duplicated(keep=False).mean()
        if (
            as_often_as_before
            and (found >= 0).any()
            and _probability_if_independent(rows) * len(known) > _CHANCE_THRESHOLD
        ):
            rows.notes.append(
                f"This table's rows repeat by nature, so the {(found >= 0).sum():,} that equal "
                "rows of the run count as new. If they are the same records, the scores flatter."
            )
            found[:] = -1
        split_ids = split_ids[first]
    return np.append(split_ids, UNUSED)[found], bool(has_all_training_rows)


def _probability_if_independent(rows: Rows) -> float:
    """The median probability of a row, if the columns were independent."""
    step = max(1, len(rows) // 500)
    cells = np.hstack([v.reshape(len(rows), -1)[::step] for v in (rows.x, rows.y) if v is not None])
    table = pd.DataFrame(cells)
    shares = (table.rank(method="max") - table.rank(method="min") + 1) / len(table)
    return float(shares.prod(axis=1).median())


def _with_occurrence_numbers(hashes: np.ndarray) -> pd.Index:
    """The hashes, with duplicates numbered in the high bits so that each matches only once."""
    before = pd.Series(hashes).groupby(hashes).cumcount().to_numpy()
    return pd.Index(hashes + (before.astype(np.int64) << 32))
