"""A quantum function under `torch.compile` and `torch.export`, which cannot trace PennyLane.

The function is traced ahead, outside the compiler. The graph then holds the circuit's tables as
constants, and runs them in plain torch.
"""

import math
import operator
import uuid
from collections.abc import Hashable
from types import ModuleType
from typing import NamedTuple
from weakref import WeakValueDictionary

import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import is_exporting, mark_constant_result
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.call import Call
from qtorch.frontend.signature import Signature
from qtorch.frontend.stand_ins import stand_in_trace
from qtorch.frontend.target import Target
from qtorch.frontend.transforms import acting_transform
from qtorch.ir.traced_circuit import Job
from qtorch.maths.float64 import CPU
from qtorch.simulator.engine import KernelOfPlan, Simulation
from qtorch.simulator.executor import Plan
from qtorch.simulator.operators import as_operator, number_of, takes_operators
from qtorch.simulator.placement import goes_to_cpu
from qtorch.simulator.schedule import Schedule, make_schedule
from qtorch.simulator.shots import ShotNoise
from qtorch.simulator.torch_executor import Tables, tables_of
from qtorch.tracing.guards import Guards
from qtorch.tracing.pennylane.layout import Layout

_LONG_BATCH = 4099
_by_version: WeakValueDictionary[str, "GraphTraces"] = WeakValueDictionary()


class _Operator(NamedTuple):
    """A plan that runs on its kernel. It has the method of `Tables` that a graph calls."""

    number: int
    columns: int
    dtype: torch.dtype

    def results(self, leaves: list[Tensor], rows: int, copies: int) -> Tensor:
        return as_operator(leaves, self.number, [rows, copies, self.columns], self.dtype)


class _Constants(NamedTuple):
    """What a graph holds of a trace. `sources` count the weights, and then all captured tensors."""

    schedule: Schedule[Tables | _Operator]
    state_size: int
    shots: tuple[int, torch.Generator | None, str] | None
    sources: tuple[int, ...]
    layout: Layout
    reads_length: bool


class GraphTraces:
    """The guards and the captured tensors of the traces that compiled graphs hold.

    The compiler guards the Python that it has traced, which is not what the circuit reads. But it
    looks up a Python module's attributes before each call. So `live` is such a module, whose
    `version` changes when our guards fail, and that has the compiler compile again.
    """

    def __init__(self) -> None:
        self.live = ModuleType("live")
        self.live.__getattr__ = self._read  # type: ignore[method-assign]
        self._renew()

    def run(self, call: Call, backend: Target) -> Tensor | None:
        """The call's result as a graph's operations, if it has a trace and is simulated."""
        inputs, version = call.inputs, self.live.version
        # Only the number of rows may stay symbolic.
        shapes = [inputs.shape[-1:], *[weight.shape for weight in call.weights]]
        sizes = tuple([tuple([operator.index(size) for size in shape]) for shape in shapes])
        rows, dtypes = math.prod(inputs.shape[:-1]), (inputs.dtype, call.dtype, call.in_float64)
        is_batch = inputs.dim() > 1
        where = call.function, call.signature, backend, is_batch, sizes, dtypes, inputs.device
        lengths: tuple[int, ...] = ()
        (found,) = _constants(version, *where, lengths, CPU, True)
        if found is not None and found.reads_length:
            lengths = _lengths_to_serve(rows)
            (found,) = _constants(version, *where, lengths, CPU, True)
        if found is None or (found.shots and ShotNoise(*found.shots).measures_gradients):
            return None
        is_hosted = goes_to_cpu(inputs.device, rows * call.copies * found.state_size)
        device = CPU if is_hosted else inputs.device
        if device.type != "cpu" or not takes_operators():
            (found,) = _constants(version, *where, lengths, device, False)
            assert found is not None
        captured = [tensor.to(inputs.device) for tensor in self.live.captured]
        others = [*call.weights, *[each.expand(call.copies, *each.shape) for each in captured]]
        leaves = [each.to(device) for each in [inputs, *[others[k] for k in found.sources]]]

        def run_tables(tables: Tables | _Operator) -> Tensor:
            return tables.results(leaves, rows, call.copies).to(call.dtype)

        outputs = found.schedule.outputs(
            run_tables, ShotNoise(*found.shots) if found.shots else None
        )
        shape = call.result_shape(found.layout.shape)
        return found.layout.arranged(outputs.reshape(shape).contiguous()).to(inputs.device)

    def hold(self, tensor: Tensor) -> int:
        """A tensor's position in `captured`, which stays the same when the compiler starts over."""
        if not any(each is tensor for each in self.captured):
            self.captured.append(tensor)
        return [id(each) for each in self.captured].index(id(tensor))

    def _renew(self) -> None:
        self.version = uuid.uuid4().hex
        self.guards: dict[Hashable, Guards] = {}
        self.captured: list[Tensor] = []
        _by_version[self.version] = self

    def _read(self, name: str) -> object:
        if name not in ("version", "captured"):
            raise AttributeError(name)
        if name == "version" and not all(guards.hold() for guards in self.guards.values()):
            self._renew()
        return getattr(self, name)


