"""A network together with everything that it needs to read a table and answer in its units."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from qtorch.backends.simulator import Simulator
from qtorch.checks import check_choice
from qtorch.layers.switching import is_billed, set_backend
from qtorch.training.arrays import ArrayCodec
from qtorch.training.checkpoint import FORMAT_VERSION, read_checkpoint, write_checkpoint
from qtorch.training.defaults import Recipe, build_network
from qtorch.training.defaults.wide import WideNetwork
from qtorch.training.errors import UsageError
from qtorch.training.model_options import ModelOptions
from qtorch.training.own_network import OWN, NetworkLike, as_rows, build_own
from qtorch.training.provenance import Provenance
from qtorch.training.tables import Rows, TableCodec
from qtorch.training.tables.reading import TableLike
from qtorch.training.tables.targets import Label

#: The rows in a call without gradients, unless the network needs fewer.
EVALUATION_ROWS = 4096
#: Tensors with more elements overflow the CPU's cache, and cause page faults at every call.
_CACHED_VALUES = 2**18
_PREFIX = "network."


@dataclass(repr=False)
class TrainedModel:
    """A network with the encoding of its table: what `fit` and `load` return.

    Attributes:
        network: The module, from encoded rows to standardised targets or logits.
        codec: Turns tables into the network's inputs, and its outputs into predictions.
        options: The model options that were given.
        recipe: What was chosen from them and the data.
        source: The files of the run and their split.
        epochs: How many epochs of training the weights have had.
        scores: For "validation" and "test", the scores of these weights on the exact simulator.
            Empty unless the run reached its end.
        notes: How the table was read and split, if this model was trained here and not loaded.

    Examples:
        >>> import qtorch
        >>> table = pd.DataFrame({"x": range(40), "side": ["left"] * 20 + ["right"] * 20})
        >>> model = qtorch.training.fit(table, "side", max_epochs=2)
        >>> model.features, model.classes
        (['x'], ['left', 'right'])
        >>> list(model.predict(pd.DataFrame({"x": [20]})))
        ['prediction', 'probability_left', 'probability_right']
    """

    network: nn.Module
    codec: TableCodec
    options: ModelOptions
    recipe: Recipe
    source: Provenance
    epochs: int = 0
    figures: dict[str, list[float]] = field(default_factory=dict)
    scores: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def features(self) -> list[str]:
        """The name of each of the network's inputs. A text column has one for each category."""
        return [feature.name for feature in self.codec.features]

    @property
    def targets(self) -> list[str]:
        """The columns that the model predicts."""
        return list(self.codec.target_names)

    @property
    def classes(self) -> list[Label] | None:
        """The labels of a classifier, in the order of its outputs."""
        return list(self.codec.classes) or None

    @property
    def history(self) -> pd.DataFrame:
        """The run's losses and scores, one row an epoch, as in its metrics.csv."""
        table = pd.DataFrame(self.figures)
        return table.astype({name: int for name in ("epoch", "step") if name in table})

    @property
    def split(self) -> dict[str, np.ndarray]:
        """For "train", "validation" and "test", the numbers from 0 of its rows in its file."""
        return {part: rows.long().numpy() for part, rows in self.source.split.items()}

    @property
    def is_own(self) -> bool:
        """Whether the network is the user's own."""
        return self.recipe.network["form"] == OWN

    @property
    def evaluation_rows(self) -> int:
        """The rows in a call without gradients. A user's network may need much memory."""
        return 4 * self.recipe.batch_size if self.is_own else EVALUATION_ROWS

    @property
    def rows_on_cpu(self) -> int:
        """The rows that a CPU predicts at a time. The default networks widen each row greatly."""
        if not isinstance(self.network, WideNetwork):
            return self.evaluation_rows
        return min(1 + _CACHED_VALUES // self.network.readout.in_features, EVALUATION_ROWS)

    @property
    def dtype(self) -> str:
        """The precision of the network's inputs: "float32" or "float64"."""
        return "float64" if next(self.network.parameters()).dtype == torch.float64 else "float32"

    def encode(self, table: TableLike) -> Tensor:
        """The network's inputs for a table or a file, whose columns are matched by name."""
        rows = self.codec.encode(table, dtype=self.dtype)
        for note in rows.notes:
            warnings.warn(note, stacklevel=2)
        return self.tensors(rows)[0]

    def predict(self, table: TableLike) -> pd.DataFrame:
        """One row for each row of `table`, in the units or labels of the training table.

        The column is `prediction`, with `probability_<label>` beside it for a classifier, or
        `prediction_<target>` for each of several targets. Unseen categories and values outside
        the training range are reported as warnings.
        """
        predictions = self.codec.decode(self.outputs(self.encode(table)).double().numpy())
        if isinstance(table, pd.DataFrame):
            predictions.index = table.index
        return predictions

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX file from the raw columns to what `predict` gives, as `qtorch export` does.

        It needs `qtorch-layers[export]`. The file is checked under onnxruntime first.
        """
        from qtorch.training.exporting import export

        export(self, path)

    def inputs(self, part: str = "train") -> Tensor:
        """The network's inputs for the run's "train", "validation" or "test" rows."""
        return self.own_rows(part)[part][0]

    def compare(self, table: TableLike | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The true and the predicted values: labels `(rows,)`, or numbers `(rows, targets)`.

        Args:
            table: Rows with their targets. By default, the run's test rows.
        """
        if table is None:
            x, y = self.own_rows("test")["test"]
        else:
            x, y = self.tensors(self.codec.encode(table, targets=True, dtype=self.dtype))
        return self.in_units(y), self.in_units(self.outputs(x))

    def own_rows(self, *parts: str) -> dict[str, tuple[Tensor, ...]]:
        """`(x, y)` of these parts of the run, read again from its files."""
        for part in parts:
            check_choice("part", part, self.source.split)
        found = self.source.reread(parts, self.codec, self.dtype)
        return {part: self.tensors(rows) for part, rows in found.items()}

    def tensors(self, rows: Rows) -> tuple[Tensor, ...]:
        """Encoded rows as the network takes them: `(x, y)`, or `(x,)` without targets."""
        return as_tensors(rows, self.codec, self.options.bare)

    def in_units(self, values: Tensor) -> np.ndarray:
        """The network's outputs, or encoded targets, in the table's own units or labels."""
        if self.classes is None:
            return values.double().numpy() * self.codec.target_scale + self.codec.target_center
        indices = values.argmax(-1) if values.is_floating_point() else values
        return np.asarray(self.classes)[indices.numpy()]

    @torch.no_grad()
    def outputs(self, x: Tensor) -> Tensor:
        """The network's outputs for encoded rows, without gradients or dropout, on the CPU."""
        if not len(x):
            return x.new_empty(0, self.codec.n_outputs)
        # A billed backend charges by the call, so it gets all rows at once.
        whole = is_billed(self.network)
        weight, training = next(self.network.parameters()), self.network.training
        x, found = x.to(weight.dtype.to_real()) if x.is_floating_point() else x, []
        rows = self.rows_on_cpu if weight.is_cpu else self.evaluation_rows
        if training:
            self.network.eval()
        try:
            for chunk in [x] if whole else x.split(rows):
                outputs = self.network(chunk.to(weight.device))
                found.append(self.as_rows(outputs, len(chunk)))
            return self.checked(torch.cat(found).cpu())
        finally:
            if training:
                self.network.train()

    def checked(self, outputs: Tensor) -> Tensor:
        """Refuse outputs that are NaN because of the weights, or that would pass for a class."""
        if not outputs.isnan().any():
            return outputs
        for name, weight in self.network.state_dict().items():
            if isinstance(weight, Tensor) and weight.isnan().any():
                raise UsageError(
                    f"The model cannot predict, because its weights {name!r} hold NaN. Load an "
                    "earlier checkpoint, or train it again with a lower learning rate."
                )
        if self.classes:
            row = int(outputs.isnan().any(1).nonzero()[0])
            raise UsageError(
                f"The network gives NaN for row {row + 1}, so that row has no class. Check that "
                "the network can take its values."
            )
        return outputs

    def as_rows(self, outputs: object, rows: int) -> Tensor:
        """What the network returned, as standardised targets or logits `(rows, outputs)`."""
        probabilities = self.recipe.network.get("probabilities", False)
        return as_rows(outputs, rows, self.codec.n_outputs, bool(self.classes), probabilities)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint for `load` and the command's `--ckpt_path`."""
        contents = self.to_checkpoint(self.network.state_dict(), self.epochs)
        write_checkpoint(contents | {"scores": self.scores}, Path(path).expanduser())

    def to_checkpoint(self, weights: Mapping[str, Tensor], epochs: int) -> dict[str, object]:
        """The model as plain data, with these weights from after so many epochs."""
        return {
            "format_version": FORMAT_VERSION,
            "state_dict": {_PREFIX + name: value for name, value in weights.items()},
            "epoch": epochs,
            "options": asdict(self.options),
            "recipe": asdict(self.recipe),
            "codec": self.codec.to_dict(),
            "source": self.source.to_dict(),
            "history": self.figures,
        }

    @classmethod
    def from_checkpoint(
        cls, stored: dict[str, Any], own: NetworkLike | None = None
    ) -> TrainedModel:
        """The inverse of `to_checkpoint`. The network is on the simulator, in evaluation mode."""
        try:
            recipe = Recipe(**stored["recipe"])
            weights = {k.removeprefix(_PREFIX): v for k, v in stored["state_dict"].items()}
            # Building a network draws random numbers, which must not be the caller's.
            with torch.random.fork_rng(devices=[]):
                spec = recipe.network
                if own is not None and spec["form"] != OWN:
                    raise UsageError(
                        "This checkpoint holds a built-in network. Leave out `network`."
                    )
                network = build_own(own, spec) if spec["form"] == OWN else build_network(spec)
                if all(weights[k].dtype == torch.float64 for k, _ in network.named_parameters()):
                    network.double()
                elif own is not None:
                    network.float()  # As in training, whatever its constructor made.
                network.load_state_dict(weights)
            if own is not None:
                set_backend(network, Simulator())  # The constructor may have set a paid backend.
            codec = ArrayCodec.from_dict(stored["codec"])
            options = ModelOptions(**stored["options"])
            source = Provenance.from_dict(stored["source"])
            return cls(
                network.eval(),
                codec,
                options,
                recipe,
                source,
                epochs=stored["epoch"],
                figures=dict(stored["history"]),
                scores=dict(stored.get("scores", {})),
            )
        except UsageError:
            raise
        except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
            if own is not None:
                raise UsageError(
                    f"The checkpoint's weights do not fit this `network` ({type(error).__name__}: "
                    f"{error}). Name the class that was trained, as it was then."
                ) from error
            raise UsageError(
                f"The checkpoint does not describe a model that this release can build "
                f"({type(error).__name__}: {error}). Use an unchanged file from qtorch fit."
            ) from error

    def __repr__(self) -> str:
        name = self.recipe.network["architecture"]
        return (
            f"TrainedModel({name}, {self.codec.n_features} features, "
            f"targets={self.targets}, epochs={self.epochs})"
        )


def as_tensors(rows: Rows, codec: TableCodec, bare: bool) -> tuple[Tensor, ...]:
    """`(x, y)`, or `(x,)` without targets. A bare circuit reads its columns unscaled, as angles."""
    x = torch.as_tensor(rows.x)
    if bare:
        scale = x.new_tensor([feature.scale for feature in codec.features])
        x = x * scale + x.new_tensor([feature.center for feature in codec.features])
    return (x,) if rows.y is None else (x, torch.as_tensor(rows.y))


def load(path: str | os.PathLike[str], network: NetworkLike | None = None) -> TrainedModel:
    """Open a checkpoint that `qtorch fit` wrote, or the best one in a run's folder.

    The file is read with `weights_only=True` and imports no class and names no backend, so opening
    it runs no code of its own and spends nothing. The network starts on the exact simulator;
    `qtorch.set_backend(model.network, ...)` moves it.

    Args:
        path: A best.ckpt or last.ckpt, or the folder of a run.
        network: For a network of your own: its class, which gets the stored arguments, or a
            module, whose copy gets the weights.

    Raises:
        UsageError: The file is missing, damaged, or from a later release.

    Examples:
        >>> import tempfile
        >>> from qtorch.training.command import main
        >>> with tempfile.TemporaryDirectory() as root:
        ...     _ = main(["fit", "--trainer.max_epochs=2", f"--trainer.default_root_dir={root}"])
        ...     load(f"{root}/run_1")  # doctest: +ELLIPSIS
        Data: ...
        TrainedModel(fourier-qnn, 1 features, targets=['y'], epochs=2)
    """
    return TrainedModel.from_checkpoint(read_checkpoint(path), network)
