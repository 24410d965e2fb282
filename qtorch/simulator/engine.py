"""Simulating a traced circuit: the one dispatcher of executors."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from qtorch.ir.traced_circuit import Job
from qtorch.simulator.autograd import Kernel, TensorType, tensor_type
from qtorch.simulator.executor import Executor, Plan, PlanRun
from qtorch.simulator.kernel_executor import KernelExecutor
from qtorch.simulator.schedule import Schedule, make_schedule
from qtorch.simulator.shots import ShotNoise
from qtorch.simulator.torch_executor import TorchExecutor

#: A plan runs on the first of these that accepts it.
EXECUTORS: list[Executor] = [KernelExecutor(), TorchExecutor()]


def dispatch(run: PlanRun, leaves: Sequence[Tensor]) -> Callable[..., Tensor]:
    """The function that gives a run's results, for leaves like these."""
    executor = next(each for each in EXECUTORS if each.accepts(run.plan, leaves))
    return _prepared(executor, run, *map(tensor_type, leaves))


@functools.lru_cache(maxsize=256)
def _prepared(executor: Executor, run: PlanRun, *leaves: TensorType) -> Callable[..., Tensor]:
    run.check_size()
    return executor.prepare(run, leaves)


@dataclass
class Simulation:
    """A job on the engine, with the shots to draw, if any. Call it with the job's leaves."""

    job: Job
    shots: ShotNoise | None = None

    def __call__(self, leaves: Sequence[Tensor]) -> Tensor:
        schedule, job = self._schedule(leaves), self.job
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

    def _schedule(self, leaves: Sequence[Tensor]) -> Schedule[Plan]:
        """The plans to run, and how their results combine."""
        circuit, dtype = self.job.circuit, self.job.dtype
        return make_schedule(circuit, self.shots is not None, dtype, leaves[0].device)

    def kernel(self, leaves: Sequence[Tensor]) -> Kernel | None:
        """The kernel that does the whole job for leaves like these, if one does."""
        plan = self._schedule(leaves).only_plan
        prepared = plan and self._dispatch(plan, self.job.shape, leaves)
        return prepared if isinstance(prepared, Kernel) else None
