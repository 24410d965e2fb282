"""The QSP layers on the CPU, each as one autograd node with a reference in plain torch."""

# Subclasses give names to the `*tensors` of `Kernel`, which mypy reports as a bad override.
# mypy: disable-error-code="override"

import math
import operator
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from qtorch.maths import chebyshev, kan
from qtorch.maths.mixing import index_bits
from qtorch.maths.precision import exact_matmul
from qtorch.simulator.autograd import fits_kernel
from qtorch.simulator.qsp.polynomials import Polynomials
from qtorch.simulator.qsp.qsp_launch import launch, thread_count
from qtorch.simulator.qsp.series_kernel import SeriesKernel

#: A squash costs about as much as this many terms of a series.
_SQUASH_TERMS = 8
#: Finding a circuit's series costs about as much as evaluating it for this many rows.
_ROWS_FOR_A_SERIES = 75
#: A series takes a launch for a few terms, each of which costs the CPU a quarter of an amplitude.
_TERMS_IN_A_LAUNCH = 32
#: Past this, tables that hold each coefficient in every lane no longer stay in cache.
_CACHED_COEFFICIENTS = 1 << 16
#: The gradient of a Chebyshev basis is computed in blocks of about this many numbers.
_MAX_BASIS_BLOCK = 1 << 20


def kan_layer(
    squash: str,
    polynomials: Polynomials | None,
    per_edge: bool,
    outputs: int,
    x: Tensor,
    parameters: Tensor,
    *mixing_angles: Tensor,
) -> Tensor:
    """A KAN layer's output for `(rows, inputs)`, by the kernel that is quickest at these sizes."""
    kernel: SeriesKernel = (EdgeMeans if per_edge else MixedSlots)(squash, polynomials, outputs)
    # A compiler gets one form for any batch, so that it need not specialise on its size.
    if not torch.compiler.is_compiling():
        kernel = kernel.quickest(x, parameters)
    if not per_edge and fits_kernel([x]):
        rows, inputs = x.shape
        if _edges_are_faster(rows, inputs, len(parameters), bool(mixing_angles)):
            series = polynomials(parameters) if polynomials else parameters
            edges = _as_edges(series, inputs, outputs, *mixing_angles)
            return kan_layer(squash, None, True, outputs, x, edges)
    return kernel(x, parameters, *mixing_angles)


def _edges_are_faster(rows: int, inputs: int, slots: int, learned: bool) -> bool:
    """Whether so few features feed so many slots and rows that mixing coefficients is quicker.

    Hadamard mixing has so cheap a backward pass that a training step would gain nothing.
    """
    few_inputs_many_slots = inputs <= 8 and slots >= 256 and rows * slots >= 1 << 19
    return few_inputs_many_slots and (learned or not torch.is_grad_enabled())


def _products_are_faster(rows: int, inputs: int, outputs: int, count: int) -> bool:
    """Whether matrix products beat a pass over the edges, by measured costs of about 0.15 ns each.

    A pass sets up each edge at the cost of 75 rows. Products take more torch calls, and move the
    basis and the outputs through memory.
    """
    terms = inputs * outputs * count
    products = 500_000 + rows * count * (10 * inputs + 1.5 * outputs)
    return terms > _CACHED_COEFFICIENTS or terms * (rows + 75) > products


def _as_edges(series: Tensor, inputs: int, outputs: int, *mixing_angles: Tensor) -> Tensor:
    """The series of the per-edge layer that equals a layer of slots."""
    return kan.slots_as_edges(series * inputs, inputs, outputs, *mixing_angles).flatten(0, 1)


