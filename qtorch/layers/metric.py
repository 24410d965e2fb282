"""How far a layer's state moves with its parameters: the Fubini-Study and Bures metrics."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from qtorch._torch import refresh_weights
from qtorch.frontend.call import Call
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.outer_weights import outer_weights, replaced
from qtorch.layers.state_calls import StateCalls
from qtorch.layers.torch_layer import TorchLayer
from qtorch.maths.float64 import returned_to
from qtorch.simulator import limits
from qtorch.simulator.shifts import state_tangents

StatefulLayer = TorchLayer | FourierQNN

#: Rows are taken in blocks whose derivatives hold about this many complex numbers.
_NUMBERS_AT_ONCE = 2**21


def outer_parameters(layer: StatefulLayer, rows: Tensor) -> list[Tensor]:
    """The trainable tensors that a layer's circuit reads on these rows, other than its own."""
    own = set(layer.parameters())
    return [each for each in outer_weights(layer.state_calls(rows)) if each not in own]


@torch.inference_mode(False)
@torch.enable_grad()
def metric(layer: StatefulLayer, rows: Tensor, mean: bool, outer: Sequence[Tensor]) -> Tensor:
    """`(rows, P, P)` or its mean, in the layer's parameters and then its `outer_parameters`."""
    # Copies, so that frozen parameters count and the hooks on a parameter's gradient do not.
    own = {name: each.detach().clone().requires_grad_() for name, each in layer.named_parameters()}
    copies = [each.detach().clone().requires_grad_() for each in outer]
    parameters, rows = [*own.values(), *copies], rows.detach().clone()
    count = sum(each.numel() for each in parameters)
    limits.check_memory("This metric", 1 if mean else len(rows), 8 * count**2)

    def compute() -> Tensor:
        states = layer.state_calls(rows)
        total = states.calls[0].inputs.real.new_zeros(1 if mean else len(rows), count, count)
        for call in states.calls:  # The state is a product over the groups, so their metrics add.
            for span, used, part in _blocks(states, call, parameters, outer):
                if mean:
                    span, part = slice(1), part.sum(0, keepdim=True) / len(rows)
                # They are on the CPU if the layer's device lacks float64.
                used, part = used.to(total.device), returned_to(total.device, part)
                total[span, used[:, None], used] += part
        return total[0] if mean else total

    with torch.autocast(rows.device.type, enabled=False):
        try:
            return torch.func.functional_call(_FunctionModule(layer, compute), _prefixed(own), ())
        finally:
            refresh_weights(layer)


class _FunctionModule(nn.Module):
    """Wraps a function of a layer, because `functional_call` can only call a module."""

    def __init__(self, layer: nn.Module, job: Callable[[], Tensor]) -> None:
        super().__init__()
        self.layer, self.job = layer, job

    def forward(self) -> Tensor:
        return self.job()


def _prefixed(parameters: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"layer.{name}": each for name, each in parameters.items()}


def _blocks(
    states: StateCalls, call: Call, parameters: Sequence[Tensor], outer: Sequence[Tensor]
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Some rows, the entries of the parameters that they depend on, and the metric in those.

    The last of the parameters stand in for the `outer` tensors.
    """
    with_copies = partial(replaced, outer, parameters[len(parameters) - len(outer) :])
    with torch.no_grad():  # This also refuses what PennyLane would refuse.
        size = states.state(call).shape[1:].numel()
    count, trace = sum(each.numel() for each in (*call.weights, *outer)), states.pure_trace(call)
    limits.check_memory("This metric", 1, 16 * count * size)
    # Autograd keeps a state for many of the gates.
    step = max(1, _NUMBERS_AT_ONCE // (max(count, 1) * max(size, count) * (1 if trace else 16)))
    for start in range(0, len(call.inputs), step):
        span = slice(start, start + step)
        if trace:
            with with_copies():
                leaves = trace.leaves(call.inputs[span], call.weights, call.copies)
            state, by_slot, values = state_tangents(trace.circuit, leaves)
            used, chain = _jacobian(values, parameters)
            slopes = _complex(chain.to(leaves[0].dtype) @ _real(by_slot))
        else:
            with with_copies():
                state = states.state(call._replace(inputs=call.inputs[span]))
            used, slopes = _jacobian(torch.view_as_real(state), parameters)
            state, slopes = state.detach(), torch.view_as_complex(slopes.contiguous())
        yield span, used, (fubini_study if state.dim() == 2 else bures)(state, slopes)


def _jacobian(values: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The entries that `(rows, *)` depends on, and its derivatives `(rows, entries, *)`.

    A vector-Jacobian product is linear in its vector, `seed`, so its gradient in `seed` is a column
    of the Jacobian. That takes one pass for each entry, where plain gradients take one a value.
    """
    seed = torch.zeros_like(values, requires_grad=True)
    if values.requires_grad and values.numel():
        found = torch.autograd.grad(
            values, parameters, seed, create_graph=True, materialize_grads=True
        )
        flat = torch.cat([each.flatten() for each in found])
        directions = torch.eye(len(flat), dtype=flat.dtype, device=flat.device)
        columns = torch.vmap(
            lambda each: torch.autograd.grad(
                flat, seed, each, retain_graph=True, materialize_grads=True
            )[0]
        )(directions)
    else:
        columns = values.new_zeros(0, *values.shape)
    used = columns.flatten(1).any(1).nonzero().flatten()
    return used, columns[used].movedim(0, 1)


def fubini_study(state: Tensor, slopes: Tensor) -> Tensor:
    """Re(<∂ψ|∂ψ> - <∂ψ|ψ><ψ|∂ψ>), for `(rows, size)` and `(rows, entries, size)`."""
    along = (slopes * state[:, None].conj()).sum(-1, keepdim=True)
    across = _real(slopes - along * state[:, None])
    return across @ across.mT


def bures(state: Tensor, slopes: Tensor) -> Tensor:
    """Σ Re(<k|∂ρ|l><l|∂ρ|k>) / 2(λk + λl), which for a pure state is `fubini_study`."""
    values, vectors = torch.linalg.eigh(state)
    sums = values[:, :, None] + values[:, None]
    # Outside the state's support, both the sum and the derivative are rounding error.
    factors = torch.where(sums > 64 * torch.finfo(sums.dtype).eps, (2 * sums).rsqrt(), 0)
    scaled = _real((vectors.mH[:, None] @ slopes @ vectors[:, None] * factors[:, None]).flatten(2))
    return scaled @ scaled.mT


def _real(numbers: Tensor) -> Tensor:
    return torch.view_as_real(numbers).flatten(-2)


def _complex(parts: Tensor) -> Tensor:
    return torch.complex(parts[..., ::2], parts[..., 1::2])
