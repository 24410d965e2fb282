"""What every quantum layer shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from qtorch._torch import refresh_weights
from qtorch.backends.backend import Backend
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.billing.account import as_one_call
from qtorch.simulator.shots import ShotNoise

if TYPE_CHECKING:
    import pennylane as qml

    from qtorch.circuits.circuit import Circuit

_FULL_PRECISION = (torch.float64, torch.complex64, torch.complex128)


class BackendModule(nn.Module):
    """A module whose circuits run on a backend, which `set_backend` can change."""

    #: Whether the backend None is `Simulator()`.
    simulated_by_default = True

    @property
    def backend(self) -> Backend:
        """Where the circuit runs. Assign None, a PennyLane device or its name, or a backend."""
        return self._backend

    @backend.setter
    def backend(self, backend: BackendLike) -> None:
        self._backend = resolve_backend(backend)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state["_override"].stored(state) if "_override" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if override := vars(self).pop("_override", None):
            override.resume(self)


class QuantumLayer(BackendModule, ABC):
    """A module that owns its parameters and has a circuit. Its backend decides where that runs.

    A layer is `before`, then its `quantum_circuit` on the backend, then `after`. A subclass gives
    the circuit and `before`; the rest has defaults.

    Inputs are converted to the layer's dtype, and the layer stays out of autocast: half precision
    cannot hold an angle. A layer whose own parameters are in half precision computes in float32.

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        backend: Where the circuit runs; the exact simulator by default.

    Examples:
        >>> import qtorch
        >>> layer = qtorch.FourierQNN(2)
        >>> inputs, weights = layer.before(torch.rand(5, 2))
        >>> layer.after(layer.backend.run(layer.quantum_circuit, inputs, weights)).shape
        torch.Size([5, 1])
    """

    #: The dimension that holds the features.
    dim: int = -1
    #: Whether inputs of any width are accepted.
    any_width: bool = False
    #: Whether the layer measures nothing itself, but calls each of the layers inside it once.
    is_stack: bool = False
    #: Optionally a method `shortcut(x, noise)`: the layer's output in closed form, for `x` of any
    #: shape, which the simulator takes in place of the circuit.
    shortcut: Callable[[Tensor, ShotNoise | None], Tensor] | None = None

    def __init__(self, in_features: int, out_features: int, backend: BackendLike = None) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self._backend = resolve_backend(backend)

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the parameters and of the outputs."""
        return next(self.parameters()).dtype

    @property
    @abstractmethod
    def quantum_circuit(self) -> Circuit:
        """The PennyLane quantum function that backends run."""

    @abstractmethod
    def before(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs and the weights for `Backend.run`, from `(rows, in_features)`."""

    def after(self, values: Tensor) -> Tensor:
        """`(rows, out_features)`, from the circuits' `(rows, copies, observables)`."""
        return values.flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        """Map `(*, in_features)` to `(*, out_features)`."""
        return self._checked(self._backend, x)

    def run_on(self, backend: Backend, x: Tensor) -> Tensor:
        """The layer's output on another backend than its own."""
        refresh_weights(self)
        return self._checked(backend, x)

    def compute(self, backend: Backend, x: Tensor) -> Tensor:
        """The output for an `x` that has been checked, and is in float32 or float64."""
        return backend.run_layer(self, x)

    def simulated(self, simulator: Backend, x: Tensor, noise: ShotNoise | None) -> Tensor:
        """`compute` on a simulator that has no noise model, and these shots."""
        if self.shortcut is None:
            return QuantumLayer.through_circuit(self, simulator, x)
        if noise and noise.measures_gradients:  # Only the circuit has gates to shift.
            return self.through_circuit(simulator, x)
        return self.shortcut(x, noise)

    def through_circuit(self, backend: Backend, x: Tensor) -> Tensor:
        """`compute` as `before`, then the circuit on the backend, then `after`."""
        if x.dim() == 2 and self.dim == -1:
            return self.after(backend.run(self.quantum_circuit, *self.before(x)))
        moved = torch.atleast_1d(x).movedim(self.dim, -1)
        rows = moved.reshape(moved.shape[:-1].numel(), moved.shape[-1])
        y = self.after(backend.run(self.quantum_circuit, *self.before(rows)))
        if self.any_width:
            return y.reshape(moved.shape).movedim(-1, self.dim).reshape(x.shape)
        return y.reshape(*moved.shape[:-1], self.out_features).movedim(-1, self.dim)

    def state(self, x: Tensor) -> Tensor:
        """The circuit's final state, in a layer that has one. The QSP layers do not."""
        raise NotImplementedError(
            f"{type(self).__name__} has no one state for an input: it combines the outputs of "
            "separate circuits. States need a FourierQNN or a qtorch.TorchLayer."
        )

    def torch_layer(self, device: BackendLike = "default.qubit") -> qml.qnn.TorchLayer:
        """A `qml.qnn.TorchLayer` that computes this layer on `device` and shares its parameters.

        Args:
            device: A PennyLane device, its name, or a `qtorch.backends.PennyLane`.
        """
        from qtorch.layers.pennylane_view import TorchLayer

        return TorchLayer(self, device)

    def _checked(self, backend: Backend, x: Tensor) -> Tensor:
        self._check_input(x)
        return in_full_precision(self.compute, backend, x, self.dtype)

    def _check_input(self, x: Tensor) -> None:
        check_real(self, x)
        dims = max(x.dim(), 1) if self.any_width else x.dim()
        has_dim = -dims <= self.dim < dims
        if not has_dim or not (self.any_width or x.shape[self.dim] == self.in_features):
            advice = "Add it with x.unsqueeze(-1)" if self.in_features == 1 else "Reshape the input"
            raise ValueError(
                f"{type(self).__name__} expects dimension {self.dim} of its input to have size "
                f"{self.in_features}, but the input has shape {tuple(x.shape)}. "
                f"{advice}, or build the layer for that width."
            )


def check_real(layer: nn.Module, x: object) -> None:
    """Refuse anything but a real tensor."""
    if not isinstance(x, Tensor) or x.is_complex():
        given = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f"{type(layer).__name__} takes a real tensor, but was given {given}. "
            "Convert it with torch.as_tensor, or take its real part."
        )


