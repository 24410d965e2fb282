"""Circuit drawings, with the user's feature names on the gates that encode them.

`qml.draw_mpl` cannot draw on given axes, wrap within one figure, or colour and name single gates.
"""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np
import pennylane as qml
import torch
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from torch import Tensor, nn

from qtorch.analysis.drawing import GREY, LITERAL, Numbers, canvas, shortened
from qtorch.analysis.layer_circuit import LayerCircuit, example_rows, preserving_rng_state
from qtorch.analysis.models import ModelLike, checked_names, circuit_input_names, network_of
from qtorch.checks import check_count
from qtorch.circuits.circuit import Circuit
from qtorch.frontend.call import Call
from qtorch.frontend.circuits import stand_in_call
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.layers.quantum_layer import QuantumLayer
from qtorch.layers.signal_layer import SignalLayer
from qtorch.layers.torch_layer import TorchLayer
from qtorch.messages import counted
from qtorch.tracing.pennylane.recording import in_standard_order

_DATA, _TRAINED, _FIXED, _MEASURED = "#fdd9a8", "#c6dbef", "white", "0.88"
#: Sizes in inches on a figure of our own, which are also the units of the axes.
_PITCH, _LETTER, _GAP, _LINE_LENGTH = 0.46, 0.07, 0.09, 9.5
_MAX_WIRES = 40


class _Symbol(NamedTuple):
    wires: tuple[int, ...]
    text: str
    colour: str

    @property
    def width(self) -> float:
        if self.text == "CNOT":
            return 0.16
        return 0.14 + _LETTER * max(2, *map(len, self.text.splitlines()))


class _QueueFull(Exception):
    pass


class _ShortQueue(qml.queuing.AnnotatedQueue):
    """Stops recording past `limit` gates, since a coherent stack may have 100,000 of them."""

    limit: float = math.inf

    def append(self, obj: object, **kwargs: object) -> None:
        if len(self) > self.limit:
            raise _QueueFull
        super().append(obj, **kwargs)


def plot_circuit(
    model: ModelLike | Circuit,
    *,
    x: Numbers | None = None,
    feature_names: Sequence[str] | None = None,
    expand: bool = False,
    max_gates: int = 160,
    ax: Axes | None = None,
) -> Axes:
    """Draw the circuit that backends run for a layer, or for each quantum layer of a model.

    Orange gates take the inputs and blue ones the weights. In QSP circuits θ is the arccosine of a
    squashed input. A layer that runs many copies of a circuit is drawn once. Long circuits wrap.

    Args:
        model: A quantum layer, a model that holds some, a loaded checkpoint, or a `Circuit`.
        x: For a `TorchLayer`, an input or its number of features, unless the names tell that.
        feature_names: A name for each input of the first layer.
        expand: Show the gates inside each ansatz.
        max_gates: Draw only this many gates of a circuit. The title says if there are more.
        ax: Where to draw. By default, on a new figure that grows with the circuit.

    Examples:
        >>> from qtorch import FourierQNN
        >>> ax = plot_circuit(FourierQNN(1), feature_names=["time"])
        >>> [text.get_text() for text in ax.texts if "time" in text.get_text()]
        ['RZ\\ntime', 'RZ\\n3 time']
    """
    limit, parts = check_count("max_gates", max_gates), []
    owners = [model] if isinstance(model, Circuit) else _layers_with_circuits(network_of(model))
    for k, owner in enumerate(owners):
        given = None if k else circuit_input_names(model, feature_names)
        if isinstance(owner, TorchLayer):
            call, title, names = _describe_qnode(owner, x, given)
        else:
            call, title, names = _describe(owner, given)
        wires, symbols, measured = _symbols(call, names, expand, limit)
        if not call.circuit:
            title += f": {counted(len(wires), 'qubit')}"
        if len(wires) > _MAX_WIRES:
            raise ValueError(f"{title} is too wide to draw: the limit is {_MAX_WIRES} qubits.")
        columns = _columns(symbols[:limit], len(wires))
        if len(symbols) > limit:
            title += f"; the first {limit} gates"
        else:
            columns += _columns(measured, len(wires))
        parts.append((title, wires, _wrapped(columns)))
    if not parts:
        raise TypeError(f"{type(model).__name__} holds no quantum layer, so it has no circuit.")

    ends = [line[-1][0] + 0.35 for *_, lines in parts for line in lines]
    width = max(*ends, *(_LETTER * len(title) for title, *_ in parts))
    height = sum(0.3 + len(lines) * (len(wires) * _PITCH + 0.2) for _, wires, lines in parts)
    with canvas(ax, width + 0.45, height + 0.1) as ax:
        top = 0.0
        for title, wires, lines in parts:
            ax.text(-0.3, top + 0.15, title, size=9, va="center", **LITERAL)
            top += 0.3
            for line in lines:
                _draw_line(ax, line, wires, top + _PITCH / 2)
                top += len(wires) * _PITCH + 0.2
        ax.set(xlim=(-0.35, width), ylim=(height, 0))
    return ax


