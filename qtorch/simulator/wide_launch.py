"""Choosing and calling the kernel whose lanes are amplitudes, which takes one row at a time."""

import functools
import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from qtorch.simulator import launch, limits
from qtorch.simulator.autograd import TensorType
from qtorch.simulator.executor import PlanRun
from qtorch.simulator.kept_states import KEPT_STATES
from qtorch.simulator.launch import BACKWARD_COST, StateKernel, state_dtype, tile_bytecode
from qtorch.simulator.simd.bytecode import KEPT, ROWS, Bytecode
from qtorch.simulator.simd.lanes import LANES
from qtorch.simulator.statevector.state_plan import StatePlan, with_direct_words
from qtorch.simulator.statevector.wide import wide_bytecode
from qtorch.simulator.statevector.wide.wide_bytecode import WideBytecode
from qtorch.simulator.statevector.wide.wide_sweep import BACKWARD, FORWARD, REPLAY, wide_sweep
from qtorch.threads import on_threads

#: From this width on, a tile of rows is too large for any cache.
ALWAYS_WIDE = 15
#: A tile of more bytes than this leaves the second-level cache, and then takes twice as long.
_CACHED_TILE_BYTES = 2**19
#: The work that Python's part of a call, and of each row, is worth.
_CALL_WORK, _ROW_WORK = 1500, 300
#: Threads share each row if it has this many blocks. Otherwise each takes rows of its own.
SHARED_BLOCKS = 8
#: The least work in a pass for which another thread is worth starting.
PASS_WORK_PER_THREAD = 2**14
_CACHE_LINE = 64


@functools.lru_cache(maxsize=128)
def _row_bytecode(plan: StatePlan, itemsize: int) -> WideBytecode:
    return wide_bytecode.assemble(with_direct_words(plan), itemsize)


def is_quicker_wide(run: PlanRun) -> bool:
    """Whether a state plan has less work with amplitudes in the lanes than with rows."""
    plan, itemsize = cast(StatePlan, run.plan), state_dtype(run).itemsize
    if plan.num_wires >= ALWAYS_WIDE:
        return True
    tile = tile_bytecode(plan, itemsize)
    slowdown = 1 if tile.state_size * itemsize <= _CACHED_TILE_BYTES else 2
    in_tiles = slowdown * (math.ceil(run.rows / LANES) * tile.work + tile.shared_work)
    to_beat = (in_tiles - _CALL_WORK / max(run.copies, 1)) / max(run.rows, 1) - _ROW_WORK
    # Most small circuits are settled by the least work of their steps, with nothing assembled.
    return to_beat > 8 * plan.rounding_steps and to_beat > _row_bytecode(plan, itemsize).code.work


class _Slice(NamedTuple):
    """The stages that some threads run at once, and their shares of a pass's blocks."""

    first_stage: int
    end_stage: int
    #: For each thread that takes part, its number and its share.
    shares: tuple[tuple[int, int], ...]
    parts: int


