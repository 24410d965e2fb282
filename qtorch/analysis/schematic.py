"""Circuit drawings, with the user's feature names on the gates that encode them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor, nn

from qtorch.analysis.drawing import GUIDE, PLAIN, sheet, shortened
from qtorch.analysis.models import angle_names, names, network_of
from qtorch.checks import check_count
from qtorch.circuits.base import Circuit
from qtorch.layers.base import QuantumLayer
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.messages import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DATA, _TRAINED, _FIXED = "#fdd9a8", "#c6dbef", "white"
#: Sizes in inches on a figure of our own, which are also the units of the axes.
_PITCH, _LETTER, _GAP, _LINE_LENGTH = 0.46, 0.07, 0.09, 9.5
_MOST_WIRES = 40


@dataclass(frozen=True)
class _Symbol:
    wires: tuple[int, ...]
    text: str
    colour: str

    @property
    def span(self) -> range:
        return range(min(self.wires), max(self.wires) + 1)

    @property
    def width(self) -> float:
        if self.text == "CNOT":
            return 0.16
        return 0.14 + _LETTER * max(2, *map(len, self.text.splitlines()))


class _Enough(Exception):
    """The rest of the circuit will not be drawn."""


class _Beginning(qml.queuing.AnnotatedQueue):
    """A queue that stops its circuit early, since a coherent stack may have 100,000 gates."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def append(self, obj: Any, **kwargs: Any) -> None:
        if len(self) > self.most:
            raise _Enough
        super().append(obj, **kwargs)


