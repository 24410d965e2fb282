"""One layer of the QSP Kolmogorov-Arnold network."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor, nn

from qtorch.backends.resolve import BackendLike
from qtorch.checks import check_choice, check_count
from qtorch.layers.quantum_layer import in_compute_dtype
from qtorch.layers.signal_layer import QSPLayer, check_degree, new_angles, smooth_angles
from qtorch.maths import chebyshev, kan, qsp
from qtorch.maths.mixing import index_bits
from qtorch.simulator import limits
from qtorch.simulator.qsp.layer_kernels import EdgeMeans, MixedSlots, kan_layer
from qtorch.simulator.shots import ShotNoise

if TYPE_CHECKING:
    from qtorch.circuits.qsp_circuit import QSPCircuit, Resources
    from qtorch.circuits.qsp_single import SingleQSP

MIXINGS = ("hadamard", "learned", "edge")
CIRCUITS = ("separate", "direct-sum", "qubitized")
#: Shots are drawn for this many edges and rows at a time.
_SAMPLES_AT_ONCE = 1 << 20


class QSPKANLayer(QSPLayer):
    r"""A KAN layer whose activations are QSP circuits.

    $$y_j = \frac{1}{N} \sum_{i<N} (-1)^{\mathrm{popcount}(i \wedge j)} P_i(x_{i \bmod n})$$

    These are Eq. 5 and 6 of Daskin, [arXiv:2410.04218](https://arxiv.org/abs/2410.04218). There are
    N slots, the smallest power of two that is at least both widths, and slot i reads feature i mod
    `in_features`. Outputs lie in [-1, 1].

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        degree: The degree of each P in the squashed input.
        mixing: `"hadamard"` is the equation above. `"learned"` follows it with a trainable
            orthogonal circuit (§3.2). `"edge"` is the classical KAN: the mean over features of
            P_ji(x_i), with phases of its own on every edge.
        readout: Whether P stands for Re P (`"real"`) or for |P|² (`"probability"`).
        squash: How inputs are brought into [-1, 1]: `"tanh"`, or `"clamp"`, which is exact inside.
        circuit: What a PennyLane or IonQ backend runs: `"separate"`, `"direct-sum"` or
            `"qubitized"`. All give the same values; `resources` compares their costs.
        backend: Where the circuits run. By default, on the exact simulator.
        device: The torch device of the parameters.
        dtype: The dtype of the parameters.

    Attributes:
        angles: `(slots, degree + 1)`. Per edge, row `j * in_features + i` leads from i to j.
        mixing_angles: `(log2 N, N / 2)` for learned mixing, and otherwise None.

    Shape:
        `(*, in_features)` to `(*, out_features)`.

    Examples:
        >>> layer = QSPKANLayer(3, 5, degree=4)
        >>> layer(torch.randn(10, 3)).shape
        torch.Size([10, 5])
        >>> layer.qsp_phases.shape
        torch.Size([8, 9])
    """

    mixing_angles: nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        degree: int = 5,
        *,
        mixing: str = "hadamard",
        readout: str = "real",
        squash: str = "tanh",
        circuit: str = "separate",
        backend: BackendLike = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        widths = check_count("in_features", in_features), check_count("out_features", out_features)
        degree = check_degree(degree)
        check_choice("mixing", mixing, MIXINGS)
        check_choice("readout", readout, ["real", "probability"])
        check_choice("squash", squash, kan.SQUASHES)
        check_choice("circuit", circuit, CIRCUITS)
        super().__init__(*widths, backend)
        self.mixing, self.readout, self.squash, self.circuit = mixing, readout, squash, circuit
        self.angles = new_angles(self.slots, degree, readout, device, dtype)
        # One slot has nothing to be mixed with.
        learned = mixing == "learned" and self.slots > 1
        shape = (index_bits(self.slots), self.slots // 2)
        self.register_parameter(
            "mixing_angles", nn.Parameter(self.angles.new_empty(shape)) if learned else None
        )
        self.reset_parameters()

    @property
    def slots(self) -> int:
        """How many QSP circuits the layer has: N, or one an edge."""
        if self.mixing == "edge":
            return self.in_features * self.out_features
        return 1 << index_bits(max(self.in_features, self.out_features))

    @property
    def fan_in(self) -> int:
        """How many circuits each output is a signed mean of."""
        return self.in_features if self.mixing == "edge" else self.slots

    def reset_parameters(self) -> None:
        """Draw gentle, mostly linear activations of either sign, and unmix the learned circuit."""
        with torch.no_grad():
            angles = self.angles
            orders = torch.arange(self.degree + 1, device=angles.device).clamp_min(2)
            # Higher orders add more to a stack's gradients than to its signals, so they start low.
            angles.normal_().mul_(0.2 / orders**2)
            if self.readout != "real":
                start = smooth_angles(self.degree, self.signal, self.readout)
                angles.mul_(4).add_(angles.new_tensor(start))
            elif self.mixing == "edge":
                # Independent slopes would often leave a narrow layer nearly singular.
                widths = self.out_features, self.in_features
                slopes = in_compute_dtype(angles.new_empty(widths))
                angles[:, 1] = nn.init.orthogonal_(slopes, 0.6 * max(widths) ** 0.5).flatten()
            else:
                slopes = torch.empty_like(angles[:, 1]).uniform_(-0.5, 0.5)
                angles[:, 1] = slopes + torch.where(slopes < 0, -0.4, 0.4)
            if self.mixing_angles is not None:
                self.mixing_angles.zero_()

    def forward(self, x: Tensor, *, stacked: bool = False) -> Tensor:
        """Map `(*, in_features)` to `(*, out_features)`.

        `QSPKAN` passes `stacked`: it has checked the input, and hidden values must not be rounded
        to the half precision that the parameters may have.
        """
        return self.compute(self._backend, x) if stacked else super().forward(x)

    def resize(self, in_features: int, out_features: int, degree: int) -> None:
        """Change the layer's shape in place.

        A higher degree appends zero angles, which leaves Re P unchanged, and a lower one drops the
        last. New widths leave every angle zero. `angles` is a new parameter, which an existing
        optimiser does not hold.
        """
        widths = check_count("in_features", in_features), check_count("out_features", out_features)
        degree = check_degree(degree)
        if widths == (self.in_features, self.out_features):
            self.set_degree(degree)
        elif self.mixing == "edge":
            self.in_features, self.out_features = widths
            zeros = self.angles.new_zeros(self.slots, degree + 1)
            self.angles = nn.Parameter(zeros, self.angles.requires_grad)
        else:
            raise ValueError(
                f"Only per-edge layers can change width, but this one has mixing={self.mixing!r}. "
                f"Build a new QSPKANLayer{widths} instead."
            )

    def edge_coefficients(self) -> Tensor:
        """The layer as a classical KAN: output j is the sum over i of series `[j, i]` at input i.

        Returns:
            Chebyshev coefficients in the squashed inputs, `(out_features, in_features, count)`.
        """
        series = self.chebyshev_coefficients()
        if self.mixing == "edge":
            return series.view(self.out_features, self.in_features, -1) / self.in_features
        return kan.slots_as_edges(
            series, self.in_features, self.out_features, *self._mixing_angles()
        )

    def mix(self, values: Tensor) -> Tensor:
        """The outputs for `(rows, slots)` readouts."""
        if self.mixing == "edge":
            return values.unflatten(1, (self.out_features, self.in_features)).mean(2)
        return kan.mixed_slots(values, self.out_features, *self._mixing_angles())

    @property
    def quantum_circuit(self) -> QSPCircuit:
        """The circuit that `circuit` names. Its inputs are arccosines of squashed features."""
        return self._form(self.circuit)

    def resources(self, circuit: str | None = None, *, precision: float = 0.01) -> Resources:
        """The qubits, gates and shots that one row needs, for this standard error an output.

        Args:
            circuit: The form to report. By default, the layer's own.
            precision: The standard error that the shots are counted for.

        Examples:
            >>> print(QSPKANLayer(4, 4, degree=3).resources())
            4 circuits of 1 qubit, 8 gates (0 CNOTs) and 2,500 shots each
        """
        circuit = self.circuit if circuit is None else circuit
        form = self._form(circuit)
        if circuit == "direct-sum":
            return form.resources(self.out_features if self.mixing == "edge" else 1, precision)
        return form.resources(self.slots, precision, 1 / self.fan_in)

    def circuit_weights(self) -> Tensor:
        """The weights of the direct sum: one row, or one an output for per-edge mixing."""
        angles = in_compute_dtype(self.angles).reshape(
            self.out_features if self.mixing == "edge" else 1, -1
        )
        if self.mixing_angles is None:
            return angles
        return torch.cat([angles, in_compute_dtype(self.mixing_angles).reshape(1, -1)], 1)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"degree={self.degree}, mixing={self.mixing!r}, readout={self.readout!r}, "
            f"squash={self.squash!r}, circuit={self.circuit!r}"
        )

    def _form(self, circuit: str) -> QSPCircuit:
        from qtorch.circuits.qsp_direct_sum import DirectSum
        from qtorch.circuits.qsp_single import QubitizedQSP, SeparateQSP

        check_choice("circuit", circuit, CIRCUITS)
        if circuit == "direct-sum":
            widths = self.in_features, self.out_features
            return DirectSum(*widths, self.degree, self.mixing, self.readout)
        form = SeparateQSP if circuit == "separate" else QubitizedQSP
        return form(self.degree, self.signal, self.readout)

    def before(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        if self.circuit == "direct-sum":
            return self.whole_rows(rows, self.circuit_weights())
        inputs = kan.to_slots(self.signal_angles(rows), self.slots, 1).unsqueeze(2)
        return inputs, in_compute_dtype(self.angles)

    def after(self, values: Tensor) -> Tensor:
        if self.circuit == "direct-sum":
            return values.flatten(1)[:, : self.out_features].contiguous()
        return self.mix(cast("SingleQSP", self.quantum_circuit).values(values))

    def shortcut(self, x: Tensor, noise: ShotNoise | None, circuit: str | None = None) -> Tensor:
        rows = x if x.dim() == 2 else x.reshape(-1, self.in_features)
        polynomials, parameters = self._polynomials()
        form = self.squash, polynomials, self.mixing == "edge", self.out_features
        y = kan_layer(*form, rows, parameters, *self._mixing_angles())
        if noise:
            measured = self._sample(circuit or self.circuit, rows.detach(), y.detach(), noise)
            y = measured + (y - y.detach())
        return y if x.dim() == 2 else y.reshape(*x.shape[:-1], self.out_features)

    def in_plain_torch(self, rows: Tensor) -> Tensor:
        """The exact output for `(rows, in_features)`, without loading or compiling a kernel."""
        series = qsp.coefficients(in_compute_dtype(self.angles), self.signal, self.readout)
        kind = EdgeMeans if self.mixing == "edge" else MixedSlots
        return kind(self.squash, None, self.out_features).reference(
            rows, series, *self._mixing_angles()
        )

    def _mixing_angles(self) -> tuple[Tensor, ...]:
        angles = self.mixing_angles if self.mixing == "learned" else None
        return () if angles is None else (in_compute_dtype(angles),)

    @torch.no_grad()
    def _sample(self, circuit: str, rows: Tensor, exact: Tensor, noise: ShotNoise) -> Tensor:
        """What this circuit form would measure."""
        if circuit == "direct-sum" and self.mixing != "hadamard":
            return noise.expectation(exact)
        series, gain = self.chebyshev_coefficients(), 1.0
        if circuit == "qubitized":
            self.quantum_circuit.check_size(limits.MAX_QUBITS)
            gain = math.sqrt(self.quantum_circuit.variance)
        outputs = []
        for part in kan.squashed(rows, self.squash).split(1 + _SAMPLES_AT_ONCE // self.slots):
            values = chebyshev.series(kan.to_slots(part, self.slots, 1), series)
            if circuit == "direct-sum":
                # Each shot finds one slot and one sign, and counts towards every output.
                chances = torch.cat([1 + values, 1 - values], 1).clamp_min(0) / (2 * self.slots)
                plus, minus = noise.distribution(chances).chunk(2, 1)
                values = (plus - minus) * self.slots
            elif self.readout == "real":
                values = gain * noise.expectation(values / gain)
            else:
                values = gain**2 * noise.probability(values / gain**2)
            outputs.append(self.mix(values))
        return torch.cat(outputs)
