"""`qtorch devices --ckpt_path`: what a model would cost and score on each device."""

import numpy as np
from torch import Tensor

import qtorch
from qtorch.backends.emulator import Emulator
from qtorch.hardware.device_spec import DeviceLimitError
from qtorch.hardware.presets import CURRENT
from qtorch.training.command.device_list import aligned
from qtorch.training.command.evaluate import named_file, open_model, rows_to_score
from qtorch.training.command.summary import say, say_notes
from qtorch.training.errors import UsageError
from qtorch.training.metrics import model_scores
from qtorch.training.options import Request
from qtorch.training.trained import TrainedModel

_RUNS = 5
_HEADINGS = {"r2": "R2", "auc": "AUC", "accuracy": "accuracy"}
# The other options of a backend concern training or AWS, and this command does neither.
_PLANNING = ("shots", "pack", "interpolate", "program_sets", "debias")


def compare_devices(request: Request) -> None:
    """Price one prediction of the test rows on each device, and score it on the emulator."""
    model = open_model(request, "devices")
    source, option = model.source, model.source.file_option("test")
    path = named_file(request, source, "test")
    if path is None and (why := source.why_unavailable(option)):
        raise UsageError(f"{why} To score a table, name it with --data.{option}.")
    rows, described = rows_to_score(request, model, "test", path)
    x, y = model.tensors(rows)
    say_notes(rows.notes)
    with qtorch.use_backend(model.network, None):
        exact = _scores(model, x, y)
    table = [
        ["device", "cost", "tasks", *map(_HEADINGS.__getitem__, exact)],
        ["exact", "", "", *(f"{score:.4f}{'':9}" for score in exact.values())],
    ]
    options = {k: v for k, v in request.backend.items() if k in _PLANNING}
    refusals = []
    for device in [request.backend["device"]] if "device" in request.backend else CURRENT:
        row = [device]
        try:
            emulator = Emulator(device, seed=request.seed_everything or 0, **options)
            cost = qtorch.estimate_cost(model.network, x, emulator)
            row = [emulator.device, f"${cost.dollars:,.2f}", f"{cost.tasks:,}"]
            with qtorch.use_backend(model.network, emulator):
                runs = [_scores(model, x, y) for _ in range(_RUNS)]
            row += [_with_spread([run[score] for run in runs]) for score in exact]
        except DeviceLimitError as reason:
            refusals.append(f"{row[0]}: {reason}")
        table.append(row + ["-"] * (len(table[0]) - len(row)))
    say(f"One prediction of {described}, at {options.get('shots', 100):,} shots:")
    say(aligned(table, text_columns=1))
    say("\n".join([*refusals, f"Scores are means of {_RUNS} emulated runs. Nothing was spent."]))


def _scores(model: TrainedModel, x: Tensor, y: Tensor) -> dict[str, float]:
    """The scores that have no unit, as means over the targets."""
    rows = list(model_scores(model, model.outputs(x), y).values())
    return {s: float(np.mean([row[s] for row in rows])) for s in _HEADINGS if s in rows[0]}


def _with_spread(values: list[float]) -> str:
    return f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}"
