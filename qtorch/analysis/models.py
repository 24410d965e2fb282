"""Finding the network, its layers and example rows in a layer, a model or a checkpoint."""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.analysis.drawing import Numbers, as_array
from qtorch.backends.simulator import exact_simulator
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.model_backends import choose, chosen_backend
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.layers.signal_layer import QSPLayer
from qtorch.layers.switching import (
    backend_holders,
    noise_models,
    qnodes_with_backends,
    simulating,
    use_backend,
)

MAX_ROWS = 2048


class Checkpoint(Protocol):
    """A `qtorch.training.TrainedModel`, which this package lies below and so cannot import."""

    @property
    def network(self) -> nn.Module: ...


#: A layer, any torch model, a loaded checkpoint, or a QNode with at most its input left open.
ModelLike: TypeAlias = nn.Module | Checkpoint | Callable[..., Any]
#: Example inputs. A checkpoint also takes the path of a table.
RowsLike: TypeAlias = Numbers | os.PathLike[str]


def network_of(model: ModelLike) -> nn.Module:
    """The module itself, a loaded checkpoint's, or a layer with a QNode's circuit."""
    if not isinstance(model, nn.Module) and "pennylane" in sys.modules:
        from qtorch.layers.qnode_modules import as_layer, is_qnode

        if is_qnode(model):
            return as_layer(model)
    network = model if isinstance(model, nn.Module) else getattr(model, "network", None)
    if not isinstance(network, nn.Module):
        raise TypeError(
            f"Expected a layer, a QNode, a torch model or a loaded checkpoint, but was given "
            f"{type(model).__name__}. Open a checkpoint's file with qtorch.training.load."
        )
    return network


def is_checkpoint(model: ModelLike) -> bool:
    """Whether it is a loaded checkpoint, which knows its table."""
    return not isinstance(model, nn.Module) and hasattr(model, "network")


def fourier_layer(model: ModelLike) -> FourierQNN:
    """The one `FourierQNN` in `model`."""
    network = network_of(model)
    found = {name: part for name, part in network.named_modules() if isinstance(part, FourierQNN)}
    if not found:
        raise TypeError(
            f"This needs a FourierQNN, and {type(network).__name__} holds none. "
            "For QSP layers use activations."
        )
    if len(found) > 1:
        raise ValueError(
            f"The model holds {len(found)} FourierQNN layers ({', '.join(found)}). "
            f"Pass one, such as get_submodule({next(iter(found))!r}) of the network."
        )
    return next(iter(found.values()))


@contextmanager
def exact_evaluation(network: nn.Module) -> Iterator[None]:
    """Simulate in evaluation mode without shots, then put modes and random numbers back."""
    noisy, for_callers = noise_models(network), exact_simulator(chosen_backend(network))
    modes = [(module, module.training) for module in network.modules()]
    with simulating(network), torch.random.fork_rng(devices=[]), ExitStack() as blocks:
        blocks.callback(choose(network, for_callers, qnodes_with_backends))
        for holder in backend_holders(network):  # A QNode's own device may have shots.
            blocks.enter_context(use_backend(holder, noisy.get(holder, "simulator")))
        try:
            network.eval()
            yield
        finally:
            for module, training in modes:
                module.training = training


def check_index(name: str, given: int, count: int) -> int:
    """Refuse what is not one of 0 to `count - 1`."""
    if not isinstance(given, int | np.integer) or not 0 <= given < count:
        raise ValueError(f"{name}={given!r} must be a whole number from 0 to {count - 1}.")
    return int(given)


def checked_names(option: str, given: Sequence[object] | None, count: int, stem: str) -> list[str]:
    """The user's names, or x0, x1, ... for the stem "x"."""
    if given is None:
        return [stem] if count == 1 else [f"{stem}{index}" for index in range(count)]
    listed = [given] if isinstance(given, str) else [str(name) for name in given]
    if len(listed) != count:
        raise ValueError(f"{option} has {len(listed)} names, but {count} are needed, one for each.")
    return listed


def circuit_input_names(model: Any, given: Sequence[str] | None) -> Sequence[str] | None:
    """The given names, or a checkpoint's columns if its circuit reads them as they are."""
    is_bare_checkpoint = hasattr(model, "codec") and model.options.bare
    return model.features if given is None and is_bare_checkpoint else given


