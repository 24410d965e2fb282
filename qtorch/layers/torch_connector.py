"""A neural network of Qiskit Machine Learning as a layer, on qtorch's engine."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

try:
    from qiskit_machine_learning import QiskitMachineLearningError

    # From the module that defines it, since `qtorch.patch` replaces the package's name for it.
    from qiskit_machine_learning.connectors.torch_connector import TorchConnector as QiskitConnector
    from qiskit_machine_learning.neural_networks import NeuralNetwork
except ImportError as error:
    raise ImportError(
        "qtorch.TorchConnector needs Qiskit and Qiskit Machine Learning. Install them with "
        "`pip install 'qtorch-layers[qiskit]'`."
    ) from error

from qtorch._torch import attributes, is_transformed
from qtorch.backends.backend import Backend
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.backends.simulator import FallbackWarning
from qtorch.billing.account import Mode, mode_of
from qtorch.frontend.usage import Usage, usage_named
from qtorch.hardware.device_spec import DeviceLimitError
from qtorch.ir.traced_circuit import Job, Unsupported
from qtorch.layers.own_primitive import OwnPrimitive, own_sampling, shot_noise, with_precision
from qtorch.layers.quantum_layer import BackendModule, check_real, in_full_precision
from qtorch.simulator.autograd import tensor_type
from qtorch.simulator.engine import Simulation
from qtorch.tracing.call_sites import users_caller
from qtorch.tracing.qiskit.cache import NetworkCache
from qtorch.tracing.qiskit.networks import make_picklable
from qtorch.tracing.qiskit.primitives import Sampling, paid_primitive


class TorchConnector(QiskitConnector, BackendModule):
    """Qiskit's `TorchConnector`, with the same arguments, parameters and results, on a kernel.

    A network whose primitive is a local simulator without noise runs on qtorch's engine, with that
    primitive's shots or precision. Any other network, and one whose circuit cannot be read, runs
    through Qiskit; a `FallbackWarning` and `repr` say why. It needs the extra `qiskit`.

    Args:
        neural_network: An `EstimatorQNN` or a `SamplerQNN`.
        initial_weights: By default they are drawn uniformly from (-1, 1).
        sparse: Whether outputs and gradients are sparse tensors. By default, if the network's are.
        backend: Where the circuit runs instead of on its own primitive.

    Examples:
        >>> from qiskit.circuit.library import real_amplitudes, zz_feature_map
        >>> from qiskit_machine_learning.neural_networks import SamplerQNN
        >>> features, ansatz = zz_feature_map(2), real_amplitudes(2)
        >>> network = SamplerQNN(
        ...     circuit=features.compose(ansatz),
        ...     input_params=features.parameters,
        ...     weight_params=ansatz.parameters,
        ... )
        >>> TorchConnector(network)(torch.rand(5, 2)).shape
        torch.Size([5, 4])
    """

    simulated_by_default = False
    _neural_network: NeuralNetwork
    _cache: NetworkCache
    _usage: Usage
    #: The categories of the warnings that this layer has given.
    _warned: frozenset[type[Warning]] = frozenset()

    def __init__(
        self,
        neural_network: NeuralNetwork,
        initial_weights: np.ndarray | Tensor | None = None,
        sparse: bool | None = None,
        *,
        backend: BackendLike = None,
    ) -> None:
        super().__init__(neural_network, initial_weights, sparse)
        _add_qtorch_attributes(self)
        self.backend = backend

    @property
    def backend(self) -> Backend:
        """Where the circuit runs. Assigning None returns it to its network's own primitive."""
        return self._backend

    @backend.setter
    def backend(self, backend: BackendLike) -> None:
        self._backend = OwnPrimitive() if backend is None else resolve_backend(backend)

    @property
    def fallback_reason(self) -> str | None:
        """Why the layer runs through Qiskit, if it does. This completes "because ..."."""
        if not isinstance(self._backend, OwnPrimitive):
            return None
        try:
            self._cache.refresh(self._neural_network, None)
            own_sampling(self._neural_network)
            self._cache.circuit(self._neural_network, False, None)
        except Unsupported as unsupported:
            return str(unsupported)
        return None

    def forward(self, input_data: Tensor | None = None) -> Tensor:
        """The network's outputs for `(*, num_inputs)`, in the dtype of the weights."""
        if torch.compiler.is_compiling():  # A compiler cannot follow Qiskit's objects.
            return torch.compiler.disable(self._forward)(input_data)
        return self._forward(input_data)

    def _forward(self, inputs: Tensor | None) -> Tensor:
        # Qiskit reads the weights by this name, which matters once the two names are untied.
        [weights] = attributes(self, ["_weights"])
        inputs = weights.new_zeros(0) if inputs is None else inputs
        check_real(self, inputs)
        loses_gradient = (
            inputs.requires_grad
            and torch.is_grad_enabled()
            and not self._neural_network.input_gradients
        )
        if loses_gradient:
            self._warn_once(
                UserWarning,
                "The layers in front of this TorchConnector are not being trained through it: as "
                "in Qiskit, its input gets no gradient. Build the network with "
                "input_gradients=True.",
            )
        try:
            outputs = self._on_backend(inputs.detach() if loses_gradient else inputs, weights)
        except Unsupported as unsupported:
            reason = str(unsupported)
        else:
            self._usage.traced += 1
            # On a device, this would make earlier layers pay for gradients that are all zero.
            if loses_gradient and not (self._backend.billed or is_transformed()):
                return _InGraphOf.apply(outputs, inputs)
            return outputs
        return self._through_qiskit(inputs, weights, reason)

    def _on_backend(self, inputs: Tensor, weights: Tensor) -> Tensor:
        network, backend = self._neural_network, self._backend
        self._cache.refresh(network, backend.trace_options.noise_rules)
        sampling = own_sampling(network) if isinstance(backend, OwnPrimitive) else Sampling()
        if self._sparse:
            inputs, weights = _SparseGradient.apply(inputs), _SparseGradient.apply(weights)
        key = backend, sampling.shots, tensor_type(inputs), tensor_type(weights)
        kernel = None if is_transformed() else self._cache.kernels.get(key)
        if kernel:
            outputs = kernel(inputs, weights)
        else:
            run = partial(self._prepare_and_run, key, sampling, inputs)
            outputs = in_full_precision(run, backend, weights, weights.dtype)
        if sampling.precision:
            outputs = with_precision(outputs, sampling)
        return outputs.double().to_sparse() if self._sparse else outputs  # float64, as in Qiskit.

    def _prepare_and_run(
        self, key: Any, sampling: Sampling, inputs: Tensor, backend: Backend, weights: Tensor
    ) -> Tensor:
        network = self._neural_network
        circuit = self._cache.circuit(network, *backend.trace_options)
        if inputs.shape[-1:] != (network.num_inputs,):
            raise QiskitMachineLearningError(
                f"The network has {network.num_inputs} inputs, which must be the last dimension of "
                f"its input, but that has shape {tuple(inputs.shape)}."
            )
        if inputs.dtype not in (torch.float32, torch.float64):
            inputs = inputs.to(weights.dtype)
        leaves, rows = (inputs, weights.to(inputs.device)), inputs.shape[:-1]
        job = Job(circuit, rows.numel(), 1, (*rows, *network.output_shape), weights.dtype)
        run = Simulation(job, shot_noise(sampling)) if sampling.shots else backend.prepare(job)
        outputs = run(leaves)
        # A warm call converts no tensor, so a kernel is only kept for those that it can take.
        is_unconverted = key[-2:] == tuple(map(tensor_type, leaves))
        if isinstance(run, Simulation) and is_unconverted and (kernel := run.kernel(leaves)):
            self._cache.kernels[key] = kernel
        return outputs

    def _through_qiskit(self, inputs: Tensor, weights: Tensor, reason: str) -> Tensor:
        network, backend = self._neural_network, self._backend
        name = type(network).__name__
        if not isinstance(backend, OwnPrimitive):
            raise DeviceLimitError(f"This {name} cannot run on {backend!r}, because {reason}.")
        if (paid := paid_primitive(network)) and mode_of(backend) is Mode.PRICE:
            raise ValueError(
                f"estimate_cost does not know the prices of {paid}, and ran nothing there. Make "
                "the TorchConnector one of the model's modules, so that it can be moved."
            )
        if paid and mode_of(backend) is Mode.DISCARD:  # Any values will do, and these are free.
            ones = weights.new_ones(*inputs.shape[:-1], *network.output_shape)
            return ones / math.prod(network.output_shape)
        self._warn_once(
            FallbackWarning, f"This {name} runs through Qiskit, at its speed, because {reason}."
        )
        self._usage.delegated += 1
        self._usage.reason = reason
        outputs = QiskitConnector.forward(self, inputs)
        return outputs if self._sparse else outputs.to(weights.dtype)

    def _warn_once(self, category: type[Warning], message: str) -> None:
        if category not in self._warned:
            warnings.warn(message, category, stacklevel=users_caller()[0])
            self._warned |= {category}

    def extra_repr(self) -> str:
        network = self._neural_network
        text = f"{type(network).__name__}, inputs={network.num_inputs}"
        text += f", weights={network.num_weights}, backend={self._backend!r}"
        reason = self.fallback_reason
        return f"{text}, through Qiskit because {reason}" if reason else text

    def __getstate__(self) -> dict[str, Any]:
        make_picklable(self._neural_network)
        return super().__getstate__() | {"_cache": None, "_usage": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _add_qtorch_attributes(self)


def _add_qtorch_attributes(module: QiskitConnector) -> None:
    network = module.neural_network
    name = f"{type(network).__name__} of {network.num_inputs} inputs, {network.num_weights} weights"
    vars(module).update(
        _cache=NetworkCache(), _usage=usage_named(name, users_caller()[1], "Qiskit")
    )


class _InGraphOf(torch.autograd.Function):
    """The outputs, from which a backward pass reaches the inputs but brings them no gradient.

    As with Qiskit's layer, `DistributedDataParallel` then finds no unused parameters in front, and
    a backward pass works if the weights are frozen.
    """

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, inputs: Tensor) -> Tensor:
        return outputs.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _SparseGradient(torch.autograd.Function):
    """The tensor, whose gradient is made sparse, as `torch.optim.SparseAdam` needs it."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.to_sparse()


def qiskit_connectors(model: nn.Module) -> list[nn.Module]:
    """The layers in a model that Qiskit itself runs, and qtorch's backends do not reach."""
    layers = (each for each in model.modules() if isinstance(each, QiskitConnector))
    return [each for each in layers if not isinstance(each, TorchConnector)]


def convert(module: QiskitConnector) -> Callable[[], None]:
    """Turn Qiskit's `TorchConnector` into qtorch's, and return a function to undo it."""
    module.__class__ = TorchConnector
    _add_qtorch_attributes(module)
    module.backend = None

    def undo() -> None:
        for name in ("_cache", "_usage", "_backend", "_warned"):
            vars(module).pop(name, None)
        module.__class__ = QiskitConnector

    return undo
