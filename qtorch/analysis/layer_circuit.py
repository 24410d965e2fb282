"""A `TorchLayer`'s or a `FourierQNN`'s circuit, run at weights other than its own."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.drawing import Numbers
from qtorch.analysis.models import ModelLike, network_of
from qtorch.backends.simulator import Simulator
from qtorch.checks import check_count
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.call import Call
from qtorch.frontend.circuits import FRONT_END, circuit_call
from qtorch.frontend.front_end import FrontEnd
from qtorch.ir.passes import with_all_leaves_per_row
from qtorch.ir.traced_circuit import Job
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.held_qnodes import held_qnodes
from qtorch.layers.metric import StatefulLayer
from qtorch.layers.outer_weights import outer_weights, replaced
from qtorch.layers.state_calls import StateCalls
from qtorch.layers.torch_layer import pennylane_layers
from qtorch.maths.float64 import float64_device, in_float64
from qtorch.tracing.pennylane.originals import PennyLaneLayer
from qtorch.tracing.pennylane.recording import record
from qtorch.tracing.trace import Trace

_with_weights_by_row = functools.lru_cache(maxsize=32)(with_all_leaves_per_row)


def stateful_layer(model: ModelLike) -> StatefulLayer:
    """The one `TorchLayer` or `FourierQNN` in `model`."""
    network = network_of(model)
    found = {n: part for n, part in network.named_modules() if isinstance(part, StatefulLayer)}
    if not found:
        theirs = pennylane_layers(network)
        advice = "Call qtorch.accelerate first." if theirs else "For QSP layers use activations."
        if held_qnodes(network):
            advice = "Pass its QNode, as functools.partial(qnode, weights=model.weights)."
        raise TypeError(
            f"This needs a FourierQNN or a qtorch.TorchLayer, and {type(network).__name__} holds "
            f"none. {advice}"
        )
    if len(found) > 1:
        raise ValueError(
            f"The model holds {len(found)} such layers ({', '.join(found)}). "
            f"Pass one, such as get_submodule({next(iter(found))!r}) of the network."
        )
    return next(iter(found.values()))


@contextmanager
def preserving_rng_state() -> Iterator[None]:
    """Restore the global random generators afterwards, as a user's circuit may draw from them."""
    before = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(before)


def as_tensor(x: Numbers, layer: StatefulLayer, name: str = "x") -> Tensor:
    """A tensor as it is, and anything else in the layer's dtype and on its device."""
    if not isinstance(x, Tensor):
        x = torch.from_numpy(np.array(x, dtype=float))
        x = x.to(next(layer.parameters(), x))
    if not x.dim():
        raise ValueError(f"{name} is one number, but must hold rows of features. Use [[{name}]].")
    return x


def example_rows(
    layer: StatefulLayer, x: Numbers | None, count: int, random: np.random.Generator | None = None
) -> Tensor:
    """The rows of `x` in float64 or, for a number of features, zeros or draws from [0, 2π)."""
    if x is None:
        x = layer.in_features if isinstance(layer, FourierQNN) else _no_features(layer)
    if isinstance(x, int):
        shape = count, check_count("x", x)
        rows = torch.from_numpy(random.uniform(0, math.tau, shape) if random else np.zeros(shape))
    else:
        rows = as_tensor(x, layer).detach()
        rows = rows.reshape(rows.shape[:-1].numel(), rows.shape[-1])
    if not len(rows) or not rows.isfinite().all():
        raise ValueError("x must hold at least one row, and only finite numbers.")
    dtype = torch.promote_types(rows.dtype, torch.float64)
    device = float64_device(next(layer.parameters(), rows).device)
    return rows.to(device).to(dtype, copy=True)


def check_finite(values: Tensor) -> Tensor:
    """Refuse what a circuit gave for inputs outside its domain."""
    if not values.isfinite().all():
        raise ValueError("The circuit's results are not finite. Give x: rows that it can take.")
    return values


def _no_features(layer: PennyLaneLayer) -> int:
    """Width 1 for a circuit that never reads its inputs. Any other circuit raises `ValueError`."""
    try:
        with torch.no_grad():
            record(lambda: layer.qnode.func(**{layer.input_arg: _Unread()}, **layer.qnode_weights))
    except Exception as error:
        raise ValueError(
            "A TorchLayer does not say how many features it takes. Give x: rows of inputs, or "
            "their number of features."
        ) from error
    return 1


class _Unread:
    def __array__(self, *_: object, **__: object) -> None:
        raise TypeError("The circuit reads its inputs.")


