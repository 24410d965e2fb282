"""Whether a model is large enough to train sooner on a GPU than on the CPU."""

import math
from collections.abc import Sequence

from torch import nn

from qtorch.layers.fourier import FourierQNN
from qtorch.layers.torch_layer import TorchLayer
from qtorch.simulator.placement import MAX_CPU_WORK

#: A step with this many products in its forward pass takes a CPU about as long as a GPU's launches.
_LEAST_PRODUCTS = 2**25


def gains_from_gpu(network: nn.Module, batch: Sequence[int]) -> bool:
    """An estimate for batches of this shape, from sizes alone, so that nothing is run."""
    rows, positions = batch[0], math.prod(batch[2:])
    products = rows * sum(_products_of_a_row(each, positions) for each in network.modules())
    amplitudes = rows * max(map(_amplitudes_of_a_row, network.modules()))
    return products >= _LEAST_PRODUCTS or amplitudes > MAX_CPU_WORK


def _products_of_a_row(module: nn.Module, positions: int) -> int:
    weights = sum(each.numel() for each in module.parameters(recurse=False))
    uses_each_position = isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d)
    return weights * positions if uses_each_position else weights


def _amplitudes_of_a_row(module: nn.Module) -> int:
    """A circuit whose width only a call would show counts as small."""
    if isinstance(module, FourierQNN):
        return module.groups << module.num_qubits
    if not isinstance(module, TorchLayer):
        return 0
    device = module.qnode.device
    return (4 if device.name == "default.mixed" else 2) ** len(device.wires or ())
