"""`solve`: from raw data to a fitted QSPKAN."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from qtorch.checks import check_count
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.layers.signal_layer import check_degree
from qtorch.layers.switching import warn_of_unused_noise
from qtorch.maths.factorisation import Array
from qtorch.solver.coordinates import coordinate_systems
from qtorch.solver.model_conversion import read_layers, read_network
from qtorch.solver.model_writer import ModelWriter
from qtorch.solver.roots import SquareRoot
from qtorch.solver.search import MOST_COEFFICIENTS, NetworkSearch
from qtorch.solver.series_network import Network
from qtorch.solver.solve_data import Data, SolveData

#: For a callback's sake, the best fit is written into the model at most this often, in at most
#: this share of the time.
SECONDS_BETWEEN_DRAFTS, _SHARE_OF_TIME = 2.0, 0.05


@dataclass(frozen=True)
class SolveReport:
    """How a fit went.

    Attributes:
        train_rmse: The RMSE on the training rows, in the targets' units.
        validation_rmse: The same on the validation rows, which are never fitted.
        relative_error: The RMSE to expect on new rows, with each target divided by its standard
            deviation. It is that of the validation rows, unless an estimate is larger: of the error
            between the levels of a grid, or at the edges where rows are scarce.
        degree: The highest degree in the model.
        steps: The number of Levenberg-Marquardt steps, over all starts.
        restarts: The number of starts after the first.
        converged: Whether `relative_error` is within the tolerance.

    Examples:
        >>> x = torch.linspace(-1, 1, 100, dtype=torch.float64)
        >>> report = solve(QSPKAN([1, 1]), x, x**3)
        >>> report.converged, report.validation_rmse < 1e-10
        (True, True)
    """

    train_rmse: float
    validation_rmse: float
    relative_error: float
    degree: int
    steps: int
    restarts: int
    converged: bool


def solve(
    model: QSPKAN,
    x: Data,
    y: Data,
    *,
    validation: tuple[Data, Data] | None = None,
    max_degree: int = 512,
    tolerance: float | None = None,
    restarts: int = 48,
    seconds: float | None = None,
    seed: int = 0,
    callback: Callable[[SolveReport], None] | None = None,
) -> SolveReport:
    """Fit a QSPKAN to raw data by least squares, in place, to near machine precision if it can be.

    Levenberg-Marquardt runs at rising degrees, with every node's range refitted as it goes, and
    starts again when it is stuck. Rows that are not fitted choose among the results, and an exact
    fit is continued to the corners of the inputs' box, where rows are scarce. The search ends at
    the tolerance, at the data's noise or at a limit. However it ends, by Ctrl-C or an exception
    too, the model holds the best fit so far.

    The model's angles, maps and degrees change and its squash becomes `"clamp"`, so make any
    optimiser anew.
    The work is done in float64 on the CPU, and never on the model's backend.

    Args:
        model: The network. Data in float64 make it float64 too, as errors below 1e-6 need that.
        x: Inputs of any range, `(*, in_features)`.
        y: Targets of any range, `(*, out_features)`, or `(*)` for one output.
        validation: Inputs and targets to validate on. By default, a tenth of the rows.
        max_degree: The highest degree to which a layer may be raised.
        tolerance: The relative error that ends the search. By default 1e-11, or what the dtypes of
            the model and the data allow.
        restarts: How many more rounds of starts a stuck search may take. Large models take fewer.
        seconds: The time after which the search ends. Writing its result takes a moment more.
        seed: Chooses the starts and the validation rows. No global generator is used.
        callback: Called after every stage with the best fit so far. The model follows that fit
            every few seconds, so the callback can save it.

    Returns:
        The errors of the model as it is left, and the work done.

    Examples:
        >>> x = 1 + torch.rand(300, 2, dtype=torch.float64)
        >>> model = QSPKAN([2, 1, 1], mixing="edge", dtype=torch.float64)
        >>> solve(model, x, x[:, 0] / x[:, 1]).converged
        True
        >>> round(model(torch.tensor([1.5, 1.25])).item(), 9)
        1.2
    """
    started = time.monotonic()
    _check_model(model)
    warn_of_unused_noise(model, "solve fits")
    max_degree = check_degree(max_degree)
    restarts = check_count("restarts", restarts, 0)
    random = np.random.default_rng(check_count("seed", seed, 0))
    if seconds is not None and not seconds >= 0:
        raise ValueError(f"seconds={seconds!r} must be a time limit of 0 or more, or None.")
    data = SolveData(model, x, y, validation, max_degree, random)
    dtype = torch.float64 if data.rounding == torch.finfo(torch.float64).eps else model.dtype
    if tolerance is None:
        tolerance = max(1e-11, 8 * data.rounding, 8 * torch.finfo(dtype).eps)
    elif not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance={tolerance!r} must be a relative error, such as 1e-8.")
    model.to(dtype)
    centre, scale = data.y_units
    next_draft = started + SECONDS_BETWEEN_DRAFTS

    def raw_rmse(mean_squares: Array) -> float:
        return float(np.hypot.reduce(scale * (mean_squares / len(mean_squares)) ** 0.5))

    def report(train: Array, held_out: Array, expected: float, degree: int) -> SolveReport:
        error = max(float(held_out.mean() ** 0.5), expected)
        return SolveReport(
            train_rmse=raw_rmse(train),
            validation_rmse=raw_rmse(held_out),
            relative_error=error,
            degree=degree,
            steps=search.steps,
            restarts=search.starts - 1,
            converged=error <= tolerance,
        )

    def on_stage() -> None:
        nonlocal next_draft
        if callback is None:
            return
        if (now := time.monotonic()) > next_draft:
            writer.write_draft()
            next_draft = now + max(
                SECONDS_BETWEEN_DRAFTS, (time.monotonic() - now) / _SHARE_OF_TIME
            )
        best = search.best
        callback(report(best.train, best.validation, best.posterior_error, best.degree))

    # Matrices this small gain nothing from threads, whose number would also change the rounding.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        search = NetworkSearch(
            data.x,
            data.y,
            len(data.train_sample[0]),
            coordinate_systems(*data.x_units, max_degree),
            # A coherent network has no affine map to put the root's branch point at a range's end.
            None if model.coherent else SquareRoot.of(data.y, -centre / scale, max_degree),
            max_degree,
            tolerance,
            started + (math.inf if seconds is None else seconds),
            random,
        )
        writer = ModelWriter(model, data, search)
        try:
            search.run(read_layers(model), restarts, _trained(model, data, search), on_stage)
            expected = writer.write()
        except BaseException:
            writer.write_draft()
            raise
    train, held_out = (data.mean_squares(model, *part) for part in (data.train, data.held_out))
    return report(train, held_out, expected, model.degree)


def _trained(model: QSPKAN, data: SolveData, search: NetworkSearch) -> Network | None:
    """The model as the solver's first start, if it already fits the rows."""
    if not data.mean_squares(model, *data.train_sample).mean() < 0.25:
        return None
    degree = min(model.degree, search.top_degree, MOST_COEFFICIENTS // _slots(model) - 1)
    return read_network(model, degree, data.x, data.x_units, data.y_units)


def _slots(model: QSPKAN) -> int:
    return sum(layer.slots for layer in model.layers)


def _check_model(model: QSPKAN) -> None:
    if not isinstance(model, QSPKAN):
        raise TypeError(
            f"solve fits a qtorch.QSPKAN, but was given a {type(model).__name__}. "
            "Train other models with a torch optimiser."
        )
    slots = _slots(model)
    if 4 * slots > MOST_COEFFICIENTS:
        raise ValueError(
            f"Widths {model.widths} give {slots:,} activations, but a Levenberg-Marquardt step is "
            f"cubic in their number and solve takes at most {MOST_COEFFICIENTS // 4:,}. "
            "Use narrower layers, or train with Adam."
        )