def _lengths_to_serve(rows: int) -> tuple[int, ...]:
    """The lengths at which to trace a function that asks for the length of its batch."""
    # It takes seconds to import, which a compiler has spent already.
    from torch.fx.experimental.symbolic_shapes import has_static_value, optimization_hint

    if is_exporting() and not has_static_value(rows):
        # One program must serve all lengths, so it is refused if the extremes have other gates.
        return optimization_hint(rows), 1, 2, _LONG_BATCH
    return (operator.index(rows),)  # The compiler then compiles again for each length.


def _constants(
    version: str,
    function: qml.QNode | Circuit,
    signature: Signature,
    backend: Target,
    batched: bool,
    shapes: tuple[tuple[int, ...], ...],
    dtypes: tuple[torch.dtype, torch.dtype, bool],
    device: torch.device,
    lengths: tuple[int, ...],
    runs_on: torch.device,
    on_kernels: bool,
) -> tuple[_Constants | None]:
    """The compiler calls this without tracing it, and takes its result only in a tuple."""
    owner, (input_dtype, dtype, in_float64) = _by_version[version], dtypes
    row, *weights = (torch.empty(shape, dtype=dtype, device=device) for shape in shapes)
    inputs = (row.expand(2, *row.shape) if batched else row).to(input_dtype)
    call = Call(function, signature, inputs, weights, dtype, in_float64=in_float64)
    if not call.circuit and (backend.fallback_reason(call.qnode) or acting_transform(call.qnode)):
        return (None,)
    trace = stand_in_trace(call, backend.trace_options, lengths)
    run = trace and backend.prepare(Job(trace.circuit, 0, 1, (), dtype, call.shots))
    if not (trace and isinstance(run, Simulation)):
        return (None,)
    places = [*range(len(weights)), *(len(weights) + owner.hold(each) for each in trace.captured)]
    sources = tuple(places[source] for source in trace.sources)
    owner.guards[function, signature, backend.trace_options] = trace.guards
    plans = make_schedule(run.job.circuit, run.shots is not None, dtype, runs_on)
    state_dtype = call.state_dtype(trace.captured)

    def in_graph(plan: Plan) -> Tables | _Operator:
        if on_kernels:
            return _Operator(number_of(KernelOfPlan(plan, state_dtype)), plan.columns, dtype)
        return tables_of(plan, dtype, state_dtype, runs_on)

    schedule, size = plans.mapped(in_graph), max(plan.state_size for plan in plans.plans)
    # The compiler can call the methods of a constant only if that is a named tuple.
    shots = (run.shots.shots, run.shots.generator, run.shots.gradient) if run.shots else None
    return (_Constants(schedule, size, shots, sources, trace.layout, trace.reads_length),)


mark_constant_result(_constants)
