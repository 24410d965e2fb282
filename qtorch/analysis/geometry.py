"""How near a layer's states are to each other: over inputs, and over parameters."""

from typing import Any, cast

import torch
from torch import Tensor

from qtorch.analysis.drawing import Numbers
from qtorch.analysis.layer_circuit import as_tensor, preserving_rng_state, stateful_layer
from qtorch.analysis.models import ModelLike, network_of
from qtorch.analysis.overlaps import Irreversible, is_measured, measured_kernel
from qtorch.backends.own_device import OwnDevice
from qtorch.backends.simulator import Simulator
from qtorch.layers.fourier import FourierQNN
from qtorch.layers.metric import StatefulLayer, metric, outer_parameters
from qtorch.layers.torch_layer import TorchLayer
from qtorch.simulator import limits
from qtorch.simulator.shots import ShotNoise


def kernel(layer: ModelLike, x: Numbers, other: Numbers | None = None) -> Any:
    r"""The fidelity kernel of a layer's states.

    $$K_{ij} = |\langle \psi(x_i) | \psi(x'_j) \rangle|^2$$

    For density matrices it is $\mathrm{tr}(\rho_i \rho'_j)$, which a swap test measures. That is a
    valid kernel too, with the purities on its diagonal. Several groups multiply their kernels.

    On a backend with shots or noise each overlap is measured there, as the chance of all zeros
    after one row's gates and the inverse of the other's. On `Braket` that is paid for.

    Args:
        layer: A `TorchLayer` or a `FourierQNN`, or a model that holds one. Rows go straight to the
            layer, and not through whatever precedes it.
        x: `(rows, features)`.
        other: `(columns, features)`. By default, `x`.

    Returns:
        `(rows, columns)`. For a tensor it is a tensor, with gradients in the rows and the weights.
        For an array or a table it is a NumPy array, as scikit-learn takes it.

    Examples:
        >>> from functools import partial
        >>> from sklearn.svm import SVC
        >>> from qtorch import FourierQNN
        >>> svc = SVC(kernel=partial(kernel, FourierQNN(1)))
        >>> svc.fit([[0.0], [0.1], [2.0], [2.1]], [0, 0, 1, 1]).predict([[2.05]])
        array([1])
    """
    layer = stateful_layer(layer)
    is_tensor = isinstance(x, Tensor) or isinstance(other, Tensor)
    rows = _table(x, layer, "x")
    columns = rows if other is None else _table(other, layer, "other")
    if rows.shape[1] != columns.shape[1]:
        raise ValueError(
            f"x has {rows.shape[1]} features, but other has {columns.shape[1]}. They must agree."
        )
    limits.check_memory("This kernel", len(rows), 3 * rows.dtype.itemsize * len(columns))
    others = None if other is None or other is x else columns  # `SVC.fit` gives its rows twice.
    with torch.set_grad_enabled(is_tensor and torch.is_grad_enabled()):
        is_empty = not (len(rows) and len(columns))
        result = (_measured if not is_empty and is_measured(layer) else _exact)(layer, rows, others)
    return result if is_tensor else result.cpu().numpy()


def _exact(layer: StatefulLayer, rows: Tensor, columns: Tensor | None) -> Tensor:
    with preserving_rng_state():
        left = _by_group(layer, rows)
        right = left if columns is None else _by_group(layer, columns)
    with torch.autocast(rows.device.type, enabled=False):
        result, *later = map(_overlaps, left, right)
        for factor in later:
            result = result * factor
    return result


def _measured(layer: StatefulLayer, rows: Tensor, columns: Tensor | None) -> Tensor:
    try:
        return measured_kernel(layer, rows, columns)
    except Irreversible:
        if not isinstance(backend := layer.backend, Simulator):
            raise
    # A swap test needs no inverse. Its one ancilla has the overlap for its mean.
    is_own = isinstance(backend, OwnDevice)
    shots = cast(TorchLayer, layer).qnode.shots.total_shots if is_own else None
    noise, exact = ShotNoise(shots) if shots else backend.noise, _exact(layer, rows, columns)
    observed = noise.expectation(exact) if noise else exact
    return observed.triu() + observed.triu(1).T if columns is None else observed


def _table(x: Numbers, layer: StatefulLayer, name: str) -> Tensor:
    rows = as_tensor(x, layer, name)
    if rows.dim() != 2:
        raise ValueError(
            f"{name} has shape {tuple(rows.shape)}, but must be (rows, features). For one feature "
            f"use {name}[:, None], and for one row {name}[None]."
        )
    return rows


def _by_group(layer: StatefulLayer, rows: Tensor) -> tuple[Tensor, ...]:
    states = layer.state(rows)
    return states.unbind(1) if isinstance(layer, FourierQNN) and layer.groups > 1 else (states,)


def _overlaps(left: Tensor, right: Tensor) -> Tensor:
    dtype = torch.promote_types(left.dtype, right.dtype)
    left, right = left.to(dtype), right.to(dtype)
    if left.dim() == 3:
        return torch.view_as_real(left).flatten(1) @ torch.view_as_real(right).flatten(1).T
    # Unlike `abs`, squares have derivatives of every order where states are orthogonal.
    products = left @ right.mH
    return torch.addcmul(products.real.square(), products.imag, products.imag)


def metric_tensor(layer: ModelLike, x: Numbers, *, mean: bool = False) -> Tensor:
    r"""The Fubini-Study metric of a layer's state in its parameters, exactly and in full.

    $$g_{ij} = \mathrm{Re}\left(\langle \partial_i \psi | \partial_j \psi \rangle
    - \langle \partial_i \psi | \psi \rangle \langle \psi | \partial_j \psi \rangle\right)$$

    This is `qml.metric_tensor` with `approx=None`, and a quarter of the quantum Fisher information.
    For a density matrix it is the Bures metric, which is that quarter too.

    Args:
        layer: A `TorchLayer` or a `FourierQNN`, or a model that holds one.
        x: The layer's inputs, `(*, features)`.
        mean: Average over the rows, without holding a matrix for each.

    Returns:
        `(*, P, P)` or, with `mean`, `(P, P)`, without gradients. The P entries are those of
        `torch.nn.utils.parameters_to_vector(layer.parameters())`, and then those of any other
        trainable tensors that the circuit reads, in the order of the model's parameters.

    Examples:
        >>> from qtorch import FourierQNN
        >>> metric_tensor(FourierQNN(1, depth=1), torch.rand(5, 1)).shape
        torch.Size([5, 12, 12])
    """
    order = {id(each): place for place, each in enumerate(network_of(layer).parameters())}
    layer = stateful_layer(layer)
    x = as_tensor(x, layer)
    rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
    if mean and not len(rows):
        raise ValueError("x has no rows, so their mean is not defined. Give at least one.")
    with preserving_rng_state():
        outer = sorted(
            outer_parameters(layer, rows), key=lambda each: order.get(id(each), len(order))
        )
        found = metric(layer, rows, mean, outer)
    return found if mean else found.reshape(*x.shape[:-1], *found.shape[1:])
