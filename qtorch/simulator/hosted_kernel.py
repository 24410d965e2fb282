"""A kernel on the CPU as one autograd node of another device's graph."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qtorch._torch import is_batched_gradient, is_transformed
from qtorch.maths.float64 import CPU
from qtorch.simulator.autograd import Kernel, fits_kernel
from qtorch.simulator.placement import moved, moved_gradients, through_cpu


class HostedKernel(Kernel):
    """Each of its passes makes one transfer to the CPU, and one back."""

    def __init__(self, kernel: Kernel, device: torch.device) -> None:
        self._kernel, self._device = kernel, device

    def __call__(self, *tensors: Tensor) -> Tensor:
        is_one_device = all(each.device == self._device for each in tensors)
        if is_transformed() or not (is_one_device and all(map(_is_ordinary_on_cpu, tensors))):
            return self.reference(*tensors)
        return self.launch(*tensors)

    def reference(self, *tensors: Tensor) -> Tensor:
        return through_cpu(self._kernel, *tensors)

    def can_read(self, grad: Tensor) -> bool:
        return not (is_transformed() or is_batched_gradient(grad)) and _is_ordinary_on_cpu(grad)

    def forward(self, tensors: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        on_cpu = moved(tensors, CPU)
        result, *kept = self._kernel.forward(on_cpu, keep)
        return result.to(self._device), *on_cpu, *kept

    def backward(
        self, grad: Tensor, needed: Sequence[bool], saved: Sequence[Tensor]
    ) -> list[Tensor | None]:
        [on_cpu] = moved([grad], CPU)
        grads = self._kernel.backward(on_cpu, needed, saved[len(needed) :])
        return moved_gradients(grads, self._device)


def _is_ordinary_on_cpu(tensor: Tensor) -> bool:
    """Whether a copy would have memory that a kernel can read, as that of a fake tensor has not."""
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return is_plain or fits_kernel([tensor.new_empty(0, device=CPU)])
