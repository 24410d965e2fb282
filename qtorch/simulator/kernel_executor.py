"""The executor for ordinary tensors on the CPU: kernels that numba compiles."""

from collections.abc import Sequence

from torch import Tensor

from qtorch.simulator.autograd import Kernel, TensorType, fits_kernel
from qtorch.simulator.executor import Plan, PlanRun
from qtorch.simulator.statevector.state_plan import StatePlan


class KernelExecutor:
    """Runs a plan as one autograd node. See `Executor`."""

    def accepts(self, plan: Plan, leaves: Sequence[Tensor]) -> bool:
        return fits_kernel(leaves)

    def prepare(self, run: PlanRun, leaves: Sequence[TensorType]) -> Kernel:
        # Imported here, so that a model on a GPU never waits for numba.
        from qtorch.simulator.launch import DensityKernel, StateKernel
        from qtorch.simulator.wide_launch import WideKernel, is_quicker_wide

        if not isinstance(run.plan, StatePlan):
            return DensityKernel(run, leaves)
        return (WideKernel if is_quicker_wide(run) else StateKernel)(run, leaves)
