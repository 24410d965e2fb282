"""Checking the price of a whole call of qtorch's own networks, before the first layer runs.

Such a network calls each of its layers once, on all rows. So the price follows from the layers
alone, and neither the network nor a hook runs twice.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from torch import Tensor, nn

from qtorch.backends.backend import Backend
from qtorch.billing.account import as_one_call
from qtorch.layers.quantum_layer import QuantumLayer

Network = TypeVar("Network", bound=nn.Module)


def priced_first(
    forward: Callable[[Network, Tensor], Tensor],
) -> Callable[[Network, Tensor], Tensor]:
    """Decorate the `forward` of a network that calls each of its quantum layers once.

    The network's optional `repeated_layers` maps a layer to its rows for each row of the input.
    """

    @functools.wraps(forward)
    def priced(self: Network, x: Tensor) -> Tensor:
        billed = [(layer, layer.backend) for layer in _stages(self) if layer.backend.billed]
        if not billed:
            return forward(self, x)
        repeats = getattr(self, "repeated_layers", {})
        return priced_as_one_call(billed, x, lambda: forward(self, x), repeats)

    return priced


def priced_as_one_call(
    billed: Sequence[tuple[QuantumLayer, Backend]],
    x: Tensor,
    compute: Callable[[], Tensor],
    repeats: Mapping[nn.Module, int] | None = None,
) -> Tensor:
    """`compute()`, if all these layers fit their devices and budgets with the rows of `x`."""

    def rehearse() -> None:
        for layer, backend in billed:
            rows = x.shape[:-1].numel() * (repeats or {}).get(layer, 1)
            layer.run_on(backend, x.new_zeros(()).expand(rows, layer.in_features))

    # A single layer checks its own price before it pays.
    return compute() if len(billed) == 1 else as_one_call(compute, billed[0][1], rehearse)


def _stages(network: nn.Module) -> Iterator[QuantumLayer]:
    for child in network.children():
        if isinstance(child, QuantumLayer) and not child.is_stack:
            yield child
        else:
            yield from _stages(child)