@dataclass(frozen=True)
class ModelAndRows:
    """A network with rows to run it on.

    Attributes:
        x: At most `MAX_ROWS` rows as the network takes them, or None where there are none.
        unscaled: `x` in the user's units, if it has the shape `(rows, features)`.
        features: The name of each of the network's inputs.
        columns: For each input, the user's column that it comes from.
        outputs: The name of each output, where known.
    """

    network: nn.Module
    x: Tensor | None
    unscaled: np.ndarray | None = None
    features: Sequence[str] = ()
    columns: Sequence[str] = ()
    outputs: Sequence[str] | None = None

    @classmethod
    def of(cls, model: Any, x: Any, feature_names: Sequence[object] | None) -> Self:
        """Without `x`, take a checkpoint's training rows, or uniform ones for a bare layer."""
        network = network_of(model)
        if is_checkpoint(model):
            x = _checkpoint_rows(model, x)
            feature_names = model.features if feature_names is None else feature_names
        elif x is None:
            x = _uniform_rows(network)
        elif feature_names is None:
            feature_names = getattr(x, "columns", None)
        rows = None if x is None else _sampled(x, network)
        if rows is None or rows.dim() != 2:
            if feature_names is not None:
                raise ValueError("feature_names needs example inputs x of shape (rows, features).")
            return cls(network, rows)
        unscaled = as_array(rows)
        features = checked_names("feature_names", feature_names, rows.shape[1], "x")
        if not is_checkpoint(model):
            return cls(network, rows, unscaled, features, features)
        encoded = model.codec.features
        if not model.options.bare:
            unscaled = unscaled * [f.scale for f in encoded] + [f.center for f in encoded]
        outputs = [str(name) for name in model.classes or model.targets]
        return cls(network, rows, unscaled, features, [str(f.column) for f in encoded], outputs)

    def table(self) -> Tensor:
        """`x`, for analyses that need rows of features."""
        if self.x is None or self.unscaled is None:
            given = "no x was given" if self.x is None else f"x has {self.x.dim()} dimensions"
            raise ValueError(
                f"This needs example inputs of shape (rows, features), but {given}. Pass such "
                "rows as x, with the part of the model that takes them."
            )
        return self.x


def _checkpoint_rows(model: Any, x: Any) -> Any:
    if x is None:
        try:
            return model.inputs("train")
        except Exception as error:
            error.add_note("In Python, pass the table or its path as x.")
            raise
    return model.encode(x) if hasattr(x, "columns") or isinstance(x, str | os.PathLike) else x


def _uniform_rows(network: nn.Module) -> Tensor | None:
    """Uniform over a period, over what a clamp lets through, or over ±2 before a tanh."""
    if not isinstance(network, FourierQNN | QSPKAN | QSPLayer) or network.dim not in (-1, 1):
        return None
    shape = (MAX_ROWS, network.in_features)
    rows = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, shape))
    rows[0], rows[1] = -1, 1
    if isinstance(network, FourierQNN):
        return math.pi * rows
    if network.squash == "tanh":
        return 2 * rows
    if isinstance(network, QSPLayer):
        return rows
    affine = network.maps[0]
    weight, bias = affine.weight.detach().cpu(), affine.bias.detach().cpu()
    return torch.where(weight == 0, rows, (rows - bias) / weight)


def _sampled(x: RowsLike, network: nn.Module) -> Tensor:
    try:
        rows = x.detach() if isinstance(x, Tensor) else torch.from_numpy(np.array(x, dtype=float))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"x must hold the numbers that the model takes, but does not ({error}). "
            "Only a loaded checkpoint can encode a table with text."
        ) from error
    if rows.dim() < 2 or len(rows) < 2:
        raise ValueError(
            f"x has shape {tuple(rows.shape)}, but must hold at least two rows of features. "
            "For one feature use x[:, None]."
        )
    if not rows.isfinite().all():
        raise ValueError("x holds NaN or infinite values. Leave those rows out or fill them in.")
    # Shuffled even when all are kept, so that the first rows are a fair sample of a sorted table.
    order = np.random.default_rng(0).choice(len(rows), min(len(rows), MAX_ROWS), replace=False)
    return rows[order].to(next(network.parameters(), rows))
