"""Checkpoint files: tensors, numbers and text only, so that loading one runs no code."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from qtorch.training.errors import UsageError
from qtorch.training.tables import atomic_path

#: Format 2 only adds keys, and leaves out the random state.
FORMAT_VERSION = 2


def write_checkpoint(contents: Mapping[str, object], path: Path) -> None:
    """Replace the file at `path` in one step, so that a killed run leaves a whole file."""
    stored = io.BytesIO()
    torch.save(contents, stored)  # Given a file, torch.save would hide the OSError.
    stored.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(stored):
        raise UsageError(
            f"{path} could not be opened again, as a checkpoint holds only tensors and plain data, "
            f"and this model has {', '.join(sorted(foreign))}. Give a network's arguments as "
            "numbers and text, or give a module as `network`."
        )
    with atomic_path(path) as temporary:
        temporary.write_bytes(stored.getbuffer())


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The contents of a checkpoint, on the CPU. A run's folder stands for its best.ckpt."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= "best.ckpt"
    if not file.is_file():
        raise UsageError(
            f"There is no checkpoint at {file}. Give the best.ckpt or last.ckpt that "
            "qtorch fit wrote; it prints their folder."
        )
    foreign = UsageError(
        f"{file} is not a qtorch checkpoint: it is damaged, or another program wrote it. "
        "Give a best.ckpt or last.ckpt from qtorch fit."
    )
    with file.open("rb") as stream:
        try:
            # torch.load skips the checksums, so damaged weights would load as other numbers.
            if damaged := zipfile.ZipFile(stream).testzip():
                raise zipfile.BadZipFile(damaged)
            stream.seek(0)
            contents = torch.load(stream, map_location="cpu", weights_only=True)
        except Exception as error:  # The unpickler raises almost anything on a foreign file.
            raise foreign from error
    version = contents.get("format_version") if isinstance(contents, dict) else None
    if not isinstance(version, int):
        raise foreign
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{file} has checkpoint format {version}, but this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade qtorch-layers to open it."
        )
    return contents
