"""The stacked QSP Kolmogorov-Arnold network."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor, nn

from qtorch._torch import refresh_weights
from qtorch.backends.backend import Backend
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import is_ideal_simulator
from qtorch.checks import check_choice, check_count
from qtorch.layers.qsp_kan_layer import QSPKANLayer
from qtorch.layers.quantum_layer import QuantumLayer, in_compute_dtype
from qtorch.layers.signal_layer import SignalLayer
from qtorch.layers.stacks import priced_as_one_call
from qtorch.maths.kan import SQUASHES
from qtorch.simulator.shots import ShotNoise

if TYPE_CHECKING:
    from qtorch.circuits.qsp_circuit import QSPCircuit, Resources

_FORMAT = 1
#: Hidden values start with this standard deviation, at which tanh bends but does not saturate.
_SPREAD = 0.5
_CALIBRATION_ROWS = 256


class AffineMap(nn.Module):
    """`x * weight + bias`, feature by feature. Fixed maps hold buffers instead of parameters."""

    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, trainable: bool, like: Tensor) -> None:
        super().__init__()
        for name, values in [("weight", like.new_ones(width)), ("bias", like.new_zeros(width))]:
            if trainable:
                self.register_parameter(name, nn.Parameter(values))
            else:
                self.register_buffer(name, values)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(in_compute_dtype(self.bias), x, in_compute_dtype(self.weight))

    def extra_repr(self) -> str:
        return f"width={len(self.weight)}"


class QSPKAN(QuantumLayer):
    """A stack of `QSPKANLayer`s: a deep Kolmogorov-Arnold network.

    It is §3.3 of Daskin, [arXiv:2410.04218](https://arxiv.org/abs/2410.04218).
    Mixing shrinks values, so by default a trainable affine map stands before each layer and after
    the last. The maps start so that inputs of unit variance keep a steady scale at any depth.

    With `coherent=True` each layer's output is the next one's signal as it is, and a backend runs
    the whole network as one circuit. Its gates multiply by at least 2d + 1 with every layer.

    Args:
        widths: The number of inputs, of nodes in each hidden layer, and of outputs.
        degree: The degree of every activation, or one degree a layer.
        mixing: `"hadamard"`, `"learned"` or `"edge"`, as for `QSPKANLayer`.
        coherent: Whether the network is one circuit.
        squash: `"tanh"` or `"clamp"`. A coherent network squashes only its inputs.
        circuit: The form that each layer of a network that is not coherent runs as.
        backend: Where the circuits run. By default, on the exact simulator.
        device: The torch device of the parameters.
        dtype: The dtype of the parameters.

    Attributes:
        layers: The `QSPKANLayer`s.
        maps: `maps[k]` stands before `layers[k]` and `maps[-1]` after the last. A coherent network
            has only the outer two, which are not trained and start as the identity.

    Shape:
        `(*, widths[0])` to `(*, widths[-1])`.

    Examples:
        >>> model = QSPKAN([2, 5, 1])
        >>> model(torch.randn(10, 2)).shape
        torch.Size([10, 1])
    """

    coherent = False
    is_stack = True

    def __new__(cls, *args: object, coherent: bool = False, **options: object) -> Self:
        kind = CoherentQSPKAN if coherent and cls is QSPKAN else cls
        return cast(Self, super().__new__(kind))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of format 1 hold a coherent network as a QSPKAN with this attribute.
        if state.pop("coherent", False):
            self.__class__ = CoherentQSPKAN
        super().__setstate__(state)

    def __init__(
        self,
        widths: Sequence[int],
        degree: int | Sequence[int] = 5,
        *,
        mixing: str = "hadamard",
        coherent: bool = False,
        squash: str = "tanh",
        circuit: str = "separate",
        backend: BackendLike = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not isinstance(widths, Collection) or len(widths) < 2:
            raise ValueError(
                f"widths={widths!r} must list at least the inputs and the outputs, as in [2, 5, 1]."
            )
        widths = [check_count(f"widths[{k}]", width) for k, width in enumerate(widths)]
        degrees = list(degree) if isinstance(degree, Sequence) else [degree] * (len(widths) - 1)
        if len(degrees) != len(widths) - 1:
            raise ValueError(
                f"degree={degree!r} does not fit the {len(widths) - 1} layers of widths={widths}. "
                "Give one number, or one for each layer."
            )
        super().__init__(widths[0], widths[-1], backend)
        if coherent and not self.coherent:
            raise TypeError(
                f"{type(self).__name__} derives from QSPKAN, which measures between its layers. "
                "For coherent=True, derive from qtorch.CoherentQSPKAN."
            )
        self.mixing = mixing
        layers = [
            QSPKANLayer(*pair, order, mixing=mixing, circuit=circuit, device=device, dtype=dtype)
            for pair, order in zip(pairwise(widths), degrees, strict=True)
        ]
        like = layers[0].angles
        maps = [AffineMap(width, not self.coherent, like) for width in self._mapped_widths(widths)]
        self.layers = cast(Sequence[QSPKANLayer], nn.ModuleList(layers))
        self.maps = cast(Sequence[AffineMap], nn.ModuleList(maps))
        self.squash = squash
        self.backend = self._backend
        self._reset_maps()

    @property
    def backend(self) -> Backend:
        """Where the circuits run. Assigning to it also sets the backend of every layer."""
        return self._backend

    @backend.setter
    def backend(self, backend: BackendLike) -> None:
        self._backend = resolve_backend(backend)
        for layer in self.layers:
            layer.backend = self._backend

    @property
    def squash(self) -> str:
        """`"tanh"` or `"clamp"`. It can be assigned to, and is part of the state dict."""
        return self.layers[0].squash

    @squash.setter
    def squash(self, squash: str) -> None:
        check_choice("squash", squash, SQUASHES)
        for affine, layer in self.stages():
            # Without a map, the inputs are another layer's outputs, which clamping leaves alone.
            layer.squash = "clamp" if affine is None else squash

    @property
    def widths(self) -> list[int]:
        """The number of inputs, of nodes in each hidden layer, and of outputs."""
        return [self.in_features, *(layer.out_features for layer in self.layers)]

    @property
    def degree(self) -> int:
        """The highest degree of any layer."""
        return max(layer.degree for layer in self.layers)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the parameters and of the outputs."""
        return self.layers[0].dtype

    def stages(self) -> list[tuple[AffineMap | None, QSPKANLayer]]:
        """Each layer, after the map that stands before it, if any. `maps[-1]` follows the last."""
        return list(zip(self.maps, self.layers, strict=False))

    def walk(self, x: Tensor) -> Iterator[tuple[QSPKANLayer, Tensor]]:
        """Each layer with the input that `x` brings to it, on the exact simulator."""
        for affine, layer in self.stages():
            x = x if affine is None else affine(x)
            yield layer, x
            x = layer.shortcut(x, None)

    def arguments(self) -> dict[str, Any]:
        """Plain data from which `QSPKAN(**arguments)` builds a network of this shape."""
        return {
            "widths": self.widths,
            "degree": [layer.degree for layer in self.layers],
            "mixing": self.mixing,
            "coherent": self.coherent,
            "squash": self.squash,
            "circuit": self.layers[0].circuit,
        }

    def resize(self, widths: Sequence[int], degrees: Sequence[int]) -> None:
        """Change the degrees, and a per-edge network's hidden widths, as `QSPKANLayer.resize` does.

        A map whose width changes becomes the identity. What keeps its shape is left as it is.
        """
        outer = [self.in_features, self.out_features]
        same_depth = len(widths) == len(degrees) + 1 == len(self.widths)
        fits = same_depth and outer == [widths[0], widths[-1]]
        if not fits or (self.mixing != "edge" and list(widths) != self.widths):
            raise ValueError(
                f"A QSPKAN of widths {self.widths} cannot take widths {list(widths)} and degrees "
                f"{list(degrees)}: only degrees and per-edge hidden widths can change. "
                "Build a new network."
            )
        for layer, pair, degree in zip(self.layers, pairwise(widths), degrees, strict=True):
            if (*pair, degree) != (layer.in_features, layer.out_features, layer.degree):
                layer.resize(*pair, degree)
        for position, width in enumerate(self._mapped_widths(widths)):
            if width != len(self.maps[position].weight):
                resized = AffineMap(width, True, self.layers[0].angles)
                cast(nn.ModuleList, self.maps)[position] = resized

    def reset_parameters(self) -> None:
        """Draw new activations, and set the maps to suit them."""
        for layer in self.layers:
            layer.reset_parameters()
        self._reset_maps()

    @property
    def quantum_circuit(self) -> QSPCircuit:
        """The first layer's circuit."""
        return self.layers[0].quantum_circuit

    def before(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.layers[0].before(self.maps[0](rows))

    def compute(self, backend: Backend, x: Tensor) -> Tensor:
        # Calling the layers runs their hooks, and respects a backend given to one of them alone.
        own = backend is self._backend
        stages = ((layer, layer.backend if own else backend) for layer in self.layers)
        if billed := [(layer, each) for layer, each in stages if each.billed]:
            return priced_as_one_call(billed, x, lambda: self._through_layers(backend, own, x))
        return self._through_layers(backend, own, x)

    def _through_layers(self, backend: Backend, own: bool, x: Tensor) -> Tensor:
        *maps, last = self.maps
        for affine, layer in zip(maps, self.layers, strict=True):
            x = layer(affine(x), stacked=True) if own else layer.compute(backend, affine(x))
        return cast(Tensor, last(x))

    def resources(self, *, precision: float = 0.01) -> Resources:
        """The qubits, gates and shots that one row needs, for this standard error an output.

        For a network that is not coherent, circuits are summed over the layers and the rest is the
        most that any layer needs, for that error in its own outputs.
        """
        first, *rest = (layer.resources(precision=precision) for layer in self.layers)
        return first.beside(*rest)

    def get_extra_state(self) -> Tensor:
        """The format, the squash, the widths and the degrees, which `solve` and `prune` change."""
        header = [_FORMAT, SQUASHES.index(self.squash)]
        degrees = [layer.degree for layer in self.layers]
        return torch.tensor(header + self.widths + degrees, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Take the shape of the network that is being loaded."""
        version, squash, *shape = (round(number) for number in state.tolist())
        if version != _FORMAT:
            raise RuntimeError(
                f"This QSPKAN was saved in format {version}, but this version of qtorch reads "
                f"format {_FORMAT}. Upgrade qtorch-layers."
            )
        layers = len(shape) // 2
        try:
            self.resize(shape[: layers + 1], shape[layers + 1 :])
        except ValueError as error:
            raise RuntimeError(f"Size mismatch in the state dict. {error}") from None
        self.squash = SQUASHES[squash]

    def extra_repr(self) -> str:
        return f"widths={self.widths}, mixing={self.mixing!r}, coherent={self.coherent}"

    def _mapped_widths(self, widths: Sequence[int]) -> Sequence[int]:
        return widths

    @torch.no_grad()
    def _reset_maps(self) -> None:
        for affine in self.maps:
            affine.weight.fill_(1)
            affine.bias.zero_()
        self._calibrate()

    def _calibrate(self) -> None:
        """Set each map so that it centres and scales what random inputs bring to it."""
        self.maps[0].weight.fill_(_SPREAD)
        like = in_compute_dtype(self.maps[0].weight)
        x = like.new_empty(_CALIBRATION_ROWS, self.in_features).normal_(0, _SPREAD)
        for layer, affine in zip(self.layers, self.maps[1:], strict=True):
            y = layer.in_plain_torch(x)
            variance, mean = torch.var_mean(y, 0)
            # An output whose slots happen to cancel is not blown up to match the others.
            affine.weight.copy_(_SPREAD * torch.maximum(variance, variance.mean() / 2).rsqrt())
            affine.bias.copy_(-mean * affine.weight)
            x = affine(y)


class CoherentQSPKAN(SignalLayer, QSPKAN):
    """What `QSPKAN(..., coherent=True)` builds: each layer's output is the next one's signal.

    Nothing is measured between the layers, so there is no map there either. The two outer maps are
    not trained, and start as the identity. The arguments are those of `QSPKAN`.

    Examples:
        >>> model = QSPKAN([2, 2, 1], degree=2, coherent=True)
        >>> isinstance(model, CoherentQSPKAN), model.resources().circuits
        (True, 1)
    """

    coherent = True
    is_stack = False
    compute = QuantumLayer.compute  # The whole network is one circuit, unlike a `QSPKAN`.

    def stages(self) -> list[tuple[AffineMap | None, QSPKANLayer]]:
        first, *later = self.layers
        return [(self.maps[0], first), *((None, layer) for layer in later)]

    @property
    def quantum_circuit(self) -> QSPCircuit:
        """The whole network's circuit."""
        from qtorch.circuits.qsp_coherent import CoherentKAN

        degrees = tuple(layer.degree for layer in self.layers)
        return CoherentKAN(tuple(self.widths), degrees, self.mixing)

    def resources(self, *, precision: float = 0.01) -> Resources:
        copies = self.out_features if self.mixing == "edge" else 1
        return self.quantum_circuit.resources(copies, precision)

    def before(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        refresh_weights(self)
        *inner, last = (layer.circuit_weights() for layer in self.layers)
        shared = [weights.reshape(1, -1).expand(len(last), -1) for weights in inner]
        return self.whole_rows(self.maps[0](rows), torch.cat([*shared, last], 1))

    def after(self, values: Tensor) -> Tensor:
        return self.maps[1](values.flatten(1)[:, : self.out_features])

    def shortcut(self, x: Tensor, noise: ShotNoise | None) -> Tensor:
        x = self.maps[0](x)
        for layer in self.layers:
            # The one circuit is measured as the last layer's direct sum would be.
            measured = noise if layer is self.layers[-1] else None
            if is_ideal_simulator(layer.backend) and not measured:
                x = layer(x, stacked=True)
            else:
                refresh_weights(layer)
                x = layer.shortcut(x, measured, "direct-sum")
        return self.maps[1](x)

    def __repr__(self) -> str:
        return super().__repr__().removeprefix("Coherent")  # As the user wrote it.

    def _signals(self, x: Tensor) -> Tensor:
        return self.maps[0](x)

    def _mapped_widths(self, widths: Sequence[int]) -> Sequence[int]:
        return widths[0], widths[-1]

    def _calibrate(self) -> None:
        """With no map to undo the shrinking of a mean, let the activations' slopes at zero do it.

        Angle t_m alone gives T_m sin t_m, whose slope is m sin t_m for odd m. The degree limits
        this to means of about d² terms.
        """
        for layer in self.layers[1:]:
            slope = 1.1 * math.sqrt(layer.fan_in)
            order = min(math.ceil(slope) | 1, layer.degree - 1 + layer.degree % 2)
            angles = layer.angles[:, 1] * (math.asin(min(slope / order, 0.93)) / 0.65)
            layer.angles[:, 1] = 0
            layer.angles[:, order] = angles
