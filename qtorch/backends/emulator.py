"""A device's circuits, noise and bill, without the device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from numbers import Real
from pathlib import Path

import numpy as np
import torch

from qtorch.backends.planned import PlannedBackend
from qtorch.billing.account import on_call_failure
from qtorch.billing.cost import BudgetExceeded, Cost
from qtorch.checks import check_count
from qtorch.hardware.device_spec import DeviceLimitError, DeviceSpec
from qtorch.hardware.find_device import find_spec
from qtorch.hardware.packing import Batch
from qtorch.hardware.reply import Reply
from qtorch.simulator import limits


class Emulator(PlannedBackend):
    """Runs the circuits that `Braket` would send, locally and for free, with the device's noise.

    It models shot noise, depolarising noise after each gate, and readout flips. `spent` is what
    the run would have cost.

    Args:
        device: A name from `qtorch devices`, such as `"Garnet"`, or its ARN; Braket's reply to
            GetDevice, as a dict or the path of a `.json` file; or a `DeviceSpec`.
        shots: Shots of each program.
        gradient: `"parameter-shift"`, `"spsa"` or `"simulated"`.
        max_cost: Raise `BudgetExceeded` where `Braket` with this cap would. By default, never.
        seed: Give the noise a stream of its own. By default it follows `torch.manual_seed`.
        **planning: `pack`, `interpolate`, `program_sets`, `debias` and `correct_readout`, as in
            `PlannedBackend`.

    Examples:
        >>> import torch, qtorch
        >>> emulator = Emulator("Forte-1", seed=0)
        >>> layer = qtorch.FourierQNN(1, backend=emulator)
        >>> curve = layer(torch.linspace(0, 6.28, 100).unsqueeze(-1))
        >>> print(emulator.spent)
        $8.30 (1 task, 1 circuit, 100 shots)
    """

    def __init__(
        self,
        device: str | Path | Reply | DeviceSpec,
        shots: int = 100,
        gradient: str = "parameter-shift",
        *,
        max_cost: float | None = None,
        seed: int | None = None,
        **planning: bool,
    ) -> None:
        super().__init__(shots, gradient, **planning)
        device = find_spec(device)
        device.check_shots(self.shots, self.debias)
        if max_cost is not None and not (isinstance(max_cost, Real) and max_cost >= 0):
            raise ValueError(f"max_cost={max_cost!r} must be a number of dollars, or None.")
        self.max_cost = max_cost
        self._spec = device
        self._spent = Cost()
        self._kept: list[tuple[Batch, np.ndarray]] = []
        self._random = None if seed is None else np.random.default_rng(check_count("seed", seed, 0))

    @property
    def device(self) -> str:
        """The name of the device."""
        return self._spec.name

    @property
    def device_spec(self) -> DeviceSpec:
        """The limits, prices and fidelities that are emulated."""
        return self._spec

    @property
    def spent(self) -> Cost:
        """What everything run so far would have cost on the device."""
        return self._spent

    def check_budget(self, cost: Cost) -> None:
        """Raise `BudgetExceeded` if this much more would pass `max_cost`."""
        if self.max_cost is not None:
            credit = sum(batch.cost.dollars for batch, _ in self._kept)
            BudgetExceeded.check(cost, self._spent, self.max_cost, credit)

    def measure(self, batches: Sequence[Batch]) -> list[np.ndarray]:
        """Draw noisy shots. Circuits that share a program do not disturb each other."""
        from qtorch.hardware.sampling import sample  # SciPy is slow to import.

        widest = max(batch.packing.circuit.num_wires for batch in batches)
        if widest > limits.MAX_QUBITS:
            raise DeviceLimitError(
                f"This layer's circuit entangles {widest} qubits, but the emulator's limit is "
                f"{limits.MAX_QUBITS}. Use more groups or fewer repeats; qtorch.estimate_cost "
                "prices the circuit as it is."
            )
        random = self._random or np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
        kept = [self._take_kept(batch) for batch in batches]
        fresh = [batch for batch, values in zip(batches, kept, strict=True) if values is None]
        cost = sum((batch.cost for batch in fresh), Cost())
        if self.max_cost is not None:
            BudgetExceeded.check(cost, self._spent, self.max_cost)
        drawn = (sample(batch, random) for batch in fresh)
        results = [next(drawn) if values is None else values for values in kept]
        self._spent += cost
        for pair in zip(batches, results, strict=True):
            # The callbacks run latest first, so inserting at 0 restores the original order.
            on_call_failure(partial(self._kept.insert, 0, pair))
        return [values.copy() for values in results]

    def _take_kept(self, batch: Batch) -> np.ndarray | None:
        """Remove and return what a failed call measured for this batch, as `Braket` would reuse."""
        settings = np.arange(batch.size)
        for place, (other, _) in enumerate(self._kept):
            alike = other.size == batch.size and other.packing == batch.packing
            if alike and np.array_equal(other.angles(settings), batch.angles(settings)):
                return self._kept.pop(place)[1]
        return None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kept": []}

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self._spec.name!r}, shots={self.shots}, "
            f"gradient={self.gradient!r})"
        )


class IonQEmulator(Emulator):
    """An `Emulator` whose device is IonQ's Forte-1 unless another is given.

    Examples:
        >>> IonQEmulator()
        IonQEmulator('Forte-1', shots=100, gradient='parameter-shift')
    """

    def __init__(
        self,
        device: str | DeviceSpec = "Forte-1",
        shots: int = 100,
        gradient: str = "parameter-shift",
        *,
        max_cost: float | None = None,
        seed: int | None = None,
        **planning: bool,
    ) -> None:
        super().__init__(device, shots, gradient, max_cost=max_cost, seed=seed, **planning)
