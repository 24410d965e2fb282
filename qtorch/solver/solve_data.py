"""The rows that `solve` is given: checked, split, and put into the solver's units."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from qtorch.backends.simulator import Simulator
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.maths.factorisation import Array
from qtorch.solver.coordinates import input_box
from qtorch.solver.model_conversion import to_numpy
from qtorch.solver.series_network import centre_and_radius

Data = Tensor | ArrayLike

#: The search sees at most this many training rows, and a quarter as many validation rows.
_MOST_ROWS = 32768
_VALIDATION_SHARE = 0.1


class SolveData:
    """Raw inputs and targets in random order, and the part of them that the search sees.

    Attributes:
        train: The `(rows, columns)` inputs and targets to fit.
        held_out: The same to validate on.
        train_sample: The leading rows of `train`, which the search sees.
        validation_sample: The same for `held_out`.
        x: The `(inputs, rows)` values of `train_sample` and then `validation_sample`, in [-1, 1].
        y: Their targets, of unit variance.
        x_units: The centre and the scale that turn `x` into raw values.
        y_units: The same for `y`.
        rounding: The rounding error of the dtypes that were given.
    """

    def __init__(
        self,
        model: QSPKAN,
        x: Data,
        y: Data,
        validation: tuple[Data, Data] | None,
        degree: int,
        random: np.random.Generator,
    ) -> None:
        inputs, targets, self.rounding = _read(model, x, y, "")
        order = random.permutation(len(inputs))
        if validation is not None:
            held_x, held_y, _ = _read(model, *validation, "validation ")
        elif len(order) > 1:
            held_out, order = np.split(order, [max(1, int(_VALIDATION_SHARE * len(order)))])
            held_x, held_y = inputs[held_out], targets[held_out]
        else:
            raise ValueError(
                "solve needs a row to fit and one to validate on, but was given one row."
            )
        held_out = random.permutation(len(held_x))
        self.train, self.held_out = (
            (inputs[order], targets[order]),
            (held_x[held_out], held_y[held_out]),
        )
        self.train_sample = tuple(part[:_MOST_ROWS] for part in self.train)
        self.validation_sample = tuple(part[: _MOST_ROWS // 4] for part in self.held_out)
        self.x_units, self.y_units = input_box(inputs, degree), _standard_units(targets)
        self.x = in_units(np.r_[self.train_sample[0], self.validation_sample[0]], self.x_units)
        self.y = in_units(np.r_[self.train_sample[1], self.validation_sample[1]], self.y_units)

    def mean_squares(self, model: QSPKAN, x: Array, y: Array) -> Array:
        """The mean square of the model's own errors in each output, over its variance."""
        return (((predict(model, x) - y) / self.y_units[1]) ** 2).mean(0)

    def outputs(self, model: QSPKAN, x: Array) -> Array:
        """The model's outputs at `x`, both in the solver's units."""
        return in_units(predict(model, self.x_units[0] + self.x_units[1] * x.T), self.y_units)


def _read(model: QSPKAN, x: Data, y: Data, role: str) -> tuple[Array, Array, float]:
    """Checked `(rows, columns)` inputs and targets, and the rounding error of their dtypes."""
    arrays, rounding = [], 0.0
    for name, given in ((f"{role}x", x), (f"{role}y", y)):
        if isinstance(given, Tensor) and given.is_floating_point():
            rounding = max(rounding, torch.finfo(given.dtype).eps)
            given = to_numpy(given)
        array = np.asarray(given.cpu() if isinstance(given, Tensor) else given)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, but holds {array.dtype}. Encode it.")
        if array.dtype.kind == "f":
            rounding = max(rounding, float(np.finfo(array.dtype).eps))
        if not np.isfinite(array).all():
            place = np.argwhere(~np.isfinite(array))[0]
            raise ValueError(
                f"{name}{place.tolist()} is {array[tuple(place)]}, but every value must be finite. "
                "Drop or fill such rows."
            )
        arrays.append(array.astype(np.float64, copy=False))
    inputs, targets = arrays
    if inputs.ndim == 1 and model.in_features == 1:
        inputs = inputs[:, None]
    if targets.ndim < inputs.ndim:
        targets = targets[..., None]
    rows = inputs.shape[:-1]
    expected = (*rows, model.in_features), (*rows, model.out_features)
    if (inputs.shape, targets.shape) != expected or not inputs.size:
        raise ValueError(
            f"Widths {model.widths} need {role}x of shape (rows, {model.in_features}) and {role}y "
            f"of shape (rows, {model.out_features}), with the same rows and at least one, but "
            f"they have shapes {arrays[0].shape} and {arrays[1].shape}."
        )
    return inputs.reshape(-1, model.in_features), targets.reshape(-1, model.out_features), rounding


def _standard_units(targets: Array) -> tuple[Array, Array]:
    """Each column's mean and standard deviation, without squaring anything huge or tiny."""
    centre, radius = centre_and_radius(targets.T)
    unit = in_units(targets, (centre, radius))
    constant = np.where(centre == 0, 1, np.abs(centre))
    return centre + radius * unit.mean(1), np.where(radius > 0, radius * unit.std(1), constant)


def in_units(rows: Array, units: tuple[Array, Array]) -> Array:
    """`(columns, rows)` from `(rows, columns)`, given each column's centre and scale."""
    return np.ascontiguousarray(((rows - units[0]) / np.where(units[1] > 0, units[1], np.inf)).T)


@torch.no_grad()
def predict(model: QSPKAN, x: Array) -> Array:
    """The model's outputs for `(rows, inputs)`, on the simulator and in bounded memory."""
    step = max(1, (1 << 20) // (max(model.widths) * model.degree))
    pieces = torch.tensor(x).to(model.layers[0].angles).split(step)
    return np.concatenate([to_numpy(model.run_on(Simulator(), piece)) for piece in pieces])
