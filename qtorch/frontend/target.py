"""What the front end asks of a backend. `Backend` gives each member a default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from torch import Tensor

from qtorch.billing.account import Account

if TYPE_CHECKING:
    import pennylane as qml

    from qtorch.frontend.fallback import Fallback
    from qtorch.ir.traced_circuit import Job
    from qtorch.tracing.pennylane.noise_rules import NoiseRules

#: From a job's leaves to its results, with gradients.
Runner: TypeAlias = Callable[[Sequence[Tensor]], Tensor]


class TraceOptions(NamedTuple):
    """How a backend wants a function traced. Backends with equal options share their traces.

    Attributes:
        for_hardware: The circuit goes to a device's compiler, which takes no noise channels.
        noise_rules: Noise to add to the function's gates.
    """

    for_hardware: bool = True
    noise_rules: NoiseRules | None = None


class Target(Account, ABC):
    """Where the front end sends a call."""

    @property
    @abstractmethod
    def trace_options(self) -> TraceOptions:
        """How functions are traced for it."""

    @abstractmethod
    def prepare(self, job: Job) -> Runner:
        """The function that runs a traced circuit here. Either may raise `Unsupported`."""

    @abstractmethod
    def fallback_reason(self, qnode: qml.QNode) -> str | None:
        """Why a QNode must go to `fallback` whatever its gates are, if it must."""

    @abstractmethod
    def fallback(self, request: Fallback) -> Any:
        """Run a call that has no traced circuit through PennyLane, or refuse it."""
