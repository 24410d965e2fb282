"""Simulating a traced circuit: the one dispatcher of executors."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from qtorch._torch import is_functional_or_forward, is_only_vmap_and_grad
from qtorch.ir.traced_circuit import Job
from qtorch.maths.float64 import CPU, float64_device
from qtorch.simulator.autograd import Kernel, TensorType, fits_kernel, tensor_type
from qtorch.simulator.executor import Executor, Plan, PlanRun
from qtorch.simulator.func_transforms import under_transforms
from qtorch.simulator.hosted_kernel import HostedKernel
from qtorch.simulator.kernel_executor import KernelExecutor
from qtorch.simulator.measured_gradients import with_measured_gradients
from qtorch.simulator.placement import goes_to_cpu, moved, through_cpu
from qtorch.simulator.schedule import Schedule, make_schedule
from qtorch.simulator.shots import ShotNoise
from qtorch.simulator.stacked_jobs import run_stacked
from qtorch.simulator.torch_executor import TorchExecutor

_KERNELS = KernelExecutor()
#: A plan runs on the first of these that accepts it.
EXECUTORS: list[Executor] = [_KERNELS, TorchExecutor()]


def dispatch(run: PlanRun, leaves: Sequence[Tensor]) -> Callable[..., Tensor]:
    """The function that gives a run's results, for leaves like these."""
    executor = next(each for each in EXECUTORS if each.accepts(run.plan, leaves))
    return _prepared(executor, run, *map(tensor_type, leaves))


@functools.lru_cache(maxsize=256)
def _prepared(executor: Executor, run: PlanRun, *leaves: TensorType) -> Callable[..., Tensor]:
    run.check_size()
    return executor.prepare(run, leaves)


@dataclass
class KernelOfPlan:
    """A `KernelMaker` for leaves and results in the shapes of a job."""

    plan: Plan
    state_dtype: torch.dtype | None

    def __call__(
        self, leaves: Sequence[Tensor], shape: Sequence[int], dtype: torch.dtype
    ) -> Kernel:
        run = PlanRun(self.plan, shape[0], shape[1], tuple(shape), dtype, self.state_dtype)
        return cast(Kernel, _prepared(_KERNELS, run, *map(tensor_type, leaves)))


@dataclass
class Simulation:
    """A job on the engine, with the shots to draw, if any. Call it with the job's leaves."""

    job: Job
    shots: ShotNoise | None = None

    def __call__(self, leaves: Sequence[Tensor]) -> Tensor:
        is_hosted = not leaves[0].is_cpu and goes_to_cpu(leaves[0].device, self._work())
        if (is_hosted or leaves[0].is_cpu or self.shots) and is_only_vmap_and_grad():
            shots = self.shots
            if shots and not is_only_vmap_and_grad(reverse_passes=0):
                shots = shots.in_gradient()  # The backward pass calls the job again.
            return under_transforms(_MappableJob(self.job, shots), leaves)
        if not is_hosted:
            return self.on_own_device(*leaves)
        if kernel := self._kernel_on_cpu(leaves):
            return HostedKernel(kernel, leaves[0].device)(*leaves)
        return through_cpu(self.on_own_device, *leaves)

    def on_own_device(self, *leaves: Tensor) -> Tensor:
        """The results, from the executors for the leaves' own device."""
        job, shots = self.job, self.shots
        if shots and shots.measures_gradients and _may_be_differentiated(leaves):
            return with_measured_gradients(_simulate, job, shots, leaves)
        schedule = self._schedule(leaves[0].device)
        # A kernel can write the final shape itself, which saves a small step an autograd node.
        if plan := schedule.only_plan:
            return self._dispatch(plan, job.shape, leaves)(*leaves)

        def run_plan(plan: Plan) -> Tensor:
            return self._dispatch(plan, (job.rows, job.copies, plan.columns), leaves)(*leaves)

        return schedule.outputs(run_plan, self.shots).reshape(job.shape)

    def _dispatch(
        self, plan: Plan, shape: tuple[int, ...], leaves: Sequence[Tensor]
    ) -> Callable[..., Tensor]:
        job = self.job
        run = PlanRun(plan, job.rows, job.copies, shape, job.dtype, job.state_dtype)
        return dispatch(run, leaves)

    def _schedule(self, device: torch.device) -> Schedule[Plan]:
        """The plans to run, and how their results combine."""
        circuit, dtype = self.job.circuit, self.job.dtype
        return make_schedule(circuit, self.shots is not None, dtype, device)

    def _work(self) -> int:
        size = max(plan.state_size for plan in self._schedule(CPU).plans)
        return self.job.rows * self.job.copies * size

    def kernel(self, leaves: Sequence[Tensor]) -> Kernel | None:
        """The kernel that does the whole job for leaves like these, if one does."""
        plan = self._schedule(CPU).only_plan if fits_kernel(leaves) else None
        found = plan and self._dispatch(plan, self.job.shape, leaves)
        return found if isinstance(found, Kernel) else None

    def _kernel_on_cpu(self, leaves: Sequence[Tensor]) -> Kernel | None:
        return self.kernel(
            [torch.empty(each.shape, dtype=each.dtype, device=CPU) for each in leaves]
        )


def _may_be_differentiated(leaves: Sequence[Tensor]) -> bool:
    needs_gradient = is_functional_or_forward() or any(each.requires_grad for each in leaves)
    return needs_gradient and not leaves[0].is_meta


def _simulate(job: Job, shots: ShotNoise | None, leaves: Sequence[Tensor]) -> Tensor:
    return Simulation(job, shots)(leaves)


@dataclass
class _MappableJob:
    """A job as a function of its leaves. See `Mappable`."""

    job: Job
    shots: ShotNoise | None

    def __call__(self, *leaves: Tensor) -> Tensor:
        return _simulate(self.job, self.shots, leaves)

    def reference(self, *leaves: Tensor) -> Tensor:
        device = leaves[0].device
        on_device = moved(leaves, float64_device(device))
        return Simulation(self.job, self.shots).on_own_device(*on_device).to(device)

    def mapped(self, size: int, is_mapped: Sequence[bool], *leaves: Tensor) -> Tensor:
        def run(job: Job, stacked: Sequence[Tensor]) -> Tensor:
            return _simulate(job, self.shots, stacked)

        return run_stacked(run, self.job, size, is_mapped, leaves)
