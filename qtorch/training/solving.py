"""Training by the solver: a run's whole fit in one call of `solve`."""

import time
from typing import TYPE_CHECKING, cast

from qtorch.solver.degrees import raise_degree
from qtorch.solver.fit import SECONDS_BETWEEN_DRAFTS, SolveReport, solve
from qtorch.solver.pruning import prune

if TYPE_CHECKING:
    from torch import Tensor
    from tqdm import tqdm

    from qtorch.layers.qsp_kan import QSPKAN
    from qtorch.training.run import TrainingRun

# A lazy stub can only name its own package's modules, so `qtorch.training` takes these from here.
__all__ = ["SolveReport", "prune", "raise_degree", "solve", "solve_run"]

_NEGLIGIBLE = 1e-8


def solve_run(run: "TrainingRun", bar: "tqdm", seconds: float | None) -> None:
    """Solve in place. Each of the solver's stages counts as an epoch of the history.

    `solve` keeps its best fit in the network, which is saved every few seconds and on any exit.
    """
    saved = time.monotonic()

    def save() -> None:
        nonlocal saved
        run.keep_as_best(run.state.epoch)
        run.save()
        saved = time.monotonic()

    def record(report: SolveReport) -> None:
        run.state.epoch, run.state.step = run.state.epoch + 1, report.steps
        run.record({"train_loss": report.train_rmse**2, "val_loss": report.validation_rmse**2})
        bar.set_postfix_str(f"relative_error={report.relative_error:.2g}", refresh=False)
        bar.update()
        if time.monotonic() > saved + SECONDS_BETWEEN_DRAFTS:
            save()

    # The recipe of `solver=lm` is always a bare QSPKAN, and its rows have no weights.
    network = cast("QSPKAN", run.model.network)
    validation = cast("tuple[Tensor, Tensor] | None", run.parts.get("validation"))
    x, y = run.parts["train"]
    try:
        report = solve(network, x, y, validation=validation, seconds=seconds, callback=record)
    finally:
        save()
    bar.set_postfix_str(f"relative_error={report.relative_error:.2g}", refresh=False)
    # The targets are standardised, so the two errors have the same units.
    if report.relative_error > max(10 * report.validation_rmse, _NEGLIGIBLE):
        run.model.notes.append(
            "The rows do not settle the fit between a grid's levels or at their edges. On new "
            f"rows, expect errors of about {report.relative_error:.0e} standard deviations. "
            "More levels, or more rows near the ends of the ranges, would help."
        )
