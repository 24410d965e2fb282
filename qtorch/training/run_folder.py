"""The folder in which a run leaves its files."""

import itertools
import json
import math
import re
import warnings
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import yaml
from torch import Tensor

import qtorch
from qtorch.training.errors import UsageError
from qtorch.training.metrics import Scores
from qtorch.training.tables import atomic_path
from qtorch.training.trained import TrainedModel

_PLOTTED_TARGETS = 3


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
                "Choose another place with `trainer.default_root_dir`."
            ) from error

    def write_config(self, config: dict[str, object], model: TrainedModel) -> None:
        """Write config.yaml, with the chosen recipe as a comment."""
        recipe = yaml.safe_dump(asdict(model.recipe), default_flow_style=None)
        comment = "".join(f"#   {line}\n" for line in recipe.splitlines())
        settings = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        self._write(
            "config.yaml", f"{settings}# Chosen from these options and the data:\n{comment}"
        )

    def write_split(self, model: TrainedModel) -> None:
        """Write split.csv."""
        lines = [
            f"{part}," + f"\n{part},".join(map(str, rows.tolist()))
            for part, rows in model.split.items()
        ]
        self._write("split.csv", "\n".join(["part,row", *lines, ""]))

    def write_history(self, history: pd.DataFrame) -> None:
        """Write metrics.csv."""
        if len(history):
            self._write("metrics.csv", history.to_csv(index=False, lineterminator="\n"))

    def write_scores(self, scores: Scores, spreads: Scores | None = None) -> None:
        """Write scores.json, and any standard deviations in it as `<score>_std`.

        JSON has no NaN, so an undefined score is null.
        """
        for model, found in (spreads or {}).items():
            scores = scores | {model: scores[model] | {f"{k}_std": v for k, v in found.items()}}
        finite = {
            model: {name: value if math.isfinite(value) else None for name, value in found.items()}
            for model, found in scores.items()
        }
        self._write("scores.json", json.dumps(finite, indent=2) + "\n")

    def write_plot(self, model: TrainedModel, outputs: Tensor, y: Tensor, kept: int) -> None:
        """Write plot.png: the learning curves, and the `kept` epoch's predictions."""
        from matplotlib.figure import Figure

        targets, plots = model.targets[:_PLOTTED_TARGETS], qtorch.analysis
        figure = Figure(figsize=(4.8 * (1 + len(targets)), 4.2), layout="constrained")
        curves, *panels = figure.subplots(1, 1 + len(targets))
        if model.figures:
            plots.plot_learning_curves(model.history, kept=kept, ax=curves)
        true, predicted = model.in_units(y), model.in_units(outputs)
        for k, (name, ax) in enumerate(zip(targets, panels, strict=True)):
            if model.classes:
                plots.plot_confusion(true, predicted, classes=model.classes, name=name, ax=ax)
            else:
                plots.plot_predictions(true[:, k], predicted[:, k], name=name, ax=ax)
        with atomic_path(self.path / "plot.png") as temporary, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure.savefig(temporary, format="png", dpi=100)

    def _write(self, name: str, text: str) -> None:
        with atomic_path(self.path / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