class LayerCircuit:
    """The circuit of a layer, or of its first group, in float64 on a simulator without shots.

    Attributes:
        call: The layer's call on these rows, without gradients.
        weights: The layer's weights and any other trainable tensors that it reads, as one vector.
    """

    def __init__(self, states: StateCalls) -> None:
        self._states, self.simulator, call = states, states.simulator, states.calls[0]
        own = [in_float64(each.detach()).clone() for each in call.weights]
        inputs = call.inputs.detach().to(torch.promote_types(call.inputs.dtype, torch.float64))
        self.call = call._replace(
            inputs=inputs, weights=own, dtype=torch.float64, wants_state=False
        )
        self._outer = outer_weights(states)
        parts = (each.detach().flatten().to(inputs.real) for each in (*own, *self._outer))
        self.weights = torch.cat([inputs.real.new_empty(0), *parts])
        # A separate front end, so that the layer's `repr` still describes its own latest call.
        self._front_end = FRONT_END if call.circuit else FrontEnd()

    @classmethod
    def of(cls, layer: StatefulLayer, rows: Tensor) -> "LayerCircuit":
        """A layer's circuit on these rows."""
        return cls(layer.state_calls(rows))

    @classmethod
    def bare(cls, circuit: Circuit, inputs: Tensor) -> "LayerCircuit":
        """A `Circuit` on these inputs, without noise, and with weights of one."""
        call = circuit_call(circuit, inputs, inputs.new_ones(1, circuit.num_weights))
        return cls(StateCalls(FRONT_END, Simulator(), [call]))

    @functools.cached_property
    def qubits(self) -> int:
        """The number of the device's wires or, if the device has none, of the circuit's."""
        if wires := self.call.qnode.device.wires:
            return len(wires)
        row = self.call.inputs[0].clone()
        return len(record(lambda: self.call.queue(row, self.call.weights)).tape.wires)

    @functools.cached_property
    def trace(self) -> Trace | None:
        """The trace of the circuit's outputs, or None if it cannot be traced."""
        return self._front_end.trace_for_any_batch(self.call, self.simulator)

    def random_weights(
        self, count: int, random: np.random.Generator, low: float = 0, high: float = math.tau
    ) -> Tensor:
        """`(count, weights)`, drawn uniformly."""
        drawn = random.uniform(low, high, (count, len(self.weights)))
        return torch.from_numpy(drawn).to(self.weights.device)

    def outputs(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """`(rows, outputs)`, where each row has its own vector of weights."""
        return self._each(self.trace, self._output, inputs, weights)

    def states(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """`(rows, 2^n)` likewise, for a circuit whose states are pure."""
        trace = self._states.pure_trace(self.call._replace(wants_state=True))
        parts = self._each(
            trace, lambda call: torch.view_as_real(self._state(call)), inputs, weights
        )
        return torch.view_as_complex(parts.unflatten(1, (-1, 2)))

    def own_state(self) -> Tensor:
        """The state of the first row."""
        return self._state(self.call._replace(inputs=self.call.inputs[:1]))[0]

    def _each(
        self, trace: Trace | None, run: Callable[[Call], Tensor], x: Tensor, weights: Tensor
    ) -> Tensor:
        """All rows as one job if there is a trace, and otherwise by a `run` for each."""
        tensors, own, rows = [*self.call.weights, *self._outer], len(self.call.weights), len(x)
        parts = weights.split([each.numel() for each in tensors], 1) if tensors else ()

        def run_row(row: int) -> Tensor:
            pairs = zip(parts, tensors, strict=True)
            values = [part[row].view(each.shape).to(each.device) for part, each in pairs]
            with replaced(self._outer, values[own:]):
                return run(self.call._replace(inputs=x[row : row + 1], weights=values[:own]))

        if trace is None:
            return torch.stack([run_row(row).flatten() for row in range(rows)])
        varied = dict(zip(self._outer, parts[own:], strict=True))
        captured = (
            varied.get(each, each.detach().to(x.device).flatten().expand(rows, -1))
            for each in trace.captured
        )
        others, circuit = [*parts[:own], *captured], _with_weights_by_row(trace.circuit)
        job = Job(circuit, rows, 1, (rows, circuit.outputs), torch.float64)
        return self.simulator.prepare(job)([x, *(others[source] for source in trace.sources)])

    def _output(self, call: Call) -> Tensor:
        return self._front_end.run(call, self.simulator)

    def _state(self, call: Call) -> Tensor:
        return self._states.state(call._replace(wants_state=True))
