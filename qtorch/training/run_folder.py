"""The folder in which a run leaves its files."""

import itertools
import json
import math
import re
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from qtorch.training.checkpoint import write_checkpoint
from qtorch.training.errors import UsageError
from qtorch.training.tables import atomic_path
from qtorch.training.trained import TrainedModel


class RunFolder:
    """A new folder `run_N` under `root`, numbered past every earlier one.

    Args:
        root: Made if it is missing.
        checkpoints: Whether checkpoints are written.
    """

    def __init__(self, root: str | Path, checkpoints: bool = True) -> None:
        self.checkpoints = checkpoints
        parent = Path(root).expanduser()
        try:
            parent.mkdir(parents=True, exist_ok=True)
            names = (re.fullmatch(r"run_(\d+)", entry.name) for entry in parent.iterdir())
            for number in itertools.count(1 + max((int(n[1]) for n in names if n), default=0)):
                self.path = parent / f"run_{number}"
                try:
                    self.path.mkdir()
                except FileExistsError:  # Another run started at the same moment.
                    continue
                break
        except OSError as error:
            raise UsageError(
                f"Cannot make a run's folder in {parent}: {error.strerror}. "
                "Choose another place with --trainer.default_root_dir."
            ) from error

    def write_checkpoint(self, name: str, contents: dict[str, Any]) -> None:
        """Write best.ckpt or last.ckpt."""
        if self.checkpoints:
            write_checkpoint(contents, self.path / name)

    def write_setup(self, config: dict[str, Any], model: TrainedModel) -> None:
        """Write config.yaml, with the chosen recipe as a comment, and split.csv."""
        recipe = yaml.safe_dump(model.to_checkpoint({}, 0)["recipe"], default_flow_style=None)
        comment = "".join(f"#   {line}\n" for line in recipe.splitlines())
        settings = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        self._write(
            "config.yaml", f"{settings}# Chosen from these options and the data:\n{comment}"
        )
        lines = [
            f"{part}," + f"\n{part},".join(map(str, rows.tolist()))
            for part, rows in model.split.items()
        ]
        self._write("split.csv", "\n".join(["part,row", *lines, ""]))

    def write_history(self, history: pd.DataFrame) -> None:
        """Write metrics.csv."""
        if len(history):
            self._write("metrics.csv", history.to_csv(index=False, lineterminator="\n"))

    def write_scores(self, scores: dict[str, dict[str, float]]) -> None:
        """Write scores.json. JSON has no NaN, so an undefined score is null."""
        finite = {
            model: {name: value if math.isfinite(value) else None for name, value in found.items()}
            for model, found in scores.items()
        }
        self._write("scores.json", json.dumps(finite, indent=2) + "\n")

    def _write(self, name: str, text: str) -> None:
        with atomic_path(self.path / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
