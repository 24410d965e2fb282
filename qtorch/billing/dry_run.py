"""The bill of a model that is run for its price alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node

from qtorch.billing.cost import Cost


class DryRun:
    """Collects what each measurement would cost, and what its gradients would.

    A bill depends on shapes and on which tensors need gradients, never on values.

    Attributes:
        forward_costs: By backend.
        backward_costs: By the autograd node of each measurement's placeholders.
        first_programs: For each measurement, a function that gives one copy of its first circuit.
    """

    def __init__(self) -> None:
        self.forward_costs: dict[Any, Cost] = defaultdict(Cost)
        self.backward_costs: dict[Node, Cost] = {}
        self.first_programs: list[Callable[[], Any]] = []

    def backward_cost(self, outputs: Sequence[object]) -> Cost:
        """The bill for a backward pass from a model's outputs, found without running one."""
        tensors = [output for output in outputs if isinstance(output, Tensor)]
        # A dataclass or a distribution hides its tensors, so any measurement may lie behind it.
        is_plain = all(isinstance(each, Tensor | Number | str | None) for each in outputs)
        if not (tensors and is_plain):
            return sum(self.backward_costs.values(), Cost())
        reached = {tensor.grad_fn for tensor in tensors if tensor.grad_fn}
        frontier = list(reached)
        while frontier:
            found = {node for node, _ in frontier.pop().next_functions if node} - reached
            reached |= found
            frontier += found
        return sum((cost for node, cost in self.backward_costs.items() if node in reached), Cost())
