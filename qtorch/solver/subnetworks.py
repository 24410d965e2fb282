"""The smaller networks inside a network.

Spare nodes add parameters that the data do not determine, which slows a fit and makes it
inaccurate between rows. So the search tries narrow and shallow subnetworks first, and the
activations that they do not use stay at zero.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from qtorch.maths.factorisation import Array
from qtorch.solver.series_network import Layer, Network


@dataclass(frozen=True)
class Subnetwork:
    """The first `widths[k]` outputs of each layer k of `whole`; any later layer is the identity."""

    whole: Network
    widths: tuple[int, ...]

    def slots(self) -> list[NDArray[np.intp]]:
        """For each layer, the fewest slots that span the same functions as all of its slots."""
        chosen = []
        inputs = self.whole[0].reads.max() + 1
        for layer, width in zip(self.whole, self.widths, strict=False):
            kept = []
            for node in range(inputs):
                readers = np.flatnonzero(layer.reads == node)
                triangle, order = linalg.qr(layer.mix[:width, readers], mode="r", pivoting=True)
                rank = np.count_nonzero(np.abs(triangle.diagonal()) > 1e-9)
                kept.extend(readers[order[: max(rank, 1)]])
            chosen.append(np.sort(kept))
            inputs = width
        return chosen

    def draw(self, degree: int, decay: float, sparse: bool, random: np.random.Generator) -> Network:
        """The subnetwork with random series, in which each order is `decay` times the one before.

        With `sparse`, one slot of each input is far stronger than its others.
        """
        scales = decay ** np.maximum(np.arange(degree + 1) - 1, 0)
        layers = []
        for layer, width, slots in zip(self.whole, self.widths, self.slots(), strict=False):
            mix = layer.mix[:width, slots]
            series = random.normal(size=(len(slots), degree + 1)) * scales
            if sparse:
                reads, priorities = layer.reads[slots], random.random(len(slots))
                highest = np.where(reads[:, None] == reads, priorities, 0).max(1)
                series[priorities < highest] /= 20
            layers.append(Layer(series, layer.reads[slots], _normalised(mix), np.zeros(width)))
        layers[-1].series.fill(0)
        return layers

    def restricted(self, network: Network) -> Network:
        """`network` on this subnetwork's slots alone. The subnetwork must have every node."""
        return [
            _rewired(layer, layer.reads[slots], layer.mix[:, slots])
            for layer, slots in zip(network, self.slots(), strict=True)
        ]

    def without(self, network: Network, position: int, node: int) -> tuple["Subnetwork", Network]:
        """A narrower subnetwork, and `network` on it, less one output of the layer `position`."""
        widths = list(self.widths)
        widths[position] -= 1
        layers = list(network)
        if widths[position] == widths[-1] == 1:  # The rest is a function of one variable.
            last = layers[position + 1]
            layers[position + 1 :] = [Layer(last.series, last.reads, last.mix[:1], last.bias[:1])]
            widths[position + 1 :] = [1]
        narrower = Subnetwork(self.whole, tuple(widths))
        before, after = layers[position : position + 2]
        kept, read = np.arange(len(before.mix)) != node, after.reads != node
        reads = np.where(after.reads > node, after.reads - 1, after.reads)[read]
        layers[position] = Layer(before.series, before.reads, before.mix[kept], before.bias[kept])
        layers[position + 1] = Layer(after.series[read], reads, after.mix[:, read], after.bias)
        return narrower, [
            _rewired(layer, whole.reads[slots], _normalised(whole.mix[: len(layer.mix), slots]))
            for layer, whole, slots in zip(layers, self.whole, narrower.slots(), strict=False)
        ]

    def embed(self, network: Network) -> Network:
        """The same function as a network of the whole's shape.

        A layer of one series may follow those of the subnetwork.
        """
        layers = []
        for position, (whole, slots) in enumerate(zip(self.whole, self.slots(), strict=False)):
            layer, width = network[position], self.widths[position]
            series = np.zeros((len(whole.reads), layer.count))
            series[slots] = layer.series
            gain, bias = np.zeros((2, len(whole.mix)))
            gain[:width], bias[:width] = row_gains(layer.mix, whole.mix[:width, slots]), layer.bias
            layers.append(Layer(series, whole.reads, gain[:, None] * whole.mix, bias))
        for whole in self.whole[len(layers) :]:
            slot = np.where(whole.reads == 0, np.abs(whole.mix[0]), 0).argmax()
            coefficients = network[-1].series[0] if len(layers) < len(network) else np.array([0, 1])
            series, mix = np.zeros((len(whole.reads), len(coefficients))), np.zeros_like(whole.mix)
            series[slot], mix[0] = coefficients, whole.mix[0] / whole.mix[0, slot]
            layers.append(Layer(series, whole.reads, mix, np.zeros(len(mix))))
        return layers


def _normalised(mix: Array) -> Array:
    return mix / np.abs(mix).max()


def _rewired(layer: Layer, reads: NDArray[np.intp], mix: Array) -> Layer:
    """The least-squares approximation of `layer` with the slots that `reads` and `mix` give."""
    series = np.empty((len(reads), layer.count))
    for node in np.unique(reads):
        old, new = layer.reads == node, reads == node
        series[new] = np.linalg.lstsq(mix[:, new], layer.mix[:, old] @ layer.series[old])[0]
    return Layer(series, reads, mix, layer.bias)


def row_gains(scaled: NDArray[np.float64], mix: NDArray[np.float64]) -> NDArray[np.float64]:
    """The factor by which each row of `scaled` is that of `mix`."""
    return np.vecdot(scaled, mix) / np.vecdot(mix, mix)


def subnetworks(whole: Network) -> list[Subnetwork]:
    """The subnetworks worth trying, from the smallest to the whole."""
    *hidden, outputs = (len(layer.mix) for layer in whole)
    shapes = {(*hidden, outputs)}
    depths = range(len(hidden) + 1) if outputs == 1 else [len(hidden)]
    for cap in (1, 2, 3, 4, 8, 16, 32, 64):
        for depth in depths:
            widths = [min(width, cap) for width in hidden[:depth]]
            # After a layer of one node the rest is a function of one variable: one series will do.
            if 1 not in widths[:-1] or outputs > 1:
                shapes.add((*widths, outputs))
                if depth > 1 and outputs == 1:
                    shapes.add((*widths[:-1], 1, 1))
    found = [Subnetwork(whole, shape) for shape in sorted(shapes)]
    return sorted(found, key=lambda subnet: sum(map(len, subnet.slots())))
