"""What a device can run, what it charges and how noisy it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_IONQ_GATES = "x y z h s si t ti v vi rx ry rz cnot swap xx yy zz"


class DeviceLimitError(ValueError):
    """The device cannot run what was asked of it, so nothing was submitted.

    Examples:
        >>> import qtorch
        >>> try:
        ...     qtorch.backends.Emulator("Forte-1", shots=10)
        ... except DeviceLimitError as refusal:
        ...     print(refusal)
        shots=10 is outside the range of Forte-1. Choose from 100 to 5,000.
    """


class Calibration(NamedTuple):
    """The fidelities of single qubits and couplers. A pair has its lower qubit first.

    Attributes:
        readout_biases: By how much a qubit is more often misread when it is 1 than when it is 0.
    """

    gates: Mapping[tuple[int, ...], float]
    readouts: Mapping[int, float]
    readout_biases: Mapping[int, float] | None = None


@dataclass(frozen=True, kw_only=True)
class DeviceSpec:
    """The facts about a device that planning and emulation need.

    Attributes:
        name: What messages call the device.
        qubits: The widest program.
        gates: The Braket gate names that it accepts.
        max_gates: The most gates in a program.
        min_shots: The fewest shots of a program.
        max_shots: The most shots of a program.
        task_price: US dollars a task.
        shot_price: US dollars a shot.
        set_programs: The most programs in a task; 1 on a device without program sets.
        set_shots: The most shots of all programs in a program set together.
        debias_shots: The fewest shots with debiasing, or None on a device without it.
        one_qubit_fidelity: The average fidelity of a one-qubit gate.
        two_qubit_fidelity: The average fidelity of a two-qubit gate.
        readout_fidelity: The chance that a qubit is read correctly.
        couplers: The pairs of qubits that share gates on a lattice, or None if all pairs do.
        native_gates: The gates that it runs as they are, which a lattice and any circuit with
            barriers need: `cz` with `prx`, `cz` with `rx` and `rz`, or `zz` with `gpi2`.
        calibration: Fidelities of a lattice's own qubits and couplers, which replace the averages.

    Examples:
        >>> import qtorch
        >>> spec = DeviceSpec(name="Ideal", qubits=20, task_price=0.3, shot_price=0.001)
        >>> qtorch.backends.Emulator(spec).device_spec.qubits
        20
    """

    name: str
    qubits: int
    gates: frozenset[str] = frozenset(_IONQ_GATES.split())
    max_gates: int = 2000
    min_shots: int = 100
    max_shots: int = 5000
    task_price: float
    shot_price: float
    set_programs: int = 1
    set_shots: int = 100_000
    debias_shots: int | None = None
    one_qubit_fidelity: float = 1.0
    two_qubit_fidelity: float = 1.0
    readout_fidelity: float = 1.0
    couplers: tuple[tuple[int, int], ...] | None = field(default=None, repr=False)
    native_gates: frozenset[str] = field(default=frozenset({"prx", "cz"}), repr=False)
    calibration: Calibration | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        if self.couplers is not None:  # A spec is a cache key, so it must be hashable.
            object.__setattr__(self, "couplers", tuple((a, b) for a, b in self.couplers))

    @property
    def labels(self) -> list[int]:
        """The qubits of a lattice that have a coupler."""
        return sorted({qubit for pair in self.couplers or () for qubit in pair})

    def gate_fidelity(self, *qubits: int) -> float:
        """The fidelity of a gate on this qubit or pair."""
        mean = self.one_qubit_fidelity if len(qubits) == 1 else self.two_qubit_fidelity
        return self.calibration.gates.get(tuple(sorted(qubits)), mean) if self.calibration else mean

    def reading_fidelity(self, qubit: int) -> float:
        """The chance that this qubit is read correctly."""
        mean = self.readout_fidelity
        return self.calibration.readouts.get(qubit, mean) if self.calibration else mean

    def misreads(self, qubit: int) -> tuple[float, float]:
        """The chances that this qubit's 0 is read as 1, and its 1 as 0."""
        biases = self.calibration and self.calibration.readout_biases
        mean, bias = 1 - self.reading_fidelity(qubit), (biases or {}).get(qubit, 0.0)
        return max(0, mean - bias / 2), max(0, mean + bias / 2)

    def check_shots(self, shots: int, debias: bool) -> None:
        """Refuse a number of shots, or debiasing, that the device does not offer."""
        if not self.min_shots <= shots <= self.max_shots:
            raise DeviceLimitError(
                f"shots={shots} is outside the range of {self.name}. "
                f"Choose from {self.min_shots:,} to {self.max_shots:,}."
            )
        if debias and self.debias_shots is None:
            raise DeviceLimitError(f"{self.name} does not offer debiasing. Use debias=False.")
        if debias and self.debias_shots and shots < self.debias_shots:
            price = self.task_price + self.debias_shots * self.shot_price
            raise DeviceLimitError(
                f"Debiasing on {self.name} needs at least {self.debias_shots:,} shots, but "
                f"shots={shots}. Use shots={self.debias_shots} (${price:,.2f} a circuit) or "
                "debias=False."
            )
