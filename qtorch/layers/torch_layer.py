"""Any PennyLane circuit as a layer, on qtorch's engine."""

import functools
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from types import MappingProxyType
from typing import Any

import pennylane as qml
import torch
from torch import Tensor, nn

from qtorch._torch import attributes, may_reach_kernels, refresh_weights
from qtorch.backends.backend import Backend
from qtorch.backends.devices import AbsentDevice, SavedDevice, device_name, restored, with_device
from qtorch.backends.own_device import OwnDevice
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import exact_simulator
from qtorch.frontend.call import Call
from qtorch.frontend.front_end import FrontEnd
from qtorch.frontend.signature import Signature
from qtorch.frontend.usage import usage_of
from qtorch.layers import pennylane_view
from qtorch.layers.quantum_layer import BackendModule, in_full_precision
from qtorch.layers.state_calls import StateCalls
from qtorch.tracing.pennylane.originals import PennyLaneLayer


# qml.draw recognises a TorchLayer by the name of its class.
class TorchLayer(PennyLaneLayer, BackendModule):
    """`qml.qnn.TorchLayer`, with the same arguments, parameters and results, on a compiled kernel.

    A QNode on an exact local simulator runs on qtorch's engine. What the engine cannot take, and a
    QNode on any other device, runs through PennyLane; a `FallbackWarning` and `repr` say why.

    Args:
        qnode: A QNode of `inputs` and its weights. It may be written for a batch or for one row.
        weight_shapes: The shape of each weight, by the name of its argument.
        init_method: A function of `torch.nn.init`, or for each weight such a function or a tensor.
            By default weights are drawn uniformly from [0, 2π).
        backend: Where the circuit runs instead of where its QNode would.

    Examples:
        >>> @qml.qnode(qml.device("default.qubit", wires=2))
        ... def circuit(inputs, weights):
        ...     qml.AngleEmbedding(inputs, wires=[0, 1])
        ...     qml.BasicEntanglerLayers(weights, wires=[0, 1])
        ...     return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))]
        >>> layer = TorchLayer(circuit, {"weights": (3, 2)})
        >>> layer(torch.rand(5, 2)).shape
        torch.Size([5, 2])
    """

    simulated_by_default = False
    #: Plain tensors that were put in `qnode_weights`, and are used in place of the parameters.
    _assigned: Mapping[str, Tensor] = MappingProxyType({})

    def __init__(
        self,
        qnode: qml.QNode,
        weight_shapes: Mapping[str, int | Sequence[int]],
        init_method: Callable[..., object] | Mapping[str, object] | None = None,
        *,
        backend: BackendLike = None,
    ) -> None:
        super().__init__(qnode, weight_shapes, init_method)
        _add_qtorch_attributes(self)
        self.backend = getattr(qnode, "backend", None) if backend is None else backend

    @property
    def backend(self) -> Backend:
        """Where the circuit runs. Assigning None returns it to its QNode's own device."""
        return self._backend

    @backend.setter
    def backend(self, backend: BackendLike) -> None:
        self._backend = OwnDevice() if backend is None else resolve_backend(backend)

    def forward(self, inputs: Tensor) -> Tensor:
        """The circuit's outputs for `(*, features)`, in the dtype of the inputs."""
        if type(inputs) is Tensor and may_reach_kernels():
            weights = self._weights()
            outputs = self._front_end.repeat(
                self.qnode, self._signature.template, self._backend, inputs, *weights
            )
            if outputs is not None:
                return outputs
        return in_full_precision(self._compute, self._backend, inputs, self._dtype_for(inputs))

    def state(self, inputs: Tensor) -> Tensor:
        """What `qml.state()` would give in place of the measurements, with gradients.

        It is always simulated, without shots, so it costs nothing on any backend.

        Args:
            inputs: `(*, features)`.

        Returns:
            `(*, 2^n)`, complex, for the n wires of the QNode's device in their order. Under noise,
            on default.mixed and after a mid-circuit measurement, the density matrix
            `(*, 2^n, 2^n)`.

        Examples:
            >>> @qml.qnode(qml.device("default.qubit", wires=2))
            ... def circuit(inputs, weight):
            ...     qml.RY(weight * inputs[..., 0], 0)
            ...     return qml.expval(qml.Z(0))
            >>> TorchLayer(circuit, {"weight": ()}).state(torch.zeros(1)).detach()
            tensor([1.+0.j, 0.+0.j, 0.+0.j, 0.+0.j])
        """
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.state)(inputs)
        states = self.state_calls(inputs)
        return states.state(states.calls[0])

    def state_calls(self, inputs: Tensor) -> StateCalls:
        """What `state` runs, for analyses that vary it."""
        refresh_weights(self)
        dtypes = self._dtype_for(inputs), *(weight.dtype for weight in self._weights())
        precise = functools.reduce(torch.promote_types, dtypes, torch.float32)
        call = self._new_call(inputs.to(precise))._replace(wants_state=True)
        return StateCalls(self._state_front_end, exact_simulator(self._backend), [call])

    def _dtype_for(self, inputs: Tensor) -> torch.dtype:
        if not isinstance(inputs, Tensor):
            raise TypeError(
                f"TorchLayer takes a tensor, but was given {type(inputs).__name__}. "
                "Convert it with torch.as_tensor."
            )
        if inputs.dtype.is_floating_point or inputs.dtype.is_complex:
            return inputs.dtype
        return next((each.dtype for each in self.parameters()), torch.get_default_dtype())

    def _compute(self, backend: Backend, inputs: Tensor) -> Tensor:
        call = self._new_call(inputs)._replace(on_own_device=isinstance(backend, OwnDevice))
        return self._front_end.run(call, backend)

    def _new_call(self, inputs: Tensor) -> Call:
        weights, dtype = self._weights(), inputs.real.dtype
        in_float64 = any(weight.dtype == torch.float64 for weight in weights)
        # As in PennyLane, the function gets its weights in the precision of the inputs.
        weights = [weight.to(inputs.device, dtype) for weight in weights]
        return Call(self.qnode, self._signature, inputs, weights, dtype, in_float64=in_float64)

    def _weights(self) -> list[Tensor]:
        # Read by name at each call, so that pruning, tying and `functional_call` take effect.
        weights = attributes(self, self._weight_names)
        if self._assigned:
            return list(map(self._assigned.get, self._weight_names, weights))
        return weights

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "qnode_weights" and isinstance(vars(self).get(name), _Weights):
            self.qnode_weights.update(value)
        elif name == "_backend":  # PennyLane would set that of a `qtorch.QNode` instead.
            nn.Module.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        # PennyLane asks the QNode first, which would slow down every read of a parameter.
        try:
            return nn.Module.__getattr__(self, name)
        except AttributeError:
            if name.startswith("__") or not self._initialized:
                raise
        return getattr(self.qnode, name)

    def __getstate__(self) -> dict[str, Any]:
        qnode, device = self.qnode, self.qnode.device
        bare = with_device(qnode, AbsentDevice(device_name(device)), qnode.shots)
        state = super().__getstate__() | {"qnode": (bare, SavedDevice(device))}
        return {name: value for name, value in state.items() if name not in _DERIVED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        bare, device = state["qnode"]
        qnode = with_device(bare, restored(device), bare.shots)
        super().__setstate__(
            state | _derived(self, qnode, state["_weight_names"]) | {"qnode": qnode}
        )

    def __repr__(self) -> str:
        name = getattr(self.qnode.func, "__name__", "circuit")
        route = self._front_end.slow_route(self.qnode, self._backend)
        return f"<Quantum Torch Layer: func={name}{route}>"

    __str__ = __repr__


class _Weights(MutableMapping[str, Tensor]):
    """PennyLane's `qnode_weights`, as a view of the layer's attributes that cannot go stale."""

    def __init__(self, layer: TorchLayer) -> None:
        self._layer = layer

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._layer._weight_names:
            raise KeyError(name)
        return self._layer._weights()[self._layer._weight_names.index(name)]

    def __setitem__(self, name: str, value: Tensor) -> None:
        layer = self._layer
        assigned = {other: tensor for other, tensor in layer._assigned.items() if other != name}
        if isinstance(value, nn.Parameter):
            setattr(layer, name, value)
        else:  # As in PennyLane, the parameter stays in the state dict, and is no longer read.
            assigned[name] = value
        layer._assigned = assigned

    def __delitem__(self, name: str) -> None:
        raise TypeError("A QNode's weights cannot be removed.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._layer._weight_names)

    def __len__(self) -> int:
        return len(self._layer._weight_names)

    def __repr__(self) -> str:
        return repr(dict(self))


#: Attributes derived from the others, which are left out of the state and rebuilt on loading.
_DERIVED = ("qnode_weights", "_signature", "_front_end", "_state_front_end")


def _derived(layer: TorchLayer, qnode: qml.QNode, weight_names: Sequence[str]) -> dict[str, object]:
    inputs = torch.empty(0)
    arguments = {layer.input_arg: inputs} | {name: torch.empty(0) for name in weight_names}
    signature, _ = Signature.of((), arguments, inputs)
    derived = _Weights(layer), signature, FrontEnd(usage_of(qnode.func)), FrontEnd()
    return dict(zip(_DERIVED, derived, strict=True))


def _add_qtorch_attributes(layer: PennyLaneLayer) -> None:
    """Add qtorch's attributes to a layer that PennyLane's constructor has set up."""
    names = tuple(layer.qnode_weights)
    plain = {k: w for k, w in layer.qnode_weights.items() if not isinstance(w, nn.Parameter)}
    if plain:
        vars(layer)["_assigned"] = plain
    vars(layer).update(
        _derived(layer, layer.qnode, names), _weight_names=names, _backend=OwnDevice()
    )


def pennylane_layers(model: nn.Module) -> list[nn.Module]:
    """The layers in a model that PennyLane itself runs, and qtorch's backends do not reach."""
    layers = (each for each in model.modules() if isinstance(each, PennyLaneLayer))
    return [each for each in layers if not isinstance(each, TorchLayer | pennylane_view.TorchLayer)]


def convert(layer: PennyLaneLayer) -> Callable[[], None]:
    """Turn a `qml.qnn.TorchLayer` into a `qtorch.TorchLayer`, and return a function to undo it."""
    before = dict(vars(layer))
    layer.__class__ = TorchLayer
    _add_qtorch_attributes(layer)

    def undo() -> None:
        for name in ("_weight_names", "_backend", *_DERIVED):
            del vars(layer)[name]
        vars(layer).pop("_assigned", None)
        vars(layer)["qnode_weights"] = before["qnode_weights"]
        layer.__class__ = PennyLaneLayer

    return undo
