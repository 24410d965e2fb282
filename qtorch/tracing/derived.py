"""The parts of a traced call that torch works out, before the circuit runs and after it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from qtorch.ir.expressions import Leaf
from qtorch.ir.node_values import NodeValues
from qtorch.ir.traced_circuit import TracedCircuit

Derivation: TypeAlias = Callable[..., Tensor]

DERIVATIONS: list[Derivation] = []


def derivation(function: Derivation) -> Derivation:
    """Mark a function of `(*, parameters)` that is too costly as nodes. Its result is a leaf.

    The tracer sees it as a single torch call, and a trace calls it again each time.
    """
    DERIVATIONS.append(torch.overrides.wrap_torch_function(lambda *tensors: tensors)(function))
    return DERIVATIONS[-1]


class DerivedLeaf(NamedTuple):
    """A leaf that is a function of some nodes, which themselves read no such leaf."""

    function: Derivation
    nodes: Sequence[int]


class DerivedLeaves:
    """Works out these leaves of a circuit, given by their numbers. Alike ones take one call."""

    def __init__(self, circuit: TracedCircuit, derived: dict[int, DerivedLeaf]) -> None:
        groups = defaultdict(list)
        for number, (function, nodes) in derived.items():
            groups[function, len(nodes), circuit.leaves[number].per_row].append(number)
        given = (Leaf(False, 0) if k in derived else leaf for k, leaf in enumerate(circuit.leaves))
        circuit = replace(circuit, leaves=tuple(given), assumptions=())
        self._groups = [
            (function, per_row, ks, NodeValues(circuit, (n for k in ks for n in derived[k].nodes)))
            for (function, _, per_row), ks in groups.items()
        ]

    def filled_in(self, given: Sequence[Tensor], copies: int) -> list[Tensor]:
        """All leaves, from a list that has empty tensors for the derived ones."""
        leaves, rows = list(given), given[0].shape[:-1].numel()
        for function, per_row, numbers, nodes in self._groups:
            values = nodes.by_copy(given, rows, copies).expand(rows if per_row else 1, -1, -1)
            results = function(values.unflatten(-1, (len(numbers), -1)).movedim(2, 0))
            for number, result in zip(numbers, results.contiguous(), strict=True):
                leaves[number] = result
        return leaves


class TrainedFactors:
    """The factors of the circuit's last outputs, as nodes, and the results that those add to."""

    def __init__(self, circuit: TracedCircuit, columns: list[int], nodes: list[int]) -> None:
        self._outputs, self._columns = circuit.outputs, columns
        self._nodes = NodeValues(replace(circuit, assumptions=()), nodes)

    def results(self, outputs: Tensor, leaves: Sequence[Tensor], shape: tuple[int, ...]) -> Tensor:
        """`(*, *shape)` for one copy, from `(*, copies * outputs)`. Copies lie side by side."""
        leading, copies = outputs.shape[:-1], outputs.shape[-1] // self._outputs
        factors = self._nodes.by_copy(leaves, leading.numel(), copies)
        results = weighted(outputs.reshape(-1, copies, self._outputs), self._columns, factors)
        return results.reshape((*leading, *(shape if copies == 1 else [-1])))


def weighted(outputs: Tensor, columns: Sequence[int], factors: Tensor) -> Tensor:
    """The first outputs, with each of the last ones times its factor added to its column."""
    results, means = outputs.tensor_split([-len(columns)], -1)
    places = torch.tensor(columns, device=means.device)
    return results.index_add(-1, places, means * factors.to(means))
