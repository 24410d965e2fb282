"""The layer whose outputs are Fourier series in its inputs."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pennylane as qml
import torch
from torch import Tensor, nn

from qtorch._torch import refresh_weights
from qtorch.backends.backend import Backend
from qtorch.backends.resolve import BackendLike
from qtorch.backends.simulator import Simulator, exact_simulator
from qtorch.checks import check_choice, check_count
from qtorch.circuits.ansatz import Ansatz
from qtorch.circuits.fourier import FourierCircuit
from qtorch.frontend.circuits import (
    FRONT_END,
    circuit_call,
    fallback_reason,
    run_circuit,
    stand_in_call,
)
from qtorch.layers.quantum_layer import QuantumLayer
from qtorch.layers.state_calls import StateCalls
from qtorch.maths.constants import constant
from qtorch.maths.encodings import Term, encoding_terms, wavenumbers
from qtorch.maths.float64 import float64_device, in_float64
from qtorch.simulator import limits
from qtorch.simulator.executor import PlanRun
from qtorch.simulator.shots import ShotNoise
from qtorch.simulator.statevector.state_plan import plan_readouts
from qtorch.simulator.torch_executor import in_torch
from qtorch.tracing.pennylane.recording import in_isolation

LAYOUTS = ("parallel", "sequential")
DEFAULT_REPEATS = 2
#: Layers of the ansatz times qubits. Past this, tracing the circuit takes many minutes.
MAX_VOLUME = 2**15
#: A wider circuit is not checked for constant outputs when the layer is built.
_MAX_PROBED_WIRES = 14


class FourierQNN(QuantumLayer):
    r"""A quantum neural network whose outputs are Fourier series in its inputs.

    $$f_k(x) = \langle 0|U^\dagger(x)\,Z_k\,U(x)|0\rangle = \sum_\omega c_{k\omega} e^{i\omega x}$$

    $U$ alternates a trainable ansatz with rotations $R_Z(s\,x)$. The scales $s$ fix the
    frequencies $\omega$ and the weights set the coefficients. From Sec. II and III of
    Kordzanganeh, Sekatski, Fedichkin and Melnikov, "An exponentially-growing family of universal
    quantum circuits", [arXiv:2212.00736](https://arxiv.org/abs/2212.00736).

    Inputs `(*, in_features)` are angles in radians: with whole scales the output has period 2π,
    so scale data into less than that. Outputs `(*, out_features)` lie in [-1, 1].

    Args:
        in_features: Width of the input.
        out_features: Width of the output. Output k is Z on qubit k; a circuit with fewer qubits
            than outputs gets more.
        encoding: `"linear"`, `"exponential"`, `"ternary"`, `"golomb"` (parallel only), or the
            scales themselves, whose number then sets `repeats`.
        repeats: How often each feature is encoded: twice, unless `encoding` is a list.
        layout: `"parallel"` gives each repeat a qubit; `"sequential"` gives each feature one
            qubit and puts an ansatz between its repeats.
        depth: Layers in each ansatz.
        groups: Split inputs and outputs into this many independent circuits, as `nn.Conv1d` does.
            With fewer outputs than groups, the circuits that share an output are averaged.
        ansatz: A PennyLane template, or a function `ansatz(weights, wires)`.
        ansatz_shape: The shape of those weights. By default `ansatz.shape(depth, qubits)` if
            there is such a method, and otherwise `(depth, qubits, 3)`.
        trainable_scales: Learn each feature's scales, starting from the encoding's.
        backend: Where the circuit runs; the exact simulator by default.
        device: Where the parameters live.
        dtype: Their dtype.

    Attributes:
        weight: `(groups, blocks, weights of one ansatz)`, drawn uniformly from [0, 2π).
        scales: `(in_features, encoding gates)` if they are trainable, otherwise None.

    Examples:
        >>> layer = FourierQNN(1, repeats=3)
        >>> layer.frequencies
        tensor([1, 2, 3, 4, 5, 6, 7, 8])
        >>> layer(torch.rand(32, 1)).shape
        torch.Size([32, 1])
    """

    scales: nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int = 1,
        *,
        encoding: str | Iterable[float] = "exponential",
        repeats: int | None = None,
        layout: str = "parallel",
        depth: int = 3,
        groups: int = 1,
        ansatz: Callable[..., object] = qml.StronglyEntanglingLayers,
        ansatz_shape: Sequence[int] | None = None,
        trainable_scales: bool = False,
        backend: BackendLike = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            check_count("in_features", in_features),
            check_count("out_features", out_features),
            backend,
        )
        check_choice("layout", layout, LAYOUTS)
        self.layout = layout
        self.encoding, self.repeats = _checked_encoding(encoding, repeats, layout)
        self.depth = check_count("depth", depth)
        self.groups = check_count("groups", groups)
        features, outputs = _group_widths(self.in_features, self.out_features, self.groups)
        self.num_qubits = max(features * (self.repeats if layout == "parallel" else 1), outputs)
        who = f"FourierQNN({self.in_features}, {self.out_features}, repeats={self.repeats})"
        if isinstance(self.backend, Simulator):
            limits.check_qubits(who, self.num_qubits, self._narrower())
        blocks = 2 if layout == "parallel" else self.repeats + 1
        if blocks * self.depth * self.num_qubits > MAX_VOLUME:
            raise ValueError(
                f"The circuit has {blocks:,} blocks of depth {self.depth:,} on {self.num_qubits:,} "
                f"qubits; the limit for their product is {MAX_VOLUME:,}. Use a lower depth, fewer "
                "repeats or more groups."
            )

        terms = encoding_terms(self.encoding, self.repeats)
        whole = self.encoding == "golomb" or all(term.scale.is_integer() for term in terms)
        self._circuit = FourierCircuit(
            features,
            outputs,
            terms,
            parallel=layout == "parallel",
            prescaled=trainable_scales or not whole,
            ansatz=Ansatz.of(ansatz, self.depth, self.num_qubits, ansatz_shape),
        )
        if ansatz is not qml.StronglyEntanglingLayers or ansatz_shape is not None:
            self._circuit.ansatz.check()
        shape = (self.groups, blocks, self._circuit.ansatz.num_weights)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        scales = torch.empty(self.in_features, len(terms), device=device, dtype=dtype)
        self.register_parameter("scales", nn.Parameter(scales) if trainable_scales else None)
        self.reset_parameters()
        # The default ansatz entangles every wire with every other from this depth on.
        if ansatz is not qml.StronglyEntanglingLayers or (self.depth < 3 and outputs > 1):
            self._warn_of_constant_outputs()

    def reset_parameters(self) -> None:
        """Draw the weights uniformly from [0, 2π), and return trainable scales to their start."""
        nn.init.uniform_(self.weight, 0, math.tau)
        if self.scales is not None:
            with torch.no_grad():
                self.scales.copy_(_initial_scales(self._circuit, torch.device("cpu")))

    @property
    def quantum_circuit(self) -> FourierCircuit:
        """The circuit of one group."""
        return self._circuit

    @property
    def dtype(self) -> torch.dtype:
        return self.weight.dtype

    @property
    def frequencies(self) -> Tensor:
        """The sorted positive frequencies that each feature can reach.

        Trained scales differ between features; this is then the union over all of them.
        """
        features = range(1 if self.scales is None else self.in_features)
        reached = np.unique(np.concatenate([wavenumbers(self.terms(f))[0] for f in features]))
        # Rounding 0.1, 0.2 and 0.3 to float32 parameters must not split their frequencies.
        blur = 0 if self.scales is None else min(1e-4, torch.finfo(self.dtype).eps * reached[-1])
        reached = reached[reached >= 0]
        positive = torch.from_numpy(reached[1:][np.diff(reached) > blur])
        return positive if self._circuit.prescaled else positive.round().long()

    def terms(self, feature: int = 0) -> tuple[Term, ...]:
        """The gates that encode a feature, with their present scales."""
        if self.scales is None:
            return self._circuit.terms
        pairs = zip(self._circuit.terms, self.scales[feature].tolist(), strict=True)
        return tuple(Term(term.slots, scale) for term, scale in pairs)

    def state(self, x: Tensor) -> Tensor:
        """The circuit's final state, with gradients. It is always simulated, without shots.

        Args:
            x: `(*, in_features)`.

        Returns:
            `(*, 2^n)`, complex, with qubit 0 as the highest bit. Several groups are not entangled,
            so each has a state of its own: `(*, groups, 2^n)`. Under noise, density matrices.

        Examples:
            >>> FourierQNN(1, repeats=3).state(torch.rand(5, 1)).shape
            torch.Size([5, 8])
        """
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.state)(x)
        groups = self.state_calls(x)
        states = torch.stack([groups.state(call) for call in groups.calls], 1).squeeze(1)
        dtype = torch.promote_types(self.dtype, torch.float32).to_complex()
        return states.reshape(*x.shape[:-1], *states.shape[1:]).to(dtype).to(x.device)

    def state_calls(self, x: Tensor) -> StateCalls:
        """What `state` runs for each group, for analyses that vary it."""
        self._check_input(x)
        refresh_weights(self)
        rows = x.to(torch.promote_types(self.dtype, torch.float32)).reshape(-1, self.in_features)
        inputs, weights = self.before(rows)
        limits.check_memory("This layer", len(rows), 8 * self.groups << self.num_qubits)
        calls = [
            circuit_call(self._circuit, own_inputs, own_weights)._replace(wants_state=True)
            for own_inputs, own_weights in zip(
                inputs.unbind(1), weights.to(inputs).split(1), strict=True
            )
        ]
        return StateCalls(FRONT_END, exact_simulator(self._backend), calls)

    def extra_repr(self) -> str:
        names = ("in_features", "out_features", "encoding", "repeats", "layout", "depth", "groups")
        settings = [f"{name}={getattr(self, name)!r}" for name in names]
        template = self._circuit.ansatz.template
        if template is not qml.StronglyEntanglingLayers:
            settings.append(f"ansatz={getattr(template, '__name__', template)}")
        if self.scales is not None:
            settings.append("trainable_scales=True")
        is_default = template is qml.StronglyEntanglingLayers
        if not is_default and (reason := fallback_reason(self._circuit, Simulator())):
            settings.append(f"through PennyLane because {reason}")
        return ", ".join(settings)

    def compute(self, backend: Backend, x: Tensor) -> Tensor:
        # A device's simulated gradients decide the next step's programs, by which a journal knows
        # its tasks. In float64 they round to the same float32 weights in every release.
        return backend.run_layer(self, in_float64(x) if backend.billed else x)

    def simulated(self, simulator: Backend, x: Tensor, noise: ShotNoise | None) -> Tensor:
        weight, circuit = self.weight, self._circuit
        # Skip `before` and `after` where they only reshape: they take a quarter of a small step.
        if not circuit.prescaled and self.out_features >= self.groups and weight.dtype == x.dtype:
            return run_circuit(circuit, simulator, x, weight)
        return super().simulated(simulator, x, noise)

    def through_circuit(self, backend: Backend, x: Tensor) -> Tensor:
        # In float64, so that large scales lose nothing.
        return super().through_circuit(backend, in_float64(x))

    def before(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self._circuit.prescaled:
            rows = rows.to(float64_device(rows.device))
        weights = self.weight.flatten(1).to(rows.device).to(rows.dtype)
        if self._circuit.prescaled:
            scales = None if self.scales is None else self.scales.to(rows.device)
            # A copy, since the product saves it, and the caller may go on to change its input.
            rows = rows.to(torch.float64, copy=True)[..., None] * (
                _initial_scales(self._circuit, rows.device) if scales is None else scales
            )
        return rows.reshape(-1, self.groups, self._circuit.num_inputs), weights

    def after(self, values: Tensor) -> Tensor:
        if self.out_features < self.groups:
            return values.reshape(-1, self.out_features, self.groups // self.out_features).mean(-1)
        return values.flatten(1).contiguous()

    def _warn_of_constant_outputs(self) -> None:
        if constant_outputs := in_isolation(lambda: _outputs_without_input(self._circuit)):
            warnings.warn(
                f"Outputs {constant_outputs} of each of this FourierQNN's circuits do not depend "
                "on the input, whatever the weights. Use a greater depth, or another ansatz.",
                stacklevel=3,
            )

    def _narrower(self) -> str:
        """What to change for fewer qubits."""
        if self.num_qubits == self.out_features // self.groups:
            return "Use more groups, or fewer outputs followed by nn.Linear."
        groups = self.in_features
        if self.groups == groups:
            return "Use fewer repeats or layout='sequential'."
        if self.out_features % groups and groups % self.out_features:
            return (
                f"Use groups={groups} with out_features={groups}, followed by "
                f"nn.Linear({groups}, {self.out_features})."
            )
        return f"Use groups={groups} or fewer repeats."


def _outputs_without_input(circuit: FourierCircuit) -> list[int]:
    """The outputs that stay the same at several random inputs, for several random weights.

    Returns none for a circuit that has no trace, has noise, or is too wide to check quickly.
    """
    trace = FRONT_END.trace_for_any_batch(stand_in_call(circuit), Simulator())
    if not trace or trace.circuit.is_noisy or circuit.num_wires > _MAX_PROBED_WIRES:
        return []
    rows, copies, random = 3, 2, torch.Generator().manual_seed(0)
    points = [
        6 * torch.rand(rows if per_row else 1, copies, size, generator=random, dtype=torch.float64)
        for per_row, size in trace.circuit.leaves
    ]
    # In plain torch, so that building a layer never waits for the kernel to compile.
    shape = rows, copies, circuit.outputs
    run = PlanRun(plan_readouts(trace.circuit), rows, copies, shape, torch.float64)
    return (in_torch(run, *points).std(0).amax(0) < 1e-12).nonzero().flatten().tolist()


@constant
def _initial_scales(circuit: FourierCircuit, device: torch.device) -> Tensor:
    return torch.tensor([term.scale for term in circuit.terms], dtype=torch.float64, device=device)


def _checked_encoding(
    encoding: str | Iterable[float], repeats: int | None, layout: str
) -> tuple[str | tuple[float, ...], int]:
    repeats = None if repeats is None else check_count("repeats", repeats)
    if isinstance(encoding, str):
        if encoding == "golomb" and layout != "parallel":
            raise ValueError(
                "encoding='golomb' acts on all of a feature's qubits at once, so it needs "
                "layout='parallel'. For a sequential circuit use encoding='ternary'."
            )
        return encoding, repeats or DEFAULT_REPEATS
    try:
        scales = tuple(map(float, encoding))
    except (TypeError, ValueError):
        scales = ()
    if not scales:
        raise ValueError(f"encoding={encoding!r} must be a name or a list of scales, like [1, 3].")
    if repeats not in (None, len(scales)):
        raise ValueError(
            f"encoding has {len(scales)} scales but repeats={repeats}. Leave repeats out."
        )
    return scales, len(scales)


def _group_widths(in_features: int, out_features: int, groups: int) -> tuple[int, int]:
    if in_features % groups:
        raise ValueError(
            f"groups={groups} does not divide in_features={in_features}. "
            f"Use a divisor, such as groups={in_features}."
        )
    if out_features % groups and groups % out_features:
        raise ValueError(
            f"out_features={out_features} must be a multiple or a divisor of groups={groups}. "
            f"Use out_features={groups} followed by nn.Linear({groups}, {out_features})."
        )
    return in_features // groups, max(out_features // groups, 1)
