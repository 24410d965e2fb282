"""What `IonQ` and `IonQEmulator` share: everything but running the planned tasks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from qtorch.backends.base import Backend
from qtorch.backends.ionq.cost import Cost
from qtorch.backends.ionq.device import DeviceSpec
from qtorch.backends.ionq.program import Outcomes, Task
from qtorch.checks import check_choice, check_count

if TYPE_CHECKING:
    from torch import Tensor

    from qtorch.circuits.base import Circuit

GRADIENTS = ("parameter-shift", "spsa", "simulated")


class PlannedBackend(Backend):
    """A backend that pays by the shot, and so plans its circuits before it runs them."""

    def __init__(
        self,
        shots: int = 100,
        gradient: str = "parameter-shift",
        *,
        pack: bool = True,
        interpolate: bool = True,
        debias: bool = False,
    ) -> None:
        check_choice("gradient", gradient, GRADIENTS)
        self.shots = check_count("shots", shots)
        self.gradient = gradient
        self.pack = pack
        self.interpolate = interpolate
        self.debias = debias

    @property
    @abstractmethod
    def device_spec(self) -> DeviceSpec:
        """The device's limits and prices."""

    @property
    @abstractmethod
    def spent(self) -> Cost:
        """The bill so far."""

    @abstractmethod
    def check_budget(self, cost: Cost) -> None:
        """Raise `BudgetExceeded` unless this much more can be spent. Reserves nothing."""

    @abstractmethod
    def execute(self, tasks: Sequence[Task]) -> list[Outcomes]:
        """Run tasks together, and give the outcomes of each of their programs, in order."""

    @contextmanager
    def call(self) -> Iterator[None]:
        """Enclose the `execute`s that finish or fail as one, such as a model's layers. Nests."""
        yield

    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        raise NotImplementedError
