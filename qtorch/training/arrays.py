"""Examples of any shape, from an `.npz` file with the arrays x and y."""

import math
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from torch import Tensor

from qtorch.training.errors import UsageError
from qtorch.training.tables import Feature, Rows, Splits, TableCodec, TableOptions, prepare
from qtorch.training.tables.options import DEFAULT_OPTIONS
from qtorch.training.tables.reading import TableLike

#: Where examples may come from: a file, a data frame, a dictionary of arrays, or x alone.
DataSource = TableLike | Mapping[str, ArrayLike] | np.ndarray | Tensor
MAX_BYTES = 8 * 2**30


def holds_arrays(source: object) -> bool:
    """Whether this is an `.npz` file, a dictionary of arrays, or one array."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() == ".npz"
    return isinstance(source, Mapping | np.ndarray | Tensor)


@dataclass(frozen=True)
class ArrayCodec(TableCodec):
    """Treats y as a table's targets, and gives x to the network as it is or as standardised rows.

    Attributes:
        shape: The shape of one example.
        integers: Whether x stays whole numbers, as an embedding needs.
        center: The mean of each flattened feature, or nothing if x is left as it is.
        scale: The standard deviation of each flattened feature, likewise.
    """

    shape: list[int] = field(default_factory=list)
    integers: bool = False
    center: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)

    @cached_property
    def features(self) -> list[Feature]:
        scales = zip(
            self.center or [0.0] * self.n_features,
            self.scale or [1.0] * self.n_features,
            strict=True,
        )
        return [Feature(f"x{k}", f"x{k}", "number", *pair) for k, pair in enumerate(scales)]

    @property
    def n_features(self) -> int:
        return math.prod(self.shape)

    def encode(
        self,
        source: DataSource,
        options: TableOptions = DEFAULT_OPTIONS,
        *,
        targets: bool = False,
        dtype: str = "float32",
    ) -> Rows:
        """Encode every example in order, or with `targets`, those that have them."""
        x, table = read_arrays(source, targets)
        if not targets:
            return self.with_inputs(Rows(x, None, np.arange(len(x))), x, dtype)
        rows = self.target_codec.encode(table.assign(x=np.nan), targets=True, dtype=dtype)
        return self.with_inputs(rows, x, dtype)

    @property
    def target_codec(self) -> TableCodec:
        """The codec of the placeholder table, which holds y and one hash for each example."""
        return TableCodec(self.encoders, self.targets, self.columns, True, None, None)

    def with_inputs(self, rows: Rows, x: np.ndarray, dtype: str) -> Rows:
        """The placeholder table's rows, with their inputs replaced by the examples of `x`."""
        if list(x.shape[1:]) != self.shape:
            raise UsageError(
                f"x has the shape {x.shape}, but the model was trained on examples of the shape "
                f"{tuple(self.shape)}, after a first dimension that counts them."
            )
        chosen = x[rows.positions]
        if self.center:
            chosen = (chosen.reshape(len(chosen), self.n_features) - self.center) / self.scale
        return replace(
            rows, x=chosen.astype("int64" if self.integers else dtype, copy=False), notes=[]
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> TableCodec:
        """Rebuild whichever codec `to_dict` described."""
        own = {k: v for k, v in data.items() if k in ("shape", "integers", "center", "scale")}
        codec = TableCodec.from_dict({k: v for k, v in data.items() if k not in own})
        return cls(**vars(codec), **own) if own else codec


def prepare_arrays(
    source: DataSource,
    target: object,
    options: TableOptions,
    *,
    flat: bool,
    val_source: DataSource | None,
    test_source: DataSource | None,
    val_fraction: float,
    test_fraction: float,
    dtype: str,
    codec: ArrayCodec | None,
    earlier_split_ids: Callable[[Rows], np.ndarray],
    **splitting: Any,
) -> Splits:
    """`prepare` for arrays. With `flat`, each example becomes one row of standardised features."""
    if target not in (None, "y") or splitting["group"] is not None:
        raise UsageError(
            "Arrays have no columns, and y is their target. Leave out `target` and `group`."
        )
    x, table = read_arrays(source, targets=True)
    names = list(table.columns)
    # Each example is represented by its hash, so that duplicates fall in the same split.
    table["x"] = [zlib.crc32(example.tobytes()) for example in x]
    splits = prepare(
        table,
        names,
        TableOptions(task=options.task, numeric="x", missing=[]),
        val_fraction=val_fraction if val_source is None else 0.0,
        test_fraction=test_fraction if test_source is None else 0.0,
        dtype=dtype,
        codec=codec and codec.target_codec,
        earlier_split_ids=lambda rows: earlier_split_ids(
            cast(ArrayCodec, codec).with_inputs(rows, x, dtype)
        ),
        **splitting,
    )
    if codec is None:
        plain = {f.name: getattr(splits.codec, f.name) for f in fields(TableCodec)}
        codec = ArrayCodec(**plain, shape=list(x.shape[1:]))
        if flat:
            train = x[splits.train.positions].reshape(len(splits.train), -1)
            center, scale = train.mean(0, np.float64), train.std(0, np.float64)
            scale = np.where(scale == 0, 1.0, scale)
            codec = replace(codec, center=center.tolist(), scale=scale.tolist())
    train, val, test = (
        codec.with_inputs(rows, x, dtype)
        if own is None
        else codec.encode(own, targets=True, dtype=dtype)
        for rows, own in [
            (splits.train, None),
            (splits.val, val_source),
            (splits.test, test_source),
        ]
    )
    return Splits(codec, train, val, test, splits.notes)


def read_arrays(source: DataSource, targets: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """x, and a table with a column for each target."""
    if not holds_arrays(source):
        raise UsageError("This model was trained on arrays. Give an .npz file with the array x.")
    if isinstance(source, str | os.PathLike):
        arrays: Mapping[str, object] = _load(Path(source).expanduser())
    else:
        arrays = dict(source) if isinstance(source, Mapping) else {"x": source}
    arrays = {name.lower(): values for name, values in arrays.items()}
    wanted = ["x", "y"] if targets else ["x"]
    if not set(wanted) <= set(arrays):
        raise UsageError(
            f"The arrays are named {list(arrays)}, but {' and '.join(wanted)} are needed. "
            "Save them with numpy.savez(path, x=..., y=...)."
        )
    x, y = np.asarray(arrays["x"]), np.asarray(arrays[wanted[-1]])
    if not (x.ndim and y.ndim and x.size and len(x) == len(y)):
        raise UsageError(
            f"x has the shape {x.shape} and y {y.shape}. "
            "Both must begin with the number of examples."
        )
    if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise UsageError(
            f"x, of type {x.dtype}, must hold finite real numbers only. Fill in or drop the rest."
        )
    y = y.reshape(len(y), -1)
    if not targets:
        y = y[:, :0]
    y = y.astype(y.dtype.newbyteorder("="))  # pandas needs the native byte order.
    names = ["y"] if y.shape[1] == 1 else [f"y{k}" for k in range(y.shape[1])]
    return x.reshape(len(x), *x.shape[1:] or [1]), pd.DataFrame(y, columns=names)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_BYTES:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} cannot be read as NumPy arrays: {error}") from None
    raise UsageError(
        f"{path} holds {size / 2**30:,.1f} GiB; the limit is {MAX_BYTES >> 30} GiB. "
        "Use fewer examples."
    )
