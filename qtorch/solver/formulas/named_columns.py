"""Named columns of numbers, from data frames, series, dictionaries, arrays and tensors."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from qtorch.maths.factorisation import Array

#: A data frame, a series and a tensor each count as an `ArrayLike`.
Columns = Mapping[str, ArrayLike] | ArrayLike


def has_names(given: object) -> TypeGuard[Mapping[str, ArrayLike]]:
    """Whether `given` is a data frame or a dictionary."""
    return isinstance(given, Mapping) or hasattr(given, "columns")


def named_columns(given: Columns, role: str) -> dict[str, ArrayLike]:
    """Each column as it was given. `role` is x or y, and names those that have no name."""
    if has_names(given):
        labels = list(getattr(given, "columns", given))
        names = [_name(label, role) for label in labels]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{role} has several columns named {repeated[0]!r}. Rename them.")
        return {name: given[label] for name, label in zip(names, labels, strict=True)}
    array = _array(given)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{role} must hold the values themselves, as (rows,) or (rows, columns), but is a "
            f"{type(given).__name__} of shape {array.shape}."
        )
    label = getattr(given, "name", None)
    if label is not None and array.ndim == 1:
        return {_name(label, role): array}
    columns = np.atleast_2d(array.T)
    if role == "y" and len(columns) == 1:
        return {role: columns[0]}
    return {f"{role}{index}": column for index, column in enumerate(columns)}


def as_numbers(columns: Mapping[str, ArrayLike], role: str) -> Array:
    """The finite `(columns, rows)` values. A single number stands for a whole column."""
    if not columns:
        raise ValueError(f"{role} has no columns.")
    arrays = [_numbers(values, f"Column {name!r} of {role}") for name, values in columns.items()]
    if len(lengths := {len(array) for array in arrays if array.ndim}) > 1:
        raise ValueError(f"The columns of {role} need equal lengths, but have {sorted(lengths)}.")
    return np.stack([np.broadcast_to(array, max(lengths, default=1)) for array in arrays])


def _name(label: object, role: str) -> str:
    """A label as a name. pandas' default labels get a prefix, or they would read as numbers."""
    return label if isinstance(label, str) else f"{role}{label}"


def _array(values: Columns) -> np.ndarray:
    if isinstance(values, Tensor):
        return (values if values.is_complex() else values.double()).numpy(force=True)
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    return np.asarray(values)


def _numbers(values: ArrayLike, described: str) -> Array:
    array = _array(values)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.dtype.kind not in "biuf" or array.ndim > 1:
        raise TypeError(
            f"{described} must hold real numbers, one a row, but holds {array.dtype} in shape "
            f"{array.shape}. Leave it out, or encode it."
        )
    if not np.isfinite(array).all():
        row = np.isfinite(array).argmin()
        raise ValueError(
            f"{described} is {array.flat[row]} in row {row}, but every value must be finite. "
            "Drop or fill such rows."
        )
    return array.astype(np.float64)
