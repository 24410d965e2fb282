"""`--model.solver lm`: the whole fit in one call of `qtorch.training.solve`."""

from typing import TYPE_CHECKING, cast

from lightning.pytorch import Trainer
from torch import Tensor

import qtorch
from qtorch.training.command.options import Request
from qtorch.training.command.stored import TUNING
from qtorch.training.errors import UsageError
from qtorch.training.keeper import RunKeeper
from qtorch.training.progress import progress_bar

if TYPE_CHECKING:
    from qtorch import QSPKAN
    from qtorch.training import SolveReport


def check_solvable(request: Request, trainer: Trainer) -> None:
    """Refuse what the solver cannot do."""
    if request.backend.get("name", "simulator") != "simulator" or "shots" in request.backend:
        raise UsageError(
            "--model.solver lm needs exact gradients, so it runs on the simulator alone. Fit "
            "without --backend options, then give them to qtorch test or qtorch predict."
        )
    if unused := [name for name in (*TUNING, "dropout") if name in request.model]:
        raise UsageError(f"--model.solver lm has no use for --model.{unused[0]}. Leave it out.")
    if trainer.world_size > 1:
        raise UsageError("--model.solver lm runs in one process. Leave out --trainer.devices.")


def run_solver(keeper: RunKeeper, parts: dict[str, tuple[Tensor, ...]], show_bar: bool) -> None:
    """Solve in place. Each of the solver's stages counts as an epoch of the history."""
    state = keeper.state
    bar = progress_bar("Solving", "stage") if show_bar else None

    def record(report: "SolveReport") -> None:
        state.epoch, state.step = state.epoch + 1, report.steps
        row = {"epoch": state.epoch, "step": state.step, "train_loss": report.train_rmse**2}
        if report.validation_rmse is not None:
            row["val_loss"] = report.validation_rmse**2
        keeper.record(row)
        if bar is not None:
            bar.set_postfix_str(f"relative_error={report.relative_error:.2g}", refresh=False)
            bar.update()

    x, y = parts["train"]
    held_out = parts.get("validation")
    validation = (held_out[0], held_out[1]) if held_out else None
    network = cast("QSPKAN", keeper.model.network)
    try:
        qtorch.training.solve(network, x, y, validation=validation, callback=record)
    finally:
        if bar is not None:
            bar.close()
    keeper.keep_as_best(state.epoch)
