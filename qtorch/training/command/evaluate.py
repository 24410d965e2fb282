"""`qtorch validate` and `qtorch test`."""

from collections.abc import Callable

from lightning.pytorch import Callback, Trainer, seed_everything
from torch import Tensor

import qtorch
from qtorch.backends.base import Backend
from qtorch.backends.ionq.planned import PlannedBackend
from qtorch.training.command.budget import Budget
from qtorch.training.command.options import Request
from qtorch.training.command.spending import announce, billed, make_backend, say
from qtorch.training.command.stored import open_model, table_options
from qtorch.training.command.summary import model_scores, score_table
from qtorch.training.data import TableData
from qtorch.training.data_options import FILE_OPTIONS
from qtorch.training.errors import UsageError
from qtorch.training.module import TableModule
from qtorch.training.tables import Rows
from qtorch.training.trained import TrainedModel, as_tensors

#: Makes the Trainer of the command line, with further callbacks and settings.
MakeTrainer = Callable[..., Trainer]


def evaluate(request: Request, make_trainer: MakeTrainer, command: str) -> None:
    """Score a checkpoint on its own held-out rows, or on every row of another table."""
    part = "validation" if command == "validate" else "test"
    model = open_model(request, command)
    backend = qtorch.set_backend(model.network, make_backend(request))
    rows, described = _rows(request, model, part)
    tensors = as_tensors(rows, model.codec, model.options.bare)
    for note in rows.notes:
        say(f"Note: {note}")
    if isinstance(backend, PlannedBackend):
        announce(request, qtorch.estimate_cost(model.network, tensors[0], backend), described)
    if request.estimate_only:
        return
    seed_everything(request.seed_everything or 0, verbose=False)
    trainer, module, data = _assemble(make_trainer, model, backend, {part: tensors})
    with billed(request, backend):
        getattr(trainer, command)(module, data, verbose=False)
        if not len(module.outputs):
            raise UsageError("The --trainer.limit_* option leaves no rows to score. Leave it out.")
        if trainer.is_global_zero:
            found = model_scores(model, module.outputs, module.targets)
            say(f"Scores on {described}, after {model.epochs:,} epochs:\n{score_table(found)}")


def outputs_by_trainer(
    make_trainer: MakeTrainer, model: TrainedModel, backend: Backend, x: Tensor
) -> Tensor | None:
    """The outputs for every row, in order, in the first process. The others get None."""
    if not len(x):
        return model.outputs(x)
    trainer, module, data = _assemble(make_trainer, model, backend, {"predict": (x,)})
    trainer.limit_predict_batches = 1.0  # Predictions must line up with the table's rows.
    trainer.predict(module, data, return_predictions=False)
    return module.outputs if trainer.is_global_zero else None


def _assemble(
    make_trainer: MakeTrainer,
    model: TrainedModel,
    backend: Backend,
    parts: dict[str, tuple[Tensor, ...]],
) -> tuple[Trainer, TableModule, TableData]:
    data = TableData(parts, whole_sets=isinstance(backend, PlannedBackend))
    callbacks: list[Callback] = []
    if isinstance(backend, PlannedBackend):
        callbacks.append(Budget(model.network, backend, data))
    return make_trainer(callbacks), TableModule(model.network, model.recipe), data


def _rows(request: Request, model: TrainedModel, part: str) -> tuple[Rows, str]:
    """The rows to score, and words for them. The training table gives only its held-out rows."""
    source, given = model.source, request.data
    main, own = given.get("path"), given.get(FILE_OPTIONS[part])
    option = source.file_option(part)
    if main is not None and not source.holds("path", main):
        path = main
    else:
        path = own or (main if option == "path" else None)
    if path is not None and not source.holds(option, path):
        options = table_options(request, model, path)
        rows = model.codec.encode(path, options, targets=True, dtype=model.dtype)
        return rows, f"all {len(rows):,} rows of {path}"
    if part not in source.split:
        raise UsageError(
            f"The run kept no {part} rows. Name a table of other rows with --data.path."
        )
    if path is not None:
        source = source.moved(**{option: path})
    rows = source.reread([part], model.codec, model.dtype)[part]
    file = getattr(source.options, option) or "the built-in top-hat"
    return rows, f"the {len(rows):,} {part} rows of {file}"
