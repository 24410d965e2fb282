"""What the commands print: notes, tables of scores, and the start and end of a fit."""

import math
import os
import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from torch import nn

from qtorch.layers.quantum_layer import BackendModule
from qtorch.layers.switching import qnodes_with_backends
from qtorch.messages import counted
from qtorch.training.arrays import holds_arrays
from qtorch.training.command.argument_parsing import with_flags
from qtorch.training.tables.names import listing

if TYPE_CHECKING:  # These imports are slow, and `qtorch predict` does not need them.
    from qtorch.training.metrics import Scores
    from qtorch.training.options import Request
    from qtorch.training.run import TrainingRun
    from qtorch.training.run_folder import RunFolder

_HEADINGS = {"r2": "R2", "rmse": "RMSE", "mae": "MAE", "mse": "MSE", "auc": "AUC"}
_UNITLESS_SCORES = ("r2", "auc", "accuracy", "balanced_accuracy")
_RECALL = "recall_"
#: A baseline has to be this far ahead in R² or AUC to have won.
_MARGIN = 0.001


def say(text: str) -> None:
    """Print once, however many processes run the command on this machine."""
    if os.environ.get("LOCAL_RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
        print(text, flush=True)


def say_notes(notes: Iterable[str]) -> None:
    """Print remarks on how a table was read."""
    for note in notes:
        say(f"Note: {with_flags(note)}")


def print_run_header(run: "TrainingRun") -> None:
    """Say what is about to be trained, on what."""
    model = run.model
    sizes = ", ".join(f"{len(tensors[0]):,} {part}" for part, tensors in run.parts.items())
    path = model.source.options.path
    table = f"{path} ({sizes} rows)" if path else "the built-in top-hat (100 points)"
    task = f"{len(model.classes)} classes" if model.classes else "regression"
    features = model.codec.n_features
    parameters = sum(parameter.numel() for parameter in model.network.parameters())
    say(f"Data:   {table}")
    targets = ", ".join(model.targets[:10])
    if len(model.targets) > 10:
        targets += " ..."
    say(f"Target: {targets} ({task}), from {counted(features, 'feature')}")
    circuits = _quantum_layers(model.network) + ["QNode"] * len(qnodes_with_backends(model.network))
    layers = ", ".join(circuits) or "no quantum layer"
    say(f"Model:  {model.recipe.network['architecture']}, {parameters:,} parameters: {layers}")
    if run.origin:
        say(f"Start:  {run.origin}")


def _quantum_layers(module: nn.Module) -> list[str]:
    inner = [name for child in module.children() for name in _quantum_layers(child)]
    if inner or not isinstance(module, BackendModule):
        return inner
    sized = hasattr(module, "in_features") and hasattr(module, "out_features")
    return [
        type(module).__name__ + (f"({module.in_features}, {module.out_features})" if sized else "")
    ]


def score_table(scores: "Scores", spreads: "Scores | None" = None) -> str:
    """The rows of scores, aligned under their headings, and then the model's recall of each class.

    Examples:
        >>> print(score_table({"model": {"r2": 0.5, "rmse": 1234.5678}}))
                      R2     RMSE
          model   0.5000   1234.6
    """

    def shown(name: str, score: str) -> str:
        form = ".4f" if score in _UNITLESS_SCORES or score.startswith(_RECALL) else ".5g"
        spread = f" ± {spreads[name][score]:{form.replace('5', '2')}}" if spreads else ""
        return f"{scores[name][score]:{form}}{spread}"

    first = next(iter(scores))
    columns = [["", *scores]] + [
        [_HEADINGS.get(score, score.replace("_", " ")), *(shown(name, score) for name in scores)]
        for score in scores[first]
        if not score.startswith(_RECALL)
    ]
    name_width, *widths = (max(map(len, column)) for column in columns)
    lines = [
        f"  {name:<{name_width}}" + "".join(map(str.rjust, cells, (w + 3 for w in widths)))
        for name, *cells in zip(*columns, strict=True)
    ]
    recalls = [
        f"{s.removeprefix(_RECALL)} {shown(first, s)}"
        for s in scores[first]
        if s.startswith(_RECALL) and not math.isnan(scores[first][s])  # NaN: an absent class.
    ]
    if recalls:
        lines.append(f"  Recall of each class: {', '.join(recalls)}")
    return "\n".join(lines)


def verdicts(scores: "Scores") -> Iterator[str]:
    """Warnings that a baseline beat the model, or that a class has zero recall."""
    for name, ours in scores.items():
        if not name.startswith("model"):
            continue
        score, target = "auc" if "auc" in ours else "r2", name.partition(":")[2]
        candidates = [other for other in scores if other.partition(":")[2] == target]
        best = max(candidates, key=lambda other: scores[other][score])
        if scores[best][score] > ours[score] + _MARGIN:
            figures = f"{_HEADINGS[score]} {ours[score]:.4f} against {scores[best][score]:.4f}"
            yield f"The model has lost to the {best.replace(': ', ' on ', 1)}, with {figures}."
        missed = [s.removeprefix(_RECALL) for s in ours if s.startswith(_RECALL) and ours[s] == 0]
        if missed:
            yield (
                f"The model finds no row of {listing(missed)}, whatever its accuracy. For a rare "
                "class, rank rows by their probabilities, which is what AUC scores."
            )


def print_run_summary(run: "TrainingRun", scores: "Scores") -> None:
    """Print the scores of a finished run, its notes, and where its files are."""
    model, state, folder = run.model, run.state, run.folder
    if folder is None:
        return
    rows = f"the {len(run.parts[run.scored_part][0]):,} {run.scored_part} rows"
    if model.source.options.path is None:
        rows = "the 100 fitted points, which are the test rows too"
    unit = "stage" if model.options.solver == "lm" else "epoch"
    weights = f"the weights of {unit} {state.best_epoch:,} of {state.epoch:,}"
    if state.epoch and not state.best_epoch:
        weights = "the weights that it began with, since no epoch did better in validation"
    say(f"\nScores on {rows}, with {weights}:")
    say("\n".join([score_table(scores), *verdicts(scores)]))
    say_notes(model.notes)
    names = ", ".join(sorted(file.name for file in folder.path.iterdir()))
    say(f"\nFiles in {folder.path}: {names}")
    if folder.checkpoints:
        words = ["--ckpt_path", str(folder.path / "best.ckpt")]
        if model.is_own:
            words += ["--model.network", model.recipe.network["architecture"]]
        new = "NEW.npz" if holds_arrays(model.source.options.path) else "NEW.csv"
        say(f"Next: qtorch predict {shlex.join(words)} --data.path {new} --output predictions.csv")


def report_fit(run: "TrainingRun", scores: "Scores", number: int, fits: int) -> None:
    """Print one line on one of several fits."""
    name, value = next(iter(next(iter(scores.values())).items()))
    rows = f"{len(run.parts[run.scored_part][0]):,} {run.scored_part} rows"
    say(f"Fit {number} of {fits}: {_HEADINGS[name]} {value:.4f} on {rows}")


def print_fits_summary(
    request: "Request", last: "TrainingRun", results: "list[Scores]", folder: "RunFolder"
) -> None:
    """Print the mean and spread of several fits."""
    from qtorch.training.metrics import mean_and_spread

    means, spreads = mean_and_spread(results)
    counts = {"fold": request.folds, "seed": request.repeats}
    over = " with each of ".join(counted(n, unit) for unit, n in counts.items() if n)
    say(f"\nScores on the {last.scored_part} rows, as mean ± standard deviation over {over}:")
    say("\n".join([score_table(means, spreads), *verdicts(means)]))
    say_notes(last.model.notes)
    say(f"\nFiles in {folder.path}: config.yaml, scores.json, and a folder run_N for each fit")
