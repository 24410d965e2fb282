"""The file that records every task and what it cost.

Each line is one JSON object that updates records by their id, so a change is either a whole line
or, if the writer was killed, an unfinished last line that is ignored. When most of the file is
out of date, the file is replaced by one line that holds the records that are still needed.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import platformdirs
from filelock import FileLock

from qtorch.hardware.braket import hybrid_job
from qtorch.hardware.braket.faults import ServiceError
from qtorch.hardware.braket.records import Entry, Records, Run

# Format 2 added fields that have defaults, so lines of format 1 are read as they are.
VERSION = 2
FOLDER_VARIABLE = "QTORCH_JOURNAL"
# A file with no more records than this is quick to read, so it is never compacted.
_COMPACTION_THRESHOLD = 200

Folder = str | os.PathLike[str]


class _Contents(NamedTuple):
    """The file's complete lines, their records, and the number stored including outdated ones."""

    text: bytes
    records: Records
    stored: int


class Journal:
    """The journal in a folder.

    By default that is `$QTORCH_JOURNAL`, a Hybrid Job's checkpoints, or the user's state folder.
    """

    # A cache of this process's last read, so that only lines appended since then are parsed.
    _known = _Contents(b"", Records(), 0)

    def __init__(self, folder: Folder | None = None) -> None:
        chosen = folder or os.getenv(FOLDER_VARIABLE)
        self.is_default = not chosen
        home = Path(
            chosen or hybrid_job.checkpoint_folder() or platformdirs.user_state_dir("qtorch")
        )
        self.path = home.expanduser().absolute() / "ionq-journal.jsonl"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # A backend that is sent into a job would otherwise write to a folder that ends with it.
        if self.is_default and hybrid_job.checkpoint_folder():
            vars(self).update(vars(Journal()))

    def read(self) -> Records:
        """The records as they are now. Creates nothing."""
        if not self.path.exists():
            return Records()
        with self._locked():
            return self._load().records.copy()

    @contextmanager
    def edit(self) -> Iterator[Records]:
        """Change records under the file lock. An exception discards the changes."""
        with self._locked():
            contents = self._load()
            records = contents.records.copy()
            yield records
            is_large = contents.stored > _COMPACTION_THRESHOLD
            if is_large and contents.stored > 2 * len(kept := records.pruned()):
                self._rewrite(kept)
            elif changes := records.since(contents.records):
                self._append(changes)

    def amend(self, token: str, entry: Entry) -> None:
        """Store one entry, without reading the others."""
        with self._locked():
            self._append(Records(entries={token: entry}))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock")):
                yield
        except OSError as error:
            raise ServiceError(
                f"The task journal {self.path} cannot be used ({error}), and nothing is paid for "
                f"without it. Pass journal= a folder that can be written, or set {FOLDER_VARIABLE}."
            ) from None

    def _load(self) -> _Contents:
        text, known = self.path.read_bytes() if self.path.exists() else b"", Journal._known
        text = text[: text.rfind(b"\n") + 1]
        if not text.startswith(known.text):
            known = _Contents(b"", Records(), 0)
        runs, entries, stored = {}, {}, known.stored
        try:
            for line in text[len(known.text) :].decode().split("\n")[:-1]:
                change = json.loads(line)
                if change["version"] > VERSION:
                    raise ServiceError(
                        f"The task journal {self.path} has format {change['version']}, but this "
                        f"release reads up to {VERSION}. Upgrade qtorch-layers."
                    )
                runs.update(change["runs"])
                entries.update(change["entries"])
                stored += len(change["runs"]) + len(change["entries"])
            records = Records(
                known.records.runs | {name: Run(**run) for name, run in runs.items()},
                known.records.entries | {t: Entry.load(entry) for t, entry in entries.items()},
            )
        except (ValueError, TypeError, KeyError, AttributeError):
            raise ServiceError(
                f"The task journal {self.path} is damaged, so what has been spent is unknown. "
                "Look for queued tasks in the Braket console, then move the file away."
            ) from None
        Journal._known = contents = _Contents(text, records, stored)
        return contents

    def _append(self, changes: Records) -> None:
        with self.path.open("a+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read() not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
            _write(file, changes)

    def _rewrite(self, records: Records) -> None:
        draft = self.path.with_suffix(".new")
        with draft.open("wb") as file:
            _write(file, records)
        shutil.copymode(self.path, draft)
        draft.replace(self.path)
        if os.name == "posix":
            # A power cut must not bring the old file back once a task has been paid for.
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _write(file: BinaryIO, records: Records) -> None:
    line = {
        "version": VERSION,
        "runs": {name: asdict(run) for name, run in records.runs.items()},
        "entries": {token: entry._asdict() for token, entry in records.entries.items()},
    }
    file.write(json.dumps(line).encode() + b"\n")
    file.flush()
    os.fsync(file.fileno())