class WideKernel(StateKernel):
    """A state plan, row by row. Its higher derivatives have rows in the lanes."""

    rows_per_job = 1

    def __init__(self, run: PlanRun, leaves: Sequence[TensorType]) -> None:
        plan, itemsize = cast(StatePlan, run.plan), state_dtype(run).itemsize
        code, self._passes = _row_bytecode(plan, itemsize)
        self._state_bytes = code.state_size * itemsize
        limits.check_memory(f"A circuit of {plan.num_wires} qubits", 1, 2 * self._state_bytes)
        super().__init__(run, leaves, sweep=wide_sweep)
        self._kept = self._jobs * code.state_size
        self._shares_rows = max(blocks for blocks, _ in self._passes) >= SHARED_BLOCKS
        self._slices = functools.cache(self._sliced)

    def forward(self, tensors: Sequence[Tensor], keep: bool) -> tuple[Tensor, ...]:
        if not keep:
            return super().forward(tensors, False)
        has_room = KEPT_STATES.has_room(self._jobs * self._state_bytes)
        result, *states = super().forward(tensors, has_room)
        return result, KEPT_STATES.ticket_for(states)

    def backward(
        self, grad: Tensor, needed: Sequence[bool], saved: Sequence[Tensor]
    ) -> list[Tensor | None]:
        leaves = saved[: len(needed)]
        states = KEPT_STATES.redeem(int(saved[-1])) if len(saved) > len(leaves) else None
        return super().backward(grad, needed, (*leaves, *(states or ())))

    def _bytecode(self, itemsize: int) -> Bytecode:
        return _row_bytecode(cast(StatePlan, self._plan_run.plan), itemsize).code

    def _new_states(self, result: Tensor) -> Tensor:
        return _allocated(self._jobs * self._state_bytes)

    def _threads(self, cost: int) -> int:
        # Threads that share each row are started in `_run`, which then takes all rows in turn.
        return 1 if self._shares_rows else super()._threads(cost)

    def _run(self, table: list[int], backwards: bool, first_job: int, end: int) -> int:
        threads = self._threads_in_a_row() if self._shares_rows else 1
        size, scratch, kept = self._state_bytes, self._code.scratch, table[KEPT]
        # Each thread's scratch memory, then the costate, then the state unless that is kept.
        memory = _allocated(threads * scratch + size * (backwards + (not kept)))
        scratches = [memory.data_ptr() + thread * scratch for thread in range(threads)]
        costate = scratches[-1] + scratch
        directions = [FORWARD] if not backwards else [BACKWARD] if kept else [REPLAY, BACKWARD]
        call, answers = array("q", table), 0
        for job in range(first_job, end):
            row, copy = divmod(job, self._plan_run.copies)
            call[ROWS] = row + 1
            state = kept + job * size if kept else costate + size * backwards
            where = 0.0, self._code.address, call.buffer_info()[0], state, costate, copy
            for direction in directions:
                for first, last, shares, parts in self._slices(direction == BACKWARD, threads):
                    sweep = functools.partial(self._sweep, *where, direction)
                    work = [
                        functools.partial(sweep, scratches[thread], first, last, part, parts)
                        for thread, part in shares
                    ]
                    answers |= work[0]() if len(work) == 1 else on_threads(work)[0]
        return answers

    def _threads_in_a_row(self) -> int:
        worthwhile = max(work for _, work in self._passes) // PASS_WORK_PER_THREAD
        affordable = limits.MAX_STATE_BYTES // 4 // self._code.scratch
        return max(1, min(worthwhile, affordable, torch.get_num_threads()))

    def _sliced(self, backwards: bool, threads: int) -> list[_Slice]:
        """One row's stages, in pieces between which Python notices Ctrl-C and threads meet."""
        cost, finish = BACKWARD_COST if backwards else 1, len(self._passes) + 1
        if threads == 1 and cost * self._code.work <= launch.WORK_PER_CALL:
            return [_Slice(0, finish + 1, ((0, 0),), 1)]
        slices = [_Slice(0, 1, ((thread, thread),), threads) for thread in range(threads)]
        for stage, (blocks, work) in enumerate(self._passes[:: -1 if backwards else 1], 1):
            busy = max(1, min(threads, blocks, cost * work // PASS_WORK_PER_THREAD))
            rounds = math.ceil(cost * work / (busy * launch.WORK_PER_CALL))
            for first in range(0, rounds * busy, busy):
                shares = tuple((thread, first + thread) for thread in range(busy))
                slices.append(_Slice(stage, stage + 1, shares, rounds * busy))
        # The threads finish in turn, so that their sums are added in a fixed order.
        ends = (_Slice(finish, finish + 1, ((each, each),), threads) for each in range(threads))
        return [*slices, *ends]


def _allocated(size: int) -> Tensor:
    """Bytes that start on a cache line. Unlike torch, NumPy asks Linux for huge pages."""
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    skipped = -memory.ctypes.data % _CACHE_LINE
    return torch.from_numpy(memory[skipped : skipped + size])