def _layers_with_circuits(module: nn.Module) -> list[QuantumLayer | TorchLayer]:
    """A coherent stack runs one circuit for all of its layers."""
    if isinstance(module, TorchLayer):
        return [module]
    if isinstance(module, QuantumLayer) and (not isinstance(module, QSPKAN) or module.coherent):
        return [module]
    return [owner for child in module.children() for owner in _layers_with_circuits(child)]


def _describe(
    owner: Circuit | QuantumLayer, feature_names: Sequence[str] | None
) -> tuple[Call, str, list[str]]:
    """A call of the circuit on one row, its title and the names of its inputs."""
    circuit = owner if isinstance(owner, Circuit) else owner.quantum_circuit
    call = stand_in_call(circuit)
    call = call._replace(inputs=torch.ones_like(call.inputs))
    count = owner.num_inputs if isinstance(owner, Circuit) else owner.in_features
    names = [shortened(n, 18) for n in checked_names("feature_names", feature_names, count, "x")]
    title = "QSPKAN" if isinstance(owner, QSPKAN) else type(owner).__name__
    if isinstance(owner, FourierQNN):
        title += f", {owner.layout}: {counted(owner.num_qubits, 'qubit')}"
        title += f", the first of {owner.groups} groups" if owner.groups > 1 else ""
        if owner.quantum_circuit.prescaled:
            features = range(owner.quantum_circuit.features)
            names = [_times(t.scale, names[f]) for f in features for t in owner.terms(f)]
        return call, title, names
    if not isinstance(owner, Circuit):
        form = "coherent" if isinstance(owner, QSPKAN) else getattr(owner, "circuit", "separate")
        resources = cast(SignalLayer, owner).resources()
        title += f", {form}: {str(resources).partition(' and ')[0]}"
    return call, title, [f"θ({n})" for n in names] if count == circuit.num_inputs else ["θ"]


def _times(factor: float, name: str) -> str:
    number = f"{factor:.3g}".replace("-", "−")
    return {"1": name, "−1": f"−{name}"}.get(number, f"{number} {name}")


@torch.inference_mode(False)
@torch.enable_grad()
def _symbols(
    call: Call, inputs: list[str], expand: bool, limit: int
) -> tuple[list[Hashable], list[_Symbol], list[_Symbol]]:
    """The wires, the gates and the measurements of a call on one row."""
    row, *weights = (each.clone().requires_grad_() for each in (call.inputs, *call.weights))
    with preserving_rng_state(), suppress(_QueueFull), _ShortQueue() as queue:
        if call.circuit:  # A QNode is queued whole, as its wires may only be known from its gates.
            queue.limit = limit
            call.circuit.apply(row, *weights)
        else:
            call.queue(row.clone(), weights)
    tape = qml.tape.QuantumScript.from_queue(queue)
    gates = _expanded(tape.operations) if expand else tape.operations
    wires = list(call.qnode.device.wires or in_standard_order(tape))
    named = () if call.circuit else weights
    symbols = [_symbol(gate, wires, row, inputs, named) for gate in gates[: limit + 1]]
    if call.circuit:  # A `Circuit`'s observables all come from one measurement in the Z basis.
        measured = sorted({wire for each in call.circuit.observables() for wire in each.wires})
        return wires, symbols, [_Symbol((wire,), "⟨Z⟩", _MEASURED) for wire in measured]
    measurements = [
        _Symbol(tuple(map(wires.index, each.wires or wires)), _measurement(each), _MEASURED)
        for each in tape.measurements[:limit]
    ]
    return wires, symbols, measurements


def _describe_qnode(
    layer: TorchLayer, x: Numbers | None, feature_names: Sequence[str] | None
) -> tuple[Call, str, list[str]]:
    """As `_describe`, but the title lacks the number of qubits."""
    x = len(feature_names) if x is None and feature_names else x
    rows = example_rows(layer, x, 1)
    # Ones, unlike zeros, are valid amplitudes and give a product of inputs a nonzero gradient.
    rows = torch.ones_like(rows) if isinstance(x, int) else rows
    names = checked_names("feature_names", feature_names, rows.shape[1], "x")
    call = LayerCircuit.of(layer, rows).call._replace(inputs=rows[0])
    return call, f"TorchLayer, {shortened(call.name, 40)}", [shortened(n, 18) for n in names]


def _measurement(measurement: qml.measurements.MeasurementProcess) -> str:
    kind = type(measurement).__name__.removesuffix("MP").lower()
    if measurement.obs is None:
        return kind
    label = shortened(measurement.obs.label(), 12)
    return f"⟨{label}⟩" if kind == "expectation" else f"{kind}\n{label}"