def in_full_precision(
    compute: Callable[[Backend, Tensor], Tensor], backend: Backend, x: Tensor, dtype: torch.dtype
) -> Tensor:
    """`compute(backend, x)` as `dtype`, worked out in float32 or float64 and outside autocast."""
    if torch.jit.is_tracing():
        raise RuntimeError(
            "torch.jit.trace cannot record a quantum layer. Use torch.export.export, or for ONNX "
            "torch.onnx.export with dynamo=True."
        )
    if backend.billed:
        compute = partial(_as_billed_call, compute)
    precise = dtype if dtype in _FULL_PRECISION else torch.float32
    if x.dtype != precise:
        x = x.to(precise)
    kind = "cpu" if x.is_cpu or x.is_meta else x.device.type
    if torch.is_autocast_enabled(kind):
        with torch.autocast(kind, enabled=False):
            y = compute(backend, x)
    else:
        y = compute(backend, x)
    y = y if y.dtype == dtype else y.to(dtype)
    return y if x.is_cpu else y.to(x.device)  # It may have been worked out in float64 on the CPU.


def _as_billed_call(
    compute: Callable[[Backend, Tensor], Tensor], backend: Backend, x: Tensor
) -> Tensor:
    return as_one_call(lambda: compute(backend, x), backend)


def in_compute_dtype(parameter: Tensor) -> Tensor:
    """A parameter in the dtype that its layer computes in: half precision becomes float32."""
    return parameter if parameter.dtype.itemsize > 2 else parameter.float()