def plot_circuit(
    model: Any,
    *,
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
    most = check_count("max_gates", max_gates)
    parts = []
    for k, owner in enumerate(
        [model] if isinstance(model, Circuit) else _owners(network_of(model))
    ):
        circuit, title, inputs = _describe(owner, None if k else angle_names(model, feature_names))
        if circuit.num_wires > _MOST_WIRES:
            raise ValueError(f"{title} is too wide to draw: the limit is {_MOST_WIRES} qubits.")
        symbols = _symbols(circuit, inputs, expand, most)
        if len(symbols) > most:
            symbols, title = symbols[:most], f"{title}; the first {most} gates"
        else:
            measured = sorted({w for o in circuit.observables() for w in o.wires})
            symbols += [_Symbol((wire,), "⟨Z⟩", "0.88") for wire in measured]
        parts.append((title, circuit.num_wires, _lines(symbols, circuit.num_wires)))
    if not parts:
        raise TypeError(f"{type(model).__name__} holds no quantum layer, so it has no circuit.")

    ends = [line[-1][0] + 0.35 for *_, lines in parts for line in lines]
    width = max(*ends, *(_LETTER * len(title) for title, *_ in parts))
    height = sum(0.3 + len(lines) * (wires * _PITCH + 0.2) for _, wires, lines in parts)
    with sheet(ax, width + 0.45, height + 0.1) as ax:
        top = 0.0
        for title, wires, lines in parts:
            ax.text(-0.3, top + 0.15, title, size=9, va="center", **PLAIN)
            top += 0.3
            for line in lines:
                _draw_line(ax, line, wires, top + _PITCH / 2)
                top += wires * _PITCH + 0.2
        ax.set(xlim=(-0.35, width), ylim=(height, 0))
    return ax


def _owners(module: nn.Module) -> list[QuantumLayer]:
    """The layers that run circuits. A coherent stack runs one for all of its layers."""
    if isinstance(module, QuantumLayer) and (not isinstance(module, QSPKAN) or module.coherent):
        return [module]
    return [owner for child in module.children() for owner in _owners(child)]


def _describe(owner: Any, feature_names: Sequence[str] | None) -> tuple[Circuit, str, list[str]]:
    """The circuit, its title and the names of its inputs."""
    bare = isinstance(owner, Circuit)
    circuit = owner if bare else owner.quantum_circuit
    count = circuit.num_inputs if bare else owner.in_features
    named = [shortened(name, 18) for name in names("feature_names", feature_names, count, "x")]
    title = type(owner).__name__
    if isinstance(owner, FourierQNN):
        qubits = counted(owner.num_qubits, "qubit")
        title += f", {owner.layout}: {qubits}" + f", the first of {owner.groups} groups" * (
            owner.groups > 1
        )
        if circuit.prescaled:
            features = range(circuit.features)
            named = [_times(t.scale, named[f]) for f in features for t in owner.terms(f)]
        return circuit, title, named
    if not bare:
        needs = owner.resources()
        form = "coherent" if isinstance(owner, QSPKAN) else getattr(owner, "circuit", "separate")
        title += f", {form}: {str(needs).partition(' and ')[0]}"
    return (
        circuit,
        title,
        [f"θ({name})" for name in named] if count == circuit.num_inputs else ["θ"],
    )


def _times(factor: float, name: str) -> str:
    number = f"{factor:.3g}".replace("-", "−")
    return {"1": name, "−1": f"−{name}"}.get(number, f"{number} {name}")


@torch.inference_mode(False)
@torch.enable_grad()
def _symbols(circuit: Circuit, inputs: list[str], expand: bool, most: int) -> list[_Symbol]:
    sizes = circuit.num_inputs, circuit.num_weights
    arguments = [
        torch.ones(n, dtype=torch.float64, device="cpu", requires_grad=True) for n in sizes
    ]
    with suppress(_Enough), _Beginning(most) as queue:
        circuit.apply(*arguments)
    gates = queue.queue
    return [
        _symbol(gate, arguments, inputs)
        for gate in (_expanded(gates) if expand else gates)[: most + 1]
    ]


def _expanded(gates: list[Any]) -> list[Any]:
    result = []
    for gate in gates:
        if (
            any(np.ndim(value.detach()) for value in gate.data if isinstance(value, Tensor))
            and gate.has_decomposition
        ):
            with qml.QueuingManager.stop_recording():
                result += _expanded(gate.decomposition())
        else:
            result.append(gate)
    return result


def _symbol(gate: Any, arguments: list[Tensor], inputs: list[str]) -> _Symbol:
    wires = tuple(map(int, gate.wires)) or (0,)
    live = [value for value in gate.data if isinstance(value, Tensor) and value.requires_grad]
    name = {"CNOT": "CNOT", "MultiRZ": f"R{'Z' * len(wires)}"}.get(gate.name) or gate.label()
    if len(wires) > 1 and name != "CNOT":
        # A box that spans wires must say which of them it acts on, and in which order.
        whole = wires == tuple(range(wires[0], wires[-1] + 1))
        name = (
            "ansatz"
            if any(value.dim() for value in live)
            else name
            if gate.name == "MultiRZ"
            else gate.name
        )
        name += "" if whole else f" {','.join(map(str, wires))}"
    elif any(value.dim() for value in live):
        name = "ansatz"
    if not live:
        angles = [
            f"{float(value):.2f}".replace("-", "−") for value in gate.data if np.ndim(value) == 0
        ]
        return _Symbol(wires, "\n".join([name, *angles[:1]]), _FIXED)
    total = torch.stack([value.real.sum() for value in live]).sum()
    slopes = torch.autograd.grad(total, arguments, retain_graph=True, materialize_grads=True)[0]
    used = slopes.nonzero().flatten().tolist()
    if not used:
        return _Symbol(wires, name, _TRAINED)
    angle = _times(float(slopes[used[0]]), inputs[used[0]]) if len(used) == 1 else "Σ ±θ"
    return _Symbol(wires, f"{name}\n{angle}", _DATA)


def _lines(symbols: list[_Symbol], wires: int) -> list[list[tuple[float, _Symbol]]]:
    """Each gate as far left as it can go, with its place along one of the wrapped lines."""
    columns: list[list[_Symbol]] = []
    free = [0] * wires
    for symbol in symbols:
        measuring = symbol.text == "⟨Z⟩"
        if measuring and not (columns and columns[-1][0].text == symbol.text):
            free = [len(columns)] * wires
        column = max(free[wire] for wire in symbol.span)
        if column == len(columns):
            columns.append([])
        columns[column].append(symbol)
        for wire in symbol.span:
            free[wire] = column + 1
    lines: list[list[tuple[float, _Symbol]]] = [[]]
    start = _GAP
    for members in columns:
        width = max(symbol.width for symbol in members)
        if start + width > _LINE_LENGTH and lines[-1]:
            lines.append([])
            start = _GAP
        lines[-1] += [(start + width / 2, symbol) for symbol in members]
        start += width + _GAP
    return lines


def _draw_line(ax: Axes, line: list[tuple[float, _Symbol]], wires: int, top: float) -> None:
    from matplotlib.patches import Rectangle

    levels = top + _PITCH * np.arange(wires)
    ax.hlines(
        levels, 0, max(x + s.width / 2 for x, s in line) + 0.04, color="0.2", lw=0.8, zorder=1
    )
    for wire, level in enumerate(levels):
        ax.text(-0.08, level, str(wire), ha="right", va="center", color=GUIDE, size=8)
    for place, symbol in line:
        ends = levels[list(symbol.wires)]
        if symbol.text == "CNOT":
            ax.plot([place] * 2, ends, "k", lw=0.9, marker="o", ms=4, markevery=[0])
            ax.plot(place, ends[1], "ko", ms=9, mfc="white", mew=0.9)
            ax.plot(place, ends[1], "k+", ms=9, mew=0.9)
            continue
        corner, size = (place - symbol.width / 2, ends.min() - 0.18), np.ptp(ends) + 0.36
        ax.add_patch(Rectangle(corner, symbol.width, size, fc=symbol.colour, ec="0.2", lw=0.8))
        middle = corner[1] + size / 2
        ax.text(place, middle, symbol.text, ha="center", va="center", size=8, **PLAIN)
