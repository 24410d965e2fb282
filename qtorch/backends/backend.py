"""The contract between layers and backends."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Protocol

from qtorch.frontend.target import Runner, Target, TraceOptions
from qtorch.frontend.transforms import acting_transform, needs_its_function
from qtorch.hardware.device_spec import DeviceLimitError

if TYPE_CHECKING:
    import pennylane as qml
    from torch import Tensor

    from qtorch.circuits.circuit import Circuit
    from qtorch.frontend.fallback import Fallback
    from qtorch.ir.traced_circuit import Job
    from qtorch.simulator.shots import ShotNoise


class RunnableLayer(Protocol):
    """The ways in which a `QuantumLayer` can give its output. Its backend chooses one."""

    def parameters(self) -> Iterable[Tensor]: ...
    def through_circuit(self, backend: Backend, x: Tensor) -> Tensor: ...
    def simulated(self, simulator: Backend, x: Tensor, noise: ShotNoise | None) -> Tensor: ...


class Backend(Target):
    """A place where circuits run. A backend holds no parameters and is no part of a state dict.

    A subclass implements `run`. The other members default to those of a device that keeps no bill,
    and pass a user's QNode to `run` as a `Circuit`.

    Examples:
        >>> import qtorch, torch
        >>> class Faded(Backend):
        ...     def run(self, circuit, inputs, weights):
        ...         return 0.9 * qtorch.backends.Simulator().run(circuit, inputs, weights)
        >>> qtorch.FourierQNN(1, backend=Faded())(torch.rand(3, 1)).shape
        torch.Size([3, 1])
    """

    @abstractmethod
    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        """Expectation values of independent copies of a circuit, with gradients.

        Args:
            circuit: What to run.
            inputs: `(rows, copies, circuit.num_inputs)`. There may be no rows.
            weights: `(copies, circuit.num_weights)`, in the dtype and on the device of `inputs`.

        Returns:
            `(rows, copies, observables)`, in the dtype and on the device of `inputs`.
        """

    def run_layer(self, layer: RunnableLayer, x: Tensor) -> Tensor:
        """The output of a `QuantumLayer`: by default, from `run` of its circuit."""
        return layer.through_circuit(self, x)

    @property
    def trace_options(self) -> TraceOptions:
        return TraceOptions()

    def prepare(self, job: Job) -> Runner:
        from qtorch.backends.by_basis import run_by_basis  # Deferred, as it imports PennyLane.

        return partial(run_by_basis, self.run, job)

    def fallback_reason(self, qnode: qml.QNode) -> str | None:
        return acting_transform(qnode) if needs_its_function(qnode) else None

    def fallback(self, request: Fallback) -> Tensor:
        name, reason = request.call.name, request.reason
        raise DeviceLimitError(f"{name} cannot run on {self!r}, because {reason}.")