@qml.QueuingManager.stop_recording()
def _expanded(gates: list[qml.operation.Operator]) -> list[qml.operation.Operator]:
    """Decompose the gates that take whole tensors of weights."""
    result: list[qml.operation.Operator] = []
    for gate in gates:
        template = any(isinstance(value, Tensor) and value.dim() for value in gate.data)
        result += _expanded(gate.decomposition()) if template and gate.has_decomposition else [gate]
    return result


def _symbol(
    gate: qml.operation.Operator,
    order: Sequence[Hashable],
    row: Tensor,
    inputs: list[str],
    weights: Sequence[Tensor] = (),
) -> _Symbol:
    """Name and colour a gate. The gradient of its angles tells which inputs they depend on."""
    wires = tuple(map(order.index, gate.wires)) or (0,)
    variable = [value for value in gate.data if isinstance(value, Tensor) and value.requires_grad]
    name = gate.name if len(wires) > 1 else gate.label()
    name = f"R{'Z' * len(wires)}" if gate.name == "MultiRZ" else name
    is_template = any(value.dim() for value in variable)
    name = (gate.name if weights else "ansatz") if is_template else name
    if name != "CNOT" and wires != tuple(range(wires[0], wires[-1] + 1)):
        name += f" {','.join(map(str, gate.wires))}"  # The box alone would not show their order.
    if not variable:
        angles = [f"{float(v):.2f}".replace("-", "−") for v in gate.data if np.ndim(v) == 0]
        return _Symbol(wires, "\n".join([name, *angles[:1]]), _FIXED)
    total = torch.stack([value.real.sum() for value in variable]).sum()
    [slopes] = torch.autograd.grad(total, row, create_graph=True, materialize_grads=True)
    used = slopes.nonzero().flatten().tolist()
    if not used:
        return _Symbol(wires, name, _TRAINED)
    # If the gradient itself varies, the angle is not a fixed multiple of an input.
    is_multiple = not (weights and _varies(slopes, [row, *weights]))
    if len(used) == 1 and is_multiple:
        angle = _times(float(slopes.detach()[used[0]]), inputs[used[0]])
    else:
        listed = shortened(", ".join(inputs[k] for k in used), 24)
        angle = (listed if is_template else f"f({listed})") if weights else "Σ ±θ"
    return _Symbol(wires, f"{name}\n{angle}", _DATA)


def _varies(values: Tensor, sources: list[Tensor]) -> bool:
    if not values.requires_grad:
        return False
    found = torch.autograd.grad(values.sum(), sources, retain_graph=True, materialize_grads=True)
    return any(each.any() for each in found)


def _columns(symbols: list[_Symbol], wires: int) -> list[list[_Symbol]]:
    """Put each gate as far left as it can go."""
    columns: dict[int, list[_Symbol]] = {}
    depths = np.zeros(wires, int)
    for symbol in symbols:
        span = slice(min(symbol.wires), max(symbol.wires) + 1)
        depths[span] = depth = depths[span].max() + 1
        columns.setdefault(depth, []).append(symbol)
    return list(columns.values())


def _wrapped(columns: list[list[_Symbol]]) -> list[list[tuple[float, _Symbol]]]:
    """Lines of symbols, each with the position of its centre."""
    lines: list[list[tuple[float, _Symbol]]] = []
    start = np.inf
    for column in columns:
        width = max(symbol.width for symbol in column)
        if start + width > _LINE_LENGTH:
            lines.append([])
            start = _GAP
        lines[-1] += [(start + width / 2, symbol) for symbol in column]
        start += width + _GAP
    return lines


def _draw_line(
    ax: Axes, line: list[tuple[float, _Symbol]], wires: Sequence[Hashable], top: float
) -> None:
    levels = top + _PITCH * np.arange(len(wires))
    end = max(place + symbol.width / 2 for place, symbol in line)
    ax.hlines(levels, 0, end + 0.04, color="0.2", lw=0.8, zorder=1)
    for wire, level in zip(wires, levels, strict=True):
        name = shortened(str(wire), 4)
        ax.text(-0.08, level, name, ha="right", va="center", color=GREY, size=8, **LITERAL)
    for place, symbol in line:
        ends = levels[list(symbol.wires)]
        if symbol.text == "CNOT":
            ax.plot([place] * 2, ends, "k", lw=0.9, marker="o", ms=4, markevery=[0])
            ax.plot(place, ends[1], "ko", ms=9, mfc="white", mew=0.9)
            ax.plot(place, ends[1], "k+", ms=9, mew=0.9)
            continue
        height, middle = np.ptp(ends) + 0.36, ends.min() + np.ptp(ends) / 2
        corner = place - symbol.width / 2, ends.min() - 0.18
        ax.add_patch(Rectangle(corner, symbol.width, height, fc=symbol.colour, ec="0.2", lw=0.8))
        ax.text(place, middle, symbol.text, ha="center", va="center", size=8, **LITERAL)
