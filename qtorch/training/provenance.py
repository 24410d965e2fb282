"""Where a model's rows came from, so that later commands find the same ones."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from qtorch.messages import counted
from qtorch.training.arrays import ArrayCodec, DataSource, holds_arrays, prepare_arrays
from qtorch.training.errors import UsageError
from qtorch.training.known_rows import SPLIT_IDS, earlier_split_ids, row_hashes
from qtorch.training.options import FILE_OPTIONS, SPLITTING, DataOptions
from qtorch.training.tables import Rows, TableCodec, prepare
from qtorch.training.tables.splitting import TRAIN, UNUSED

#: The placeholder for the path of a table that was given in memory.
IN_MEMORY = "a data frame"


def top_hat() -> pd.DataFrame:
    """100 points on [0, 2π), of which the middle half have height 1 and the rest 0."""
    steps = np.arange(100)
    heights = np.where((steps >= 25) & (steps < 75), 1.0, 0.0)
    return pd.DataFrame({"x": steps * (2 * np.pi / 100), "y": heights})


def digest(path: str) -> str:
    """The SHA-256 of a file, which identifies it even after it is moved."""
    with Path(path).expanduser().open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Provenance:
    """The files of a run and the rows that each part took from them.

    Attributes:
        options: The data options, with absolute paths.
        digests: The fingerprint of each file, under the name of its option.
        split: For "train", "validation" and "test", row numbers from 0 in that part's file.
        hashes: The hash of each row of each part. See `known_rows`.
        training_rows: In format 1, which has no hashes, one fingerprint of all training rows.
    """

    options: DataOptions
    digests: dict[str, str]
    split: dict[str, Tensor]
    hashes: dict[str, Tensor] = field(default_factory=dict)
    training_rows: str | None = None

    @classmethod
    def read(
        cls,
        options: DataOptions,
        seed: int,
        dtype: str,
        *,
        frame: DataSource | None = None,
        fold: tuple[int, int] | None = None,
        flat: bool = True,
        earlier: tuple[Provenance, TableCodec] | None = None,
    ) -> tuple[Provenance, TableCodec, dict[str, Rows], list[str]]:
        """Read and split `frame` or the options' files.

        Args:
            options: What to read, and how to split it.
            seed: Decides the split, unless the options do.
            dtype: The precision of the rows.
            frame: A data frame or a dictionary of arrays, in place of the options' `path`.
            fold: `(k, of)` tests on that fold.
            flat: Whether arrays become rows of standardised features.
            earlier: The run that this one fine-tunes. Its codec is used, and its rows stay in
                their parts.

        Returns:
            The provenance, the codec, the parts that have rows, and the notes on reading them.
        """
        paths = _absolute({name: getattr(options, name) for name in FILE_OPTIONS.values()})
        tables: list[Any] = [options.path, options.val_path, options.test_path]
        target, reading = options.target, options.table
        if frame is not None:
            tables[0], options = frame, replace(options, path=IN_MEMORY)
        elif options.path is None:
            # The paper scores the top-hat on the points that it fits.
            tables, target, reading = [top_hat()] * 3, "y", replace(reading, task="regression")
        known: dict[str, Tensor] = {}
        remarks: list[str] = []

        def split_ids(rows: Rows) -> np.ndarray:
            assert earlier is not None
            known.update(earlier[0].known_hashes(rows, earlier[1]))
            if not known:
                remarks.append("The earlier table is gone, so its training rows may be tested.")
                return np.full(len(rows), UNUSED)
            found = earlier_split_ids(rows, known)[0]
            remarks.extend(rows.notes or ["Rows of the earlier run keep their parts."])
            return found

        arguments: dict[str, Any] = {name: getattr(options, name) for name in SPLITTING}
        split_seed, codec = arguments.pop("split_seed"), earlier and earlier[1]
        arguments |= {
            "seed": seed if split_seed is None else split_seed,
            "fold": fold,
            "earlier_split_ids": split_ids,
        }
        arguments |= {
            "val_source": tables[1],
            "test_source": tables[2],
            "dtype": dtype,
            "codec": codec,
        }
        if isinstance(codec, ArrayCodec) or (codec is None and holds_arrays(tables[0])):
            splits = prepare_arrays(tables[0], target, reading, flat=flat, **arguments)
        else:
            splits = prepare(tables[0], target, reading, **arguments)
        named = zip(FILE_OPTIONS, (splits.train, splits.val, splits.test), strict=True)
        parts = {part: rows for part, rows in named if len(rows)}
        hashes = {part: torch.from_numpy(row_hashes(rows)) for part, rows in parts.items()}
        if known:
            before = torch.cat([known[part] for part in ("train", "earlier") if part in known])
            hashes["earlier"] = before[~torch.isin(before, hashes["train"])]
        split = {p: torch.tensor(rows.positions, dtype=torch.int32) for p, rows in parts.items()}
        digests = {name: digest(file) for name, file in paths.items()}
        notes = splits.notes + remarks if options.path else []
        trained = {part: found for part, found in hashes.items() if SPLIT_IDS[part] == TRAIN}
        for part, name in FILE_OPTIONS.items():
            if part != "train" and name in digests:
                shared = (earlier_split_ids(parts[part], trained)[0] == TRAIN).sum()
                if shared:
                    overlap = f"`{name}` holds {counted(shared, 'training row')}"
                    notes.append(f"{overlap}, so its scores flatter the model.")
        found = cls(replace(options, **paths), digests, split, hashes)
        return found, splits.codec, parts, notes

    @property
    def files(self) -> list[str]:
        """The paths of the run's tables."""
        return [getattr(self.options, option) for option in self.digests]

    def known_hashes(self, rows: Rows, codec: TableCodec) -> dict[str, Tensor]:
        """The hashes of the run's parts. For format 1 they come from its table, if that is found.

        Args:
            rows: The rows of a table that may be the run's, in another format or with more rows.
            codec: The run's codec.
        """
        if self.hashes:
            return self.hashes
        parts = [part for part in self.split if self.file_option(part) == "path"]
        found = {part: select_rows(rows, self.split[part]) for part in parts}
        if _fingerprint(found["train"]) != self.training_rows:
            gone = self.why_unavailable("path")
            found = {} if gone else self.reread(parts, codec, str(rows.x.dtype))
        return {part: torch.from_numpy(row_hashes(own)) for part, own in found.items()}

    def why_unavailable(self, option: str) -> str | None:
        """A message if the file that `option` named has changed or is gone, and otherwise None."""
        path = getattr(self.options, option)
        if path is None or self.holds(option, path):
            return None
        change = "has changed since" if Path(path).is_file() else "is no longer there"
        return f"The model's rows came from {path}, which {change}."

    def file_option(self, part: str) -> str:
        """The option that names the file which holds this part's rows."""
        return FILE_OPTIONS[part] if FILE_OPTIONS[part] in self.digests else "path"

    def holds(self, option: str, path: str) -> bool:
        """Whether the file at `path` is the one that `option` named in training."""
        return Path(path).expanduser().is_file() and digest(path) == self.digests.get(option)

    def moved(self, paths: dict[str, str]) -> Provenance:
        """The same provenance, with its files in other places."""
        return replace(self, options=replace(self.options, **_absolute(paths)))

    def reread(self, parts: Sequence[str], codec: TableCodec, dtype: str) -> dict[str, Rows]:
        """Read the files again, and return exactly the rows that these parts had in training."""
        options = {self.file_option(part) for part in parts}
        tables = {name: self._encode(name, codec, dtype) for name in sorted(options)}
        return {p: select_rows(tables[self.file_option(p)], self.split[p]) for p in parts}

    def to_dict(self) -> dict[str, object]:
        """The provenance as plain data."""
        return vars(self) | {"options": asdict(self.options)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Provenance:
        """The inverse of `to_dict`."""
        found = cls(**stored)
        return replace(found, options=DataOptions(**stored["options"]))

    def _encode(self, option: str, codec: TableCodec, dtype: str) -> Rows:
        if reason := self.why_unavailable(option):
            raise UsageError(f"{reason} Name the file to use with `{option}`.")
        table = getattr(self.options, option) or top_hat()
        rows = codec.encode(table, self.options.table, targets=True, dtype=dtype)
        # Format 1 stores only row numbers, which hold only if the file is still parsed alike.
        stored = [numbers for p, numbers in self.split.items() if self.file_option(p) == option]
        if not self.hashes and not np.array_equal(torch.cat(stored).unique(), rows.positions):
            raise UsageError(
                f"{table} now gives other rows than when this model was trained, so its stored "
                f"split does not apply. {' '.join(rows.notes[:2])} Train again to score them."
            )
        return rows


def _absolute(paths: Mapping[str, str | None]) -> dict[str, Any]:
    return {name: str(Path(path).expanduser().resolve()) for name, path in paths.items() if path}


def _fingerprint(rows: Rows) -> str:
    found = hashlib.sha256()
    for values in (rows.x, rows.y):
        found.update(np.ascontiguousarray(values, dtype=np.float32).data)
    return found.hexdigest()


def select_rows(rows: Rows, positions: Tensor) -> Rows:
    """The rows whose positions in their table are among `positions`."""
    chosen = np.isin(rows.positions, positions.numpy())
    y = None if rows.y is None else rows.y[chosen]
    return replace(rows, x=rows.x[chosen], y=y, positions=rows.positions[chosen], notes=[])
