"""What every quantum layer shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from qtorch.backends.base import Backend
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import Simulator
from qtorch.simulator.shots import ShotNoise

if TYPE_CHECKING:
    import pennylane as qml

    from qtorch.circuits.base import Circuit


class QuantumLayer(nn.Module, ABC):
    """A module that owns its parameters and has a circuit. Its backend decides where that runs.

    Inputs are converted to the layer's dtype, and the layer stays out of autocast: half precision
    cannot hold an angle. A layer whose own parameters are in half precision computes in float32.
    """

    #: The dimension that holds the features.
    dim: int = -1
    #: Whether inputs of any width are accepted.
    any_width: bool = False

    def __init__(self, in_features: int, out_features: int, backend: BackendLike) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self._backend = resolve_backend(backend)

    @property
    def backend(self) -> Backend:
        """Where the circuit runs. Assign None, a PennyLane device or its name, or a backend."""
        return self._backend

    @backend.setter
    def backend(self, backend: BackendLike) -> None:
        self._backend = resolve_backend(backend)

    @property
    @abstractmethod
    def quantum_circuit(self) -> Circuit:
        """The PennyLane quantum function that backends run."""

    @property
    @abstractmethod
    def dtype(self) -> torch.dtype:
        """The dtype of the parameters and of the outputs."""

    @abstractmethod
    def reset_parameters(self) -> None:
        """Draw new initial parameters."""

    @abstractmethod
    def _simulate(self, x: Tensor, noise: ShotNoise | None) -> Tensor:
        """The fast path, for checked `x` of any shape in float32 or float64."""

    @abstractmethod
    def _measure(self, rows: Tensor, backend: Backend) -> Tensor:
        """The same function through `backend.run`, from `(rows, in)` to `(rows, out)`."""

    def forward(self, x: Tensor) -> Tensor:
        """Map `(*, in_features)` to `(*, out_features)`."""
        return self._compute(self._backend, x)

    def run_on(self, backend: Backend, x: Tensor) -> Tensor:
        """The layer's output on another backend than its own."""
        refresh_weights(self)
        return self._compute(backend, x)

    def _compute(self, backend: Backend, x: Tensor) -> Tensor:
        self._check_input(x)
        dtype = self.dtype
        working = torch.float64 if dtype == torch.float64 else torch.float32
        if x.dtype != working:
            x = x.to(working)
        kind = "cpu" if x.is_cpu or x.is_meta else x.device.type
        if torch.is_autocast_enabled(kind):
            with torch.autocast(kind, enabled=False):
                y = self._dispatch(backend, x)
        else:
            y = self._dispatch(backend, x)
        return y if dtype == working else y.to(dtype)

    def torch_layer(self, device: BackendLike = "default.qubit") -> qml.qnn.TorchLayer:
        """A `qml.qnn.TorchLayer` that computes this layer on `device` and shares its parameters.

        Args:
            device: A PennyLane device, its name, or a `qtorch.backends.PennyLane`.
        """
        from qtorch.layers.torch_layer import TorchLayer

        return TorchLayer(self, device)

    def _dispatch(self, backend: Backend, x: Tensor) -> Tensor:
        if isinstance(backend, Simulator):
            return self._simulate(x, backend.noise)
        if backend.simulates_gradients and _needs_gradient(x, *self.parameters()):
            # Simulated first, so that a layer too wide for that fails before it is paid for.
            exact = self._simulate(x, None)
            with torch.no_grad():
                measured = QuantumLayer._dispatch(self, backend, x)
            return measured + (exact - exact.detach())
        if not x.dim():
            return QuantumLayer._dispatch(self, backend, x[None])[0]
        x = x.movedim(self.dim, -1)
        y = self._measure(x.reshape(x.shape[:-1].numel(), x.shape[-1]), backend)
        return y.reshape(*x.shape[:-1], y.shape[-1]).movedim(-1, self.dim)

    def _check_input(self, x: Tensor) -> None:
        if not isinstance(x, Tensor) or x.is_complex():
            given = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(
                f"{type(self).__name__} takes a real tensor, but was given {given}. "
                "Convert it with torch.as_tensor, or take its real part."
            )
        dims = x.dim() or int(self.any_width)
        has_dim = -dims <= self.dim < dims
        if not has_dim or not (self.any_width or x.shape[self.dim] == self.in_features):
            cure = "Add it with x.unsqueeze(-1)" if self.in_features == 1 else "Reshape the input"
            raise ValueError(
                f"{type(self).__name__} expects dimension {self.dim} of its input to have size "
                f"{self.in_features}, but the input has shape {tuple(x.shape)}. "
                f"{cure}, or build the layer for that width."
            )


def refresh_weights(model: nn.Module) -> None:
    """Recompute pruned and normalised weights, which torch does only when a module is called."""
    for module in model.modules():
        for hook in module._forward_pre_hooks.values():
            if isinstance(hook, BasePruningMethod | SpectralNorm | WeightNorm):
                hook(module, ())


def _needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
