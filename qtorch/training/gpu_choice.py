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
    rows = batch[0]
    positions = math.prod(batch[2:])  # A convolution uses a weight at each position.
    products = rows * positions * sum(each.numel() for each in network.parameters())
    amplitudes = rows * max(map(_amplitudes_of_a_row, network.modules()))
    return products >= _LEAST_PRODUCTS or amplitudes > MAX_CPU_WORK


def _amplitudes_of_a_row(module: nn.Module) -> int:
    if isinstance(module, FourierQNN):
        return module.groups << module.num_qubits
    return 1 << len(module.qnode.device.wires or ()) if isinstance(module, TorchLayer) else 0
