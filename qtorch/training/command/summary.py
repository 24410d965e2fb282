"""What fit prints before and after training, and the tables of scores."""

import shlex

from torch import Tensor

from qtorch.layers.switching import quantum_layers
from qtorch.messages import counted
from qtorch.training.baselines import linear_outputs, trivial_outputs
from qtorch.training.command.picture import draw_run
from qtorch.training.command.spending import say
from qtorch.training.command.start import Start
from qtorch.training.metrics import Scores, model_scores
from qtorch.training.run_folder import RunFolder

_HEADINGS = {"r2": "R2", "rmse": "RMSE", "mae": "MAE", "mse": "MSE", "log_loss": "log loss"}


def introduce(start: Start) -> None:
    """Say what is about to be trained, on what."""
    model = start.model
    sizes = ", ".join(f"{len(tensors[0]):,} {part}" for part, tensors in start.parts.items())
    path = model.source.options.path
    table = f"{path} ({sizes} rows)" if path else "the built-in top-hat (100 points)"
    task = f"{len(model.classes)} classes" if model.classes else "regression"
    features = len(model.features)
    parameters = sum(parameter.numel() for parameter in model.network.parameters())
    leaves = [q for q in quantum_layers(model.network) if len(quantum_layers(q)) == 1]
    layers = [f"{type(q).__name__}({q.in_features}, {q.out_features})" for q in leaves]
    say(f"Data:   {table}")
    say(f"Target: {', '.join(model.targets)} ({task}), from {counted(features, 'feature')}")
    say(f"Model:  {model.options.architecture}, {parameters:,} parameters: {', '.join(layers)}")
    if start.origin:
        say(f"Start:  {start.origin}")


def score_table(scores: Scores) -> str:
    """The rows of scores, aligned under their headings.

    Examples:
        >>> print(score_table({"model": {"r2": 0.5, "rmse": 1234.5678}}))
                         R2        RMSE
          model      0.5000      1234.6
    """
    width = max(map(len, scores))
    columns = list(next(iter(scores.values())))
    lines = [" " * (width + 2) + "".join(f"{_HEADINGS.get(c, c):>12}" for c in columns)]
    for name, found in scores.items():
        cells = (
            f"{found[c]:12.4f}" if c in ("r2", "accuracy") else f"{found[c]:12.5g}" for c in columns
        )
        lines.append(f"  {name:<{width}}{''.join(cells)}")
    return "\n".join(lines)


def close_run(folder: RunFolder, start: Start, outputs: Tensor, scored: str) -> None:
    """Score the best weights beside the baselines, write the last files, and say where."""
    model, state = start.model, start.state
    (x, y), (new_x, new_y) = start.parts["train"], start.parts[scored]
    width = model.codec.n_outputs
    trivial = "most frequent" if model.classes else "mean"
    scores = (
        model_scores(model, outputs, new_y)
        | model_scores(model, linear_outputs(x, y, new_x, width), new_y, "linear baseline")
        | model_scores(model, trivial_outputs(y, len(new_y), width), new_y, f"{trivial} baseline")
    )
    folder.write_scores(scores)
    draw_run(folder.path / "plot.png", model, outputs, new_y)
    rows = f"the {len(new_y):,} {scored} rows"
    if model.source.options.path is None:
        rows = "the 100 fitted points, which are the test rows too"
    unit = "stage" if model.options.solver == "lm" else "epoch"
    weights = f"the weights of {unit} {state.best_epoch:,} of {state.epoch:,}"
    say(f"\nScores on {rows}, with {weights}:")
    say(score_table(scores))
    for note in start.notes:
        say(f"Note: {note}")
    names = ", ".join(sorted(file.name for file in folder.path.iterdir()))
    say(f"\nFiles in {folder.path}: {names}")
    if folder.checkpoints:
        best = shlex.quote(str(folder.path / "best.ckpt"))
        say(f"Next: qtorch predict --ckpt_path {best} --data.path NEW.csv --output predictions.csv")
