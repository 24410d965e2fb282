"""Whether a model on an accelerator is simulated there, or on the CPU's kernels.

In plain torch a circuit takes a few launches for each gate, however small its states. Until their
arithmetic outweighs those launches, two transfers and the CPU's kernel are quicker.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from qtorch._torch import is_exporting, is_transformed, mark_constant_result
from qtorch.checks import check_choice
from qtorch.maths.float64 import CPU, float64_device

#: The CPU takes calls of up to this many amplitudes: a gate then costs it about as much as a GPU's
#: launches for one. This is an estimate, which no GPU has confirmed.
MAX_CPU_WORK = 2**18


class simulate_on:
    """Choose where the circuits of models on an accelerator are simulated, for the whole process.

    It takes effect at once. As a `with` block it restores the earlier choice at the end. Results
    and gradients are always on the model's device.

    Args:
        place: `"cpu"`, `"device"` or the default `"auto"`, which sends small work to the CPU. A
            device without float64 always uses the CPU.

    Examples:
        >>> import qtorch
        >>> with simulate_on("device"):
        ...     qtorch.FourierQNN(1)(torch.rand(4, 1)).shape
        torch.Size([4, 1])
    """

    chosen = "auto"

    def __init__(self, place: Literal["auto", "cpu", "device"]) -> None:
        check_choice("place", place, ("auto", "cpu", "device"))
        self._before, simulate_on.chosen = simulate_on.chosen, place

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        simulate_on.chosen = self._before


def goes_to_cpu(device: torch.device, work: int) -> bool:
    """Whether the CPU takes a call of this many amplitudes from another device."""
    if device.type in ("cpu", "meta"):
        return False
    if float64_device(device) != device:
        return True
    if is_exporting() or _may_be_captured(device):
        return False
    return simulate_on.chosen == "cpu" or (simulate_on.chosen == "auto" and work <= MAX_CPU_WORK)


def _may_be_captured(device: torch.device) -> bool:
    """Whether this may be the capture of a CUDA graph, which would leave out the CPU's work.

    A capture runs on a side stream. So does its warm-up, which must build the device's tables.
    """
    is_cuda = device.type == "cuda"
    return is_cuda and torch.cuda.current_stream(device) != torch.cuda.default_stream(device)


mark_constant_result(_may_be_captured)


def through_cpu(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """A function's result on the CPU, for tensors of another device, and then on that device."""
    return function(*moved(tensors, CPU)).to(tensors[0].device)


def moved(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Copies on another device. Those of one dtype share a transfer, and so do their gradients."""
    if is_transformed():  # Joining them would make each vary wherever one of them does.
        return [each.to(device) for each in tensors]
    places = defaultdict(list)
    for place, each in enumerate(tensors):
        places[each.dtype, each.device].append(place)
    copies = list(tensors)
    for alike in places.values():
        joined = torch.cat([tensors[place].reshape(-1) for place in alike]).to(device)
        parts = joined.split([tensors[place].numel() for place in alike])
        for place, part in zip(alike, parts, strict=True):
            copy = part.view(tensors[place].shape)
            copies[place] = copy if tensors[place].requires_grad else copy.detach()
    return copies


def moved_gradients(grads: Sequence[Tensor | None], device: torch.device) -> list[Tensor | None]:
    """`moved`, for a list in which some are missing."""
    copies = iter(moved([each for each in grads if each is not None], device))
    return [None if each is None else next(copies) for each in grads]
