"""What tasks cost."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Protocol

from qtorch.messages import counted


class Prices(Protocol):
    """What a device charges, in US dollars."""

    @property
    def task_price(self) -> float: ...
    @property
    def shot_price(self) -> float: ...


# Sums are rounded to a millionth of a dollar, so that $8.30 three times fits a cap of $24.90.
_DECIMALS = 6


def exact_dollars(amount: float) -> str:
    """A sum with its fractions of a cent, so that two sums that differ never read the same.

    Examples:
        >>> exact_dollars(49.8 + 8.3), exact_dollars(0.3425)
        ('$58.10', '$0.3425')
    """
    text = f"${float(amount):,.{_DECIMALS}f}"
    return re.sub(r"(\.\d\d\d*?)0*$", r"\1", text)


@dataclass(frozen=True)
class Cost:
    """A bill. Costs can be added, subtracted and multiplied by a whole number.

    Attributes:
        dollars: US dollars.
        tasks: Braket tasks, each of which pays the task fee.
        circuits: Programs sent to the device, after packing.
        shots: Shots of all those programs together.

    Examples:
        >>> print(2 * Cost(8.3, tasks=1, circuits=1, shots=100))
        $16.60 (2 tasks, 2 circuits, 200 shots)
    """

    dollars: float = 0.0
    tasks: int = 0
    circuits: int = 0
    shots: int = 0

    @classmethod
    def priced(cls, spec: Prices, tasks: int, circuits: int, shots: int) -> Cost:
        """The bill for these totals on a device."""
        dollars = tasks * spec.task_price + shots * spec.shot_price
        return cls(round(dollars, _DECIMALS), tasks, circuits, shots)

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            round(self.dollars + other.dollars, _DECIMALS),
            self.tasks + other.tasks,
            self.circuits + other.circuits,
            self.shots + other.shots,
        )

    def __sub__(self, other: Cost) -> Cost:
        return self + other * -1

    def __mul__(self, times: int) -> Cost:
        dollars = round(self.dollars * times, _DECIMALS)
        return Cost(dollars, self.tasks * times, self.circuits * times, self.shots * times)

    __rmul__ = __mul__

    def exceeds(self, cap: float) -> bool:
        """Whether the bill passes a cap, which is rounded as the bill is."""
        return self.dollars > round(float(cap), _DECIMALS)

    def exactly(self) -> str:
        """The bill with its fractions of a cent, for a message that compares it with a cap."""
        return f"{exact_dollars(self.dollars)} ({self._counts()})"

    def __str__(self) -> str:
        return f"${self.dollars:,.2f} ({self._counts()})"

    def _counts(self) -> str:
        counts = {"task": self.tasks, "circuit": self.circuits, "shot": self.shots}
        return ", ".join(counted(n, noun) for noun, n in counts.items())


class BudgetExceeded(RuntimeError):
    """A call would take a backend past its `max_cost`, so it was refused.

    Examples:
        >>> import qtorch, torch
        >>> layer = qtorch.FourierQNN(1, backend=qtorch.backends.Emulator("Forte-1", max_cost=5))
        >>> try:
        ...     layer(torch.zeros(1))
        ... except BudgetExceeded as refusal:
        ...     print(str(refusal)[:26])
        This call would cost $8.30
    """

    @classmethod
    def check(cls, cost: Cost, spent: Cost, max_cost: float, credit: float = 0.0) -> None:
        """Refuse a cost that passes the cap, `credit` dollars of which are already paid."""
        needed = cost - Cost(credit)
        if needed.dollars > 0 and (spent + needed).exceeds(max_cost):
            raise cls.refusing(cost, spent.dollars, max_cost)

    @classmethod
    def refusing(cls, cost: Cost, spent: float, max_cost: float) -> BudgetExceeded:
        """The error for a call of this cost on a backend that has spent so many dollars."""
        left = max(float(max_cost) - spent, 0)
        return cls(
            f"This call would cost {cost.exactly()}, but only {exact_dollars(left)} of "
            f"max_cost={exact_dollars(max_cost)} is left, so it was not submitted. Raise max_cost, "
            "or use fewer shots, fewer rows or a cheaper gradient; qtorch.estimate_cost prices a "
            "call."
        )
