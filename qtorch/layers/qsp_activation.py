"""A trainable activation function made by quantum signal processing."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from qtorch.backends.resolve import BackendLike
from qtorch.checks import check_choice, check_count
from qtorch.layers.quantum_layer import in_compute_dtype
from qtorch.layers.signal_layer import QSPLayer, check_degree, new_angles, smooth_angles
from qtorch.maths import kan, qsp
from qtorch.simulator.qsp.layer_kernels import Activations
from qtorch.simulator.shots import ShotNoise

if TYPE_CHECKING:
    from qtorch.circuits.qsp_circuit import Resources
    from qtorch.circuits.qsp_single import SeparateQSP

#: The highest peak for which phases are found quickly and to full precision.
_PEAK = 0.999


class QSPActivation(QSPLayer):
    r"""An elementwise trainable polynomial, computed by one QSP circuit a feature.

    $$U(a) = e^{i\phi_0 Z} \prod_k W(a) e^{i\phi_k Z}, \qquad P(a) = \langle 0|U(a)|0\rangle$$

    These are Eq. 2 to 4 of Daskin, [arXiv:2410.04218](https://arxiv.org/abs/2410.04218). With the
    defaults it starts close to `nn.Tanh`, and can become any polynomial of `degree` in tanh x that
    stays within ±1.

    Args:
        num_features: How many features or channels have phases of their own. As in `nn.PReLU`, 1
            shares one set among inputs of any width.
        degree: The degree of P in the squashed input x.
        signal: `"half-angle"` is a = sqrt((1+x)/2). `"direct"` is the paper's a = x, with which P
            has the parity of `degree`.
        readout: `"real"` is Re P, `"probability"` is |P|², and `"plus"` is |<+|U|+>|².
        squash: How inputs are brought into [-1, 1]: `"tanh"`, or `"clamp"`, which is exact inside.
        dim: The dimension that holds the features: 1 for the channels of images.
        backend: Where the circuits run. By default, on the exact simulator.
        device: The torch device of the parameters.
        dtype: The dtype of the parameters.

    Attributes:
        angles: The trainable parameters, `(num_features, degree + 1)`.
        scale: A fixed factor on the output, which is 1 unless `from_function` set it.

    Shape:
        The output has the shape of the input.

    Examples:
        >>> activation = QSPActivation(8, dim=1)
        >>> activation(torch.randn(2, 8, 5, 5)).shape
        torch.Size([2, 8, 5, 5])
        >>> activation.qsp_phases.shape
        torch.Size([8, 11])
    """

    scale: Tensor

    def __init__(
        self,
        num_features: int,
        degree: int = 5,
        *,
        signal: str = "half-angle",
        readout: str = "real",
        squash: str = "tanh",
        dim: int = -1,
        backend: BackendLike = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        num_features, degree = check_count("num_features", num_features), check_degree(degree)
        check_choice("signal", signal, qsp.SIGNALS)
        check_choice("readout", readout, qsp.READOUTS)
        check_choice("squash", squash, kan.SQUASHES)
        super().__init__(num_features, num_features, backend)
        self.num_features, self.any_width = num_features, num_features == 1
        self.signal, self.readout, self.squash = signal, readout, squash
        self.dim = check_count("dim", dim, minimum=-64)
        self.angles = new_angles(num_features, degree, readout, device, dtype)
        self.register_buffer("scale", torch.empty((), device=device, dtype=dtype))
        self.reset_parameters()

    @classmethod
    def from_function(
        cls,
        fn: Callable[[Tensor], Any],
        degree: int,
        *,
        num_features: int = 1,
        signal: str = "half-angle",
        squash: str = "clamp",
        **options: Any,
    ) -> Self:
        """An activation that equals `fn` on [-1, 1], up to its Chebyshev truncation.

        A function that exceeds 0.999 is shrunk to fit the circuit, and `scale` restores it.

        Args:
            fn: An elementwise function. It is called once, on a float64 tensor; one that takes
                only numbers, such as `math.erf`, is called on each.
            degree: Where its Chebyshev series is cut.
            num_features: How many trainable copies to make.
            signal: With `"direct"`, `fn` must be even or odd, as `degree` is.
            squash: With `"tanh"`, the result is `fn(tanh(x))`.
            **options: `dim`, `backend`, `device` and `dtype`, as for the constructor.

        Examples:
            >>> exp = QSPActivation.from_function(torch.exp, 12, dtype=torch.float64)
            >>> round(exp(torch.tensor([1.0])).item(), 10)
            2.7182818285
        """
        from qtorch.maths.approximation import peak, truncated_series
        from qtorch.maths.phases import find_angles, find_phases

        check_choice("signal", signal, qsp.SIGNALS)
        check_choice("readout", options.get("readout", "real"), ["real"])
        series = truncated_series(fn, check_degree(degree))
        dtype = options.get("dtype") or torch.get_default_dtype()
        height = peak(series.numpy())
        scale = torch.tensor(max(1.0, height / _PEAK), dtype=dtype, device="cpu")
        if not scale.isfinite():
            raise ValueError(
                f"fn reaches {height:.3g}, which {dtype} cannot hold. "
                "Pass dtype=torch.float64, or shrink fn."
            )
        series = series / scale.double()
        angles = find_phases(series, signal=signal) if signal == "direct" else find_angles(series)
        layer = cls(num_features, len(angles) - 1, signal=signal, squash=squash, **options)
        with torch.no_grad():
            layer.angles.copy_(angles)
            layer.scale.copy_(scale)
        return layer

    def reset_parameters(self) -> None:
        """Start every feature near one smooth ramp."""
        start = smooth_angles(self.degree, self.signal, self.readout)
        with torch.no_grad():
            self.angles.normal_(0, 0.05 / (self.degree + 1)).add_(self.angles.new_tensor(start))
            self.scale.fill_(1)

    def chebyshev_coefficients(self) -> Tensor:
        """Each feature's output as a Chebyshev series in the squashed input, `scale` included."""
        return super().chebyshev_coefficients() * self.scale

    @property
    def quantum_circuit(self) -> SeparateQSP:
        """The circuit of one feature. Its input is the arccosine of the squashed feature."""
        from qtorch.circuits.qsp_single import SeparateQSP

        return SeparateQSP(self.degree, self.signal, self.readout)

    def resources(self, *, precision: float = 0.01) -> Resources:
        """The qubits, gates and shots that one row needs, for this standard error an output."""
        circuit = self.quantum_circuit
        return circuit.resources(self.num_features, precision, float(self.scale) ** 2)

    def get_extra_state(self) -> Tensor:
        """The squash, which `from_function` chooses, and without which the angles mean little."""
        return torch.tensor(kan.SQUASHES.index(self.squash), device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Take the squash of the activation that is being loaded."""
        self.squash = kan.SQUASHES[round(state.item())]

    def extra_repr(self) -> str:
        return (
            f"num_features={self.num_features}, degree={self.degree}, signal={self.signal!r}, "
            f"readout={self.readout!r}, squash={self.squash!r}, dim={self.dim}"
        )

    def before(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        shape = rows.numel() // self.num_features, self.num_features, 1
        return self.signal_angles(rows).reshape(shape), in_compute_dtype(self.angles)

    def after(self, values: Tensor) -> Tensor:
        return self.quantum_circuit.values(values) * self.scale

    def shortcut(self, x: Tensor, noise: ShotNoise | None) -> Tensor:
        dims = x.dim()
        if not dims:
            return self.shortcut(x[None], noise)[0]
        polynomials, parameters = self._polynomials()
        trailing = dims - 1 - self.dim % dims
        scale = x.new_ones(()) if noise else in_compute_dtype(self.scale)
        if trailing and not x.is_contiguous() and x.movedim(self.dim, -1).is_contiguous():
            # Channels-last images are read without a copy, and keep their memory format.
            kernel = Activations(self.squash, polynomials, 0)
            y = kernel(x.movedim(self.dim, -1), parameters, scale).movedim(-1, self.dim)
        else:
            y = Activations(self.squash, polynomials, trailing)(x, parameters, scale)
        if not noise:
            return y
        return self.scale * (noise.expectation if self.readout == "real" else noise.probability)(y)
