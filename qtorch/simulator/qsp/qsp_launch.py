"""Calling the QSP kernels, which trust the sizes and addresses that they are given."""

import copy
import functools
import importlib
from abc import abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from qtorch._torch import is_only_vmap_and_grad, is_transformed
from qtorch.simulator.autograd import Kernel
from qtorch.simulator.func_transforms import mapped_reference, under_transforms
from qtorch.simulator.hosted_kernel import HostedKernel
from qtorch.simulator.placement import goes_to_cpu
from qtorch.threads import on_threads

#: A thread is worth starting for this many steps of a recurrence on one number: about 0.3 ms.
_WORK_FOR_A_THREAD = 1 << 20
_PRECISIONS = (torch.float32, torch.float64)


def thread_count(work: int) -> int:
    """How many threads should share this many steps."""
    worthwhile = work // _WORK_FOR_A_THREAD
    return min(torch.get_num_threads(), worthwhile) if worthwhile > 1 else 1


def launch(module: str, function: str, dtype: torch.dtype, parts: int, *arguments: int) -> None:
    """Run a function of a module in `loops` once for each part, on a thread each."""
    kernel = _kernel(module, function, dtype)
    if parts == 1:
        kernel(0.0, 0, 1, *arguments)
    else:
        on_threads([functools.partial(kernel, 0.0, k, parts, *arguments) for k in range(parts)])


@functools.cache
def _kernel(module: str, function: str, dtype: torch.dtype) -> Callable[..., None]:
    # Imported only now, because numba takes longer to load than the rest of qtorch.
    from qtorch.simulator.simd.jit import compiled

    source = importlib.import_module(f"qtorch.simulator.qsp.loops.{module}")
    return compiled(getattr(source, function), dtype)


class CheckedKernel(Kernel):
    """A kernel made for one call. Unsupported dtypes and shapes fall back on `reference`."""

    #: How many threads run the kernel, and then the numbers that it takes before its addresses.
    sizes: tuple[int, ...]

    @abstractmethod
    def launch_sizes(self, *tensors: Tensor) -> tuple[int, ...]:
        """The `sizes` for these tensors, or nothing if their shapes do not suit the kernel."""

    def __call__(self, *tensors: Tensor) -> Tensor:
        dtype, device = tensors[0].dtype, tensors[0].device
        if dtype not in _PRECISIONS or not tensors[0].numel():
            return self.reference(*tensors)
        for tensor in tensors:
            if tensor.dtype is not dtype:
                return self.reference(*tensors)
        is_hosted = not tensors[0].is_cpu and goes_to_cpu(device, self.work(*tensors))
        if is_transformed():
            reaches_cpu = is_hosted or tensors[0].is_cpu
            return self.transformed(*tensors) if reaches_cpu else self.reference(*tensors)
        self.sizes = self.launch_sizes(*tensors)
        if not self.sizes:
            return self.reference(*tensors)
        if is_hosted:
            return HostedKernel(self, device)(*tensors)
        return Kernel.__call__(self, *tensors)

    def transformed(self, *tensors: Tensor) -> Tensor:
        """The result under a transform or a compiler, of work that is for the CPU."""
        # These references take few operations, so a kernel would gain nothing on small gradients.
        if is_only_vmap_and_grad(reverse_passes=0):
            return under_transforms(self, tensors)
        return self.reference(*tensors)

    def work(self, *tensors: Tensor) -> int:
        """The call's size for `goes_to_cpu`: the amplitudes of a circuit that costs as much."""
        return tensors[0].numel()

    def mapped(self, size: int, is_mapped: Sequence[bool], *tensors: Tensor) -> Tensor:
        """See `Mappable`. The first tensor has rows, which the others serve alike."""
        if any(is_mapped[1:]):
            return mapped_reference(self, is_mapped, tensors)
        # A new kernel, since this one's sizes must last until its backward pass.
        rows = copy.deepcopy(self)(tensors[0].flatten(0, 1), *tensors[1:])
        return rows.unflatten(0, tensors[0].shape[:2])