class Activations(SeriesKernel):
    """`(x, parameters, scale)`: each feature's own polynomial of its elements, times a number.

    `size` is how many dimensions of `x` follow the one that holds the features. One row of
    parameters serves all features.
    """

    def reference_from_signals(self, signals: Tensor, series: Tensor, scale: Tensor) -> Tensor:
        return chebyshev.series(signals, series * scale, self.size)

    def mapped(self, size: int, is_mapped: Sequence[bool], x: Tensor, *others: Tensor) -> Tensor:
        # An input may have no rows, but any number of dimensions may precede the features.
        stacked = x.unsqueeze(1) if is_mapped[0] else x.unsqueeze(0)
        return super().mapped(size, is_mapped, stacked, *others).squeeze(1)

    def suits(self, x: Tensor, features: int, scale: Tensor) -> bool:
        return features in (1, x.shape[-1 - self.size]) and not (scale.dim() or scale.requires_grad)

    def result_shape(self, x: Tensor) -> list[int]:
        return list(x.shape)

    def sizes_for(self, x: Tensor, features: int, count: int, scale: Tensor) -> tuple[int, ...]:
        shape, elements = x.shape, x.numel()
        # How many consecutive elements belong to one feature.
        if features == 1:
            run = elements
        elif self.size:
            run = math.prod(shape[-self.size :])
        else:
            run = 1
        parts = thread_count(elements * (count + _SQUASH_TERMS) // 4)
        return parts, elements, features, run, count, self.squash == "tanh"

    def evaluate(self, x: Tensor, series: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
        y = torch.empty_like(x)
        addresses = scale.data_ptr(), series.data_ptr(), x.data_ptr(), y.data_ptr()
        launch("qsp_series", "forward", x.dtype, *self.sizes, *addresses)
        return (y,)

    def gradients(
        self, grad: Tensor, needed: Sequence[bool], x: Tensor, series: Tensor, scale: Tensor
    ) -> list[Tensor | None]:
        x_grad, partial_grads = (
            torch.empty_like(x) if needed[0] else None,
            _per_thread_zeros(series, self.sizes[0]),
        )
        given = scale.data_ptr(), series.data_ptr(), x.data_ptr(), grad.data_ptr()
        launch(
            "qsp_series",
            "backward",
            x.dtype,
            *self.sizes,
            *given,
            _address(x_grad),
            partial_grads.data_ptr(),
        )
        return [x_grad, _summed_over_threads(partial_grads, self.sizes[0]), None]

    def derivative_gradients(
        self, order: int, needed: Sequence[bool], grad: Tensor, direction: Tensor, *tensors: Tensor
    ) -> list[Tensor | None]:
        x, series, scale = tensors
        parts, elements, features, _, count, uses_tanh = self.sizes
        # The kernel takes rows of features.
        dim = -1 - self.size if features > 1 else -1
        moved = [each.movedim(dim, -1).contiguous() for each in (grad, direction, x)]
        rows, inputs, outputs, slots = elements // features, features, features, features
        stages, per_edge, mixes = 0, False, False
        sizes = (
            parts,
            rows,
            inputs,
            outputs,
            slots,
            count,
            stages,
            per_edge,
            uses_tanh,
            mixes,
            order,
        )
        *found, series_grad = _slot_derivative_gradients(sizes, needed, *moved, series * scale)
        found = [None if each is None else each.movedim(-1, dim) for each in found]
        return [*found, None if series_grad is None else series_grad * scale, None]


class MixedSlots(SeriesKernel):
    """`(rows, parameters[, mixing_angles])`: a KAN layer with `size` outputs."""

    per_edge = False

    def work(self, x: Tensor, parameters: Tensor, *mixing_angles: Tensor) -> int:
        return (x.shape[0] + _ROWS_FOR_A_SERIES) * parameters.numel() // _TERMS_IN_A_LAUNCH

    def reference_from_signals(
        self, signals: Tensor, series: Tensor, *mixing_angles: Tensor
    ) -> Tensor:
        inputs = signals.shape[1]
        if inputs <= min(32, len(series) // 8):
            # Few features feed many slots, so there are fewer coefficients to mix than rows.
            edges = _as_edges(series, inputs, self.size, *mixing_angles)
            return kan.edge_means(signals, edges, self.size)
        values = chebyshev.series(kan.to_slots(signals, len(series), 1), series)
        return kan.mixed_slots(values, self.size, *mixing_angles)

    def suits(self, x: Tensor, slots: int, *mixing_angles: Tensor) -> bool:
        inputs = operator.index(x.shape[1])
        bits = index_bits(max(inputs, self.size))
        has_slots = slots == (inputs * self.size if self.per_edge else 1 << bits)
        return has_slots and all(each.shape == (bits, slots // 2) for each in mixing_angles)

    def result_shape(self, x: Tensor) -> list[int]:
        return [x.shape[0], self.size]

    def sizes_for(
        self, x: Tensor, slots: int, count: int, *mixing_angles: Tensor
    ) -> tuple[int, ...]:
        rows, inputs = x.shape
        stages = len(mixing_angles[0]) if mixing_angles else 0
        parts = thread_count(rows * slots * (count + _SQUASH_TERMS + stages) // 3)
        uses_tanh = self.squash == "tanh"
        return parts, rows, inputs, self.size, slots, count, stages, self.per_edge, uses_tanh

    def evaluate(self, x: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        y = x.new_empty((self.sizes[1], self.size))
        # Without learned mixing there are no stages, and the address of their angles is not used.
        addresses = parameters[0].data_ptr(), parameters[-1].data_ptr(), x.data_ptr(), y.data_ptr()
        launch("qsp_slots", "forward", x.dtype, *self.sizes, *addresses)
        return (y,)

    def gradients(
        self, grad: Tensor, needed: Sequence[bool], x: Tensor, *parameters: Tensor
    ) -> list[Tensor | None]:
        x_grad = torch.empty_like(x) if needed[0] else None
        partial_grads = [_per_thread_zeros(each, self.sizes[0]) for each in parameters]
        given = parameters[0].data_ptr(), parameters[-1].data_ptr(), x.data_ptr(), grad.data_ptr()
        wanted = _address(x_grad), partial_grads[0].data_ptr(), partial_grads[-1].data_ptr()
        launch("qsp_slots", "backward", x.dtype, *self.sizes, *given, *wanted)
        return [x_grad, *[_summed_over_threads(each, self.sizes[0]) for each in partial_grads]]

    def derivative_gradients(
        self, order: int, needed: Sequence[bool], *tensors: Tensor
    ) -> list[Tensor | None]:
        return _slot_derivative_gradients((*self.sizes, True, order), needed, *tensors)


class EdgeMeans(MixedSlots):
    """`(rows, parameters)`: a per-edge KAN layer with `size` outputs, whose edges are the slots."""

    per_edge = True

    def reference_from_signals(self, signals: Tensor, series: Tensor) -> Tensor:
        return kan.edge_means(signals, series, self.size)

    def quickest(self, x: Tensor, parameters: Tensor) -> SeriesKernel:
        if _products_are_faster(len(x), x.shape[1], self.size, parameters.shape[1]):
            return EdgeProducts(self.squash, self.polynomials, self.size)
        return self


class EdgeProducts(EdgeMeans):
    """`EdgeMeans` by matrix products with a Chebyshev basis, which is quicker for many edges."""

    def evaluate(self, x: Tensor, series: Tensor) -> tuple[Tensor, ...]:
        basis = x.new_empty((x.shape[0], x.shape[1] * series.shape[1]))
        self._launch("forward", x, series, basis)
        return exact_matmul(basis, series.view(self.size, -1).t()), basis

    def gradients(
        self, grad: Tensor, needed: Sequence[bool], x: Tensor, series: Tensor, basis: Tensor
    ) -> list[Tensor | None]:
        if torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return self.gradients(grad, needed, x, series, basis)
        x_grad = series_grad = None
        if needed[1]:
            series_grad = exact_matmul(grad.t(), basis).view(series.shape)
        if needed[0]:
            x_grad, weights = torch.empty_like(x), series.view(self.size, -1)
            for rows, given, wanted in _blocks(basis.shape[1], x, grad, x_grad):
                self._launch("backward", rows, series, exact_matmul(given, weights), wanted)
        return [x_grad, series_grad]

    def derivative_gradients(
        self, order: int, needed: Sequence[bool], *tensors: Tensor
    ) -> list[Tensor | None]:
        if torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return self.derivative_gradients(order, needed, *tensors)
        grad, direction, x, series = tensors
        weights = series.view(self.size, -1)
        direction_grad, x_grad = (torch.empty_like(x) if needed[k] else None for k in (0, 2))
        basis_grad = exact_matmul(grad, weights) if needed[0] or needed[2] else None
        # An empty tensor has the address 0, which tells the kernel not to write the basis.
        basis_rows = len(x) if needed[1] or needed[3] else 0
        basis = x.new_empty(basis_rows, weights.shape[1])
        addresses = map(_address, (x, direction, basis_grad, basis, x_grad, direction_grad))
        launch("qsp_derivatives", "basis", x.dtype, *self._sizes(x, series), order, *addresses)
        value = exact_matmul(basis, weights.t()) if needed[1] else None
        series_grad = exact_matmul(grad.t(), basis).view(series.shape) if needed[3] else None
        return [direction_grad, value, x_grad, series_grad]

    def _launch(self, function: str, x: Tensor, series: Tensor, *others: Tensor) -> None:
        addresses = [tensor.data_ptr() for tensor in (x, *others)]
        launch("qsp_basis", function, x.dtype, *self._sizes(x, series), *addresses)

    def _sizes(self, x: Tensor, series: Tensor) -> tuple[int, ...]:
        elements, count = x.numel(), series.shape[1]
        parts = thread_count(elements * (count + _SQUASH_TERMS) // 3)
        return parts, elements, x.shape[1], count, self.squash == "tanh"


def _slot_derivative_gradients(
    sizes: Sequence[int], needed: Sequence[bool], *tensors: Tensor
) -> list[Tensor | None]:
    """`SeriesKernel.derivative_gradients`, by the kernel for slots."""
    grad, direction, x, series, *angles = tensors
    parts = sizes[0]
    direction_grad = torch.empty_like(x) if needed[0] else None
    value = torch.empty_like(grad) if needed[1] else None
    x_grad = torch.empty_like(x) if needed[2] else None
    series_grad = _per_thread_zeros(series, parts) if needed[3] else None
    angles_grad = _per_thread_zeros(angles[0], parts) if angles and needed[4] else None
    given = (
        series,
        tensors[-1],
        x,
        direction,
        grad,
        value,
        x_grad,
        direction_grad,
        series_grad,
        angles_grad,
    )
    launch("qsp_derivatives", "slots", x.dtype, *sizes, *map(_address, given))
    partial_grads = [series_grad, angles_grad] if angles else [series_grad]
    return [
        direction_grad,
        value,
        x_grad,
        *[s if s is None else _summed_over_threads(s, parts) for s in partial_grads],
    ]


def _blocks(width: int, *tensors: Tensor) -> Iterable[Sequence[Tensor]]:
    """Blocks of rows, for which the gradient of a basis this wide takes little memory."""
    rows = max(128, _MAX_BASIS_BLOCK // width)
    if len(tensors[0]) <= rows:
        return [tensors]
    return zip(*(tensor.split(rows) for tensor in tensors), strict=True)


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _per_thread_zeros(tensor: Tensor, parts: int) -> Tensor:
    """One buffer of zeros for each thread to accumulate a tensor's gradient in."""
    return torch.zeros_like(tensor) if parts == 1 else tensor.new_zeros(parts, *tensor.shape)


def _summed_over_threads(partial_grads: Tensor, parts: int) -> Tensor:
    return partial_grads if parts == 1 else partial_grads.sum(0)
