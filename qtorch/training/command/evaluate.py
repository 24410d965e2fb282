"""`qtorch validate`, `qtorch test` and `qtorch predict`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import qtorch
from qtorch.backends.backend import Backend
from qtorch.messages import counted
from qtorch.training.command.spending import billed, make_backend, print_estimate
from qtorch.training.command.summary import say, say_notes, score_table, verdicts
from qtorch.training.errors import UsageError
from qtorch.training.known_rows import SPLIT_IDS, earlier_split_ids
from qtorch.training.options import FILE_OPTIONS, Request
from qtorch.training.provenance import Provenance, select_rows
from qtorch.training.reconciling import refuse_changes, refuse_new_layout, table_options
from qtorch.training.tables import Rows, check_output, write_predictions
from qtorch.training.tables.splitting import UNUSED
from qtorch.training.trained import TrainedModel, load


def evaluate(request: Request, command: str) -> None:
    """Score a checkpoint on its own held-out rows, or on every row of another table."""
    from qtorch.training.metrics import model_scores  # Slow to import; predict needs none.

    part = "validation" if command == "validate" else "test"
    model, backend = open_model(request, command), make_backend(request)
    source = model.source
    path = named_file(request, source, part)
    if path is None and (reason := source.why_unavailable(source.file_option(part))):
        _report_stored(request, model, part, reason)
        return
    rows, described = rows_to_score(request, model, part, path)

    def report(outputs: Tensor, targets: Tensor) -> None:
        found = model_scores(model, outputs, targets)
        say(f"Scores on {described}, after {model.epochs:,} epochs:\n{score_table(found)}")
        for verdict in verdicts(found):
            say(verdict)

    _run(request, model, backend, part, rows, described, report)


def predict(request: Request) -> None:
    """Write one prediction for each row of `--data.path` to `--output`."""
    model = open_model(request, "predict")
    path, output = request.data.get("path"), request.output
    if path is None or (output is None and not request.estimate_only):
        raise UsageError(
            "qtorch predict needs --data.path, the table of rows to predict, and --output, "
            "the file to write, such as predictions.csv."
        )
    inputs = [path, request.ckpt_path, *model.source.files]
    if output is not None:
        check_output(output, inputs=inputs)
    backend = make_backend(request)
    rows = model.codec.encode(path, table_options(request, model, path), dtype=model.dtype)

    def report(outputs: Tensor, _: Tensor) -> None:
        write_predictions(model.codec.decode(outputs.double().numpy()), str(output), inputs=inputs)
        say(f"Wrote {len(outputs):,} predictions to {output}")

    _run(request, model, backend, "predict", rows, counted(len(rows), "row"), report)


def open_model(request: Request, command: str) -> TrainedModel:
    if request.ckpt_path is None:
        raise UsageError(
            f"qtorch {command} needs --ckpt_path, such as qtorch_runs/run_1/best.ckpt. "
            "qtorch fit writes one and prints where."
        )
    model = load(request.ckpt_path, request.own_network)
    refuse_changes(request, model)
    return model


def _run(
    request: Request,
    model: TrainedModel,
    backend: Backend,
    part: str,
    rows: Rows,
    work: str,
    report: Callable[[Tensor, Tensor], None],
) -> None:
    """Price the rows, run the model on them, and `report` the results in the first process."""
    qtorch.set_backend(model.network, backend)
    x, *y = model.tensors(rows)
    say_notes(rows.notes)
    print_estimate(
        request, backend, lambda: (qtorch.estimate_cost(model.network, x, backend), work)
    )
    if request.estimate_only:
        return
    torch.manual_seed(request.seed_everything or 0)
    with billed(request, backend):
        if request.trainer_arguments is None:  # Predict without importing Lightning.
            report(model.outputs(x), torch.empty(0))
            return
        from qtorch.training.model_runner import ModelRunner

        runner = ModelRunner(request, model, backend, {part: (x, *y)})
        trainer = runner.make_trainer()
        outputs, targets = runner.evaluate(trainer, part)
        if trainer.is_global_zero:
            report(outputs, targets)


def named_file(request: Request, source: Provenance, part: str) -> str | None:
    """The file that the options name for this part, unless they only repeat the run's own."""
    main, own = request.data.get("path"), request.data.get(FILE_OPTIONS[part])
    option = source.file_option(part)
    for name, path in (("path", main), (FILE_OPTIONS[part], own)):
        # A saved config repeats the run's paths, whatever has become of the files.
        gone = path in source.files and not Path(path).exists()
        if path is not None and not gone and not source.holds(name, path):
            return str(path)
    moved = main if option == "path" else own
    return moved if moved is not None and source.holds(option, moved) else None


def _report_stored(request: Request, model: TrainedModel, part: str, reason: str) -> None:
    """The rows are gone, so print the scores that were stored when the run ended."""
    advice = f"To score a table, name it with --data.{model.source.file_option(part)}."
    if part not in model.scores or request.backend not in ({}, {"name": "simulator"}):
        raise UsageError(f"{reason} {advice}")
    say(
        f"Note: {reason} {advice}\nScores stored in the checkpoint, from the run's "
        f"{len(model.source.split[part]):,} {part} rows, after {model.epochs:,} epochs:\n"
        f"{score_table(model.scores[part])}"
    )


def rows_to_score(
    request: Request, model: TrainedModel, part: str, path: str | None
) -> tuple[Rows, str]:
    """The rows to score and their description. Of the training table, only the held-out rows."""
    source, option = model.source, model.source.file_option(part)
    if path is None:
        refuse_new_layout(request, model)
        _check_kept(source, part)
        rows = source.reread([part], model.codec, model.dtype)[part]
        file = getattr(source.options, option) or "the built-in top-hat"
        return rows, f"the {len(rows):,} {part} rows of {file}"
    unchanged = source.holds("path", path)
    if unchanged:
        refuse_new_layout(request, model)
    options = table_options(request, model, path)
    rows = model.codec.encode(path, options, targets=True, dtype=model.dtype)
    known = source.known_hashes(rows, model.codec)
    split_ids, training_table = np.full(len(rows), UNUSED), unchanged
    if known and not unchanged:
        split_ids, training_table = earlier_split_ids(rows, known)
    if training_table and option != "path":
        own = request.data.get(option)  # This part's rows are in a file of their own.
        return rows_to_score(replace(request, data={}), model, part, None if own == path else own)
    if training_table:
        _check_kept(source, part)
        held_out = torch.from_numpy(rows.positions[split_ids == SPLIT_IDS[part]])
        rows = select_rows(rows, source.split[part] if unchanged else held_out)
        if not len(rows):
            raise UsageError(f"{path} has the run's training rows, but none of its {part} rows.")
        return rows, f"the {len(rows):,} {part} rows of {path}"
    used = split_ids < SPLIT_IDS[part]
    if not used.any() and str(Path(path).expanduser().resolve()) == source.options.path:
        rows.notes.append(f"{path} has changed since training, and may still hold training rows.")
    if used.all():
        return rows, f"all {len(rows):,} rows of {path}, which are the run's own training rows"
    if used.any():
        left_out = f"Left out {counted(used.sum(), 'row')} among the run's own training rows."
        unused = select_rows(rows, torch.from_numpy(rows.positions[~used]))
        return replace(unused, notes=[*rows.notes, left_out]), f"{len(unused):,} rows of {path}"
    return rows, f"all {len(rows):,} rows of {path}"


def _check_kept(source: Provenance, part: str) -> None:
    if part not in source.split:
        raise UsageError(
            f"The run kept no {part} rows. Name a table of other rows with --data.path."
        )
