"""The default backend."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from qtorch.backends.backend import Backend, RunnableLayer
from qtorch.checks import check_choice, check_count, check_switch
from qtorch.frontend.target import TraceOptions
from qtorch.hardware.device_spec import DeviceLimitError, DeviceSpec
from qtorch.ir.shift_rules import GRADIENTS
from qtorch.ir.traced_circuit import Unsupported
from qtorch.simulator import limits
from qtorch.simulator.engine import Simulation
from qtorch.simulator.shots import ShotNoise
from qtorch.tracing.call_sites import users_caller

# PennyLane takes a second to import, and layers that have a closed form never need it.
if TYPE_CHECKING:
    import pennylane as qml

    from qtorch.circuits.circuit import Circuit
    from qtorch.frontend.fallback import Fallback
    from qtorch.ir.traced_circuit import Job
    from qtorch.tracing.pennylane.noise_rules import NoiseRules


class FallbackWarning(UserWarning):
    """A circuit runs through PennyLane, with the same results but at its speed.

    Examples:
        >>> warnings.filterwarnings("ignore", category=FallbackWarning)
    """


class Simulator(Backend):
    """qtorch's engine: exact results, or those of shots, with gradients of any order.

    Args:
        shots: Measure each circuit this many times.
        gradient: With shots, `"parameter-shift"` or `"spsa"` measure shifted circuits, each with
            fresh shots. `"simulated"` gives the gradient of the exact value.
        correct_readout: Undo the readout error of the device that `noise_model` names.
        seed: Give the noise a stream of its own. By default it follows `torch.manual_seed`.
        noise_model: A `qml.NoiseModel`, applied as `qml.add_noise` would, or any device that
            `Emulator` takes, such as `"Garnet"`. A device gives its emulator's mean over the
            copies in a program, with every row measured itself. Results may depend on at most 10
            qubits.

    Examples:
        >>> import qtorch
        >>> layer = qtorch.FourierQNN(1, backend=Simulator(shots=4, seed=0))
        >>> layer(torch.zeros(1)).item() in (-1, -0.5, 0, 0.5, 1)
        True
        >>> layer.backend = Simulator(noise_model="Garnet")
        >>> layer(torch.rand(100, 1)).abs().max().item() < 0.99
        True
    """

    is_free = True
    noise: ShotNoise | None = None
    rules: NoiseRules | None = None
    correct_readout = False
    _spec: DeviceSpec | None = None

    def __init__(
        self,
        shots: int | None = None,
        gradient: str = "parameter-shift",
        correct_readout: bool = False,
        *,
        seed: int | None = None,
        noise_model: qml.NoiseModel | DeviceSpec | str | None = None,
    ) -> None:
        check_choice("gradient", gradient, GRADIENTS)
        self.correct_readout = check_switch("correct_readout", correct_readout)
        if shots is not None:
            generator = None if seed is None else torch.Generator().manual_seed(seed)
            self.noise = ShotNoise(check_count("shots", shots), generator, gradient)
        if noise_model is None:
            return
        import pennylane as qml

        from qtorch.hardware.find_device import find_spec
        from qtorch.tracing.pennylane.noise_rules import NoiseRules

        if isinstance(noise_model, qml.NoiseModel):
            if correct_readout:
                raise ValueError(
                    "correct_readout=True needs a device's calibration, which a qml.NoiseModel "
                    "does not have. Name a device, such as noise_model='Garnet'."
                )
            self.rules = NoiseRules(noise_model)
        elif isinstance(noise_model, str | PathLike | DeviceSpec) or _is_reply(noise_model):
            self._spec = find_spec(noise_model)
        else:
            raise TypeError(
                f"noise_model={noise_model!r} must be a qml.NoiseModel or a device's name, such as "
                "'Garnet'. Wrap a dict of rules in qml.NoiseModel."
            )

    @property
    def noise_model(self) -> qml.NoiseModel | DeviceSpec | None:
        """The noise model, or the device whose noise is simulated."""
        return self.rules.model if self.rules else self._spec

    @property
    def shots(self) -> int | None:
        """Measurements a circuit, or None for exact results."""
        return self.noise.shots if self.noise else None

    @property
    def gradient(self) -> str:
        """Where gradients come from. Without shots they are always exact."""
        return self.noise.gradient if self.noise else "simulated"

    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        from qtorch.frontend.circuits import run_circuit

        if self._spec and not torch.compiler.is_dynamo_compiling():
            from qtorch.backends.layer_circuits import compile_layer_circuit

            compile_layer_circuit(circuit, self, self._spec)  # Raises if the device is too small.
        outputs = run_circuit(circuit, self, inputs.flatten(1), weights)
        return outputs.unflatten(1, (weights.shape[0], -1))

    def run_layer(self, layer: RunnableLayer, x: Tensor) -> Tensor:
        if self.rules or self._spec:
            return layer.through_circuit(self, x)
        return layer.simulated(self, x, self.noise)

    @property
    def trace_options(self) -> TraceOptions:
        return TraceOptions(self._spec is not None, self.rules)

    def prepare(self, job: Job) -> Simulation:
        if self.noise and job.circuit.state_wires:
            raise Unsupported("it returns a state or samples, and its backend has shots")
        if self._spec:
            from qtorch.hardware.noisy_circuits import with_device_noise

            noisy = with_device_noise(job.circuit, self._spec, self.correct_readout)
            job = job._replace(circuit=noisy)
        return Simulation(job, self.noise)

    def fallback(self, request: Fallback) -> Tensor:
        call, reason = request.call, request.reason
        if self._spec and call.wants_state:
            raise DeviceLimitError(f"The state is unknown on {self!r}, because {reason}.")
        if self._spec:
            return super().fallback(request)
        if self.noise_model is not None and call.circuit and not call.wants_state:
            raise ValueError(
                f"{call.name} cannot be simulated under this noise model, because {reason}. Use "
                "other gates or channels, or the backend "
                "qml.add_noise(qml.device('default.mixed'), noise_model)."
            )
        result = (
            request.states(self.rules) if call.wants_state else self._through_pennylane(request)
        )
        if request.is_first:  # Afterwards, so that an error in the circuit comes alone.
            who = f"The state of {call.name}" if call.wants_state else call.name
            message = f"{who} runs through PennyLane, at its speed, because {reason}."
            warnings.warn(message, FallbackWarning, stacklevel=users_caller()[0])
        return result

    def _through_pennylane(self, request: Fallback) -> Tensor:
        import pennylane as qml

        from qtorch.backends.devices import is_local
        from qtorch.backends.pennylane import PennyLane

        qnode = request.call.qnode
        if request.call.circuit:
            if self.noise and self.noise.measures_gradients:
                return PennyLane("default.qubit", self.shots).fallback(request)
            exact = PennyLane("default.qubit").fallback(request)
            return self.noise.expectation(exact) if self.noise else exact
        if self.rules:
            limits.check_noisy_qubits(len(request.wires or ()))
            noisy = request.call._replace(function=qml.add_noise(qnode, self.rules.model))
            return PennyLane("default.mixed", self.shots).fallback(request._replace(call=noisy))
        device = qnode.device if is_local(qnode.device) else "default.qubit"
        return PennyLane(device, self.shots).fallback(request)

    def __repr__(self) -> str:
        settings = [f"shots={self.shots}"]
        if self.noise and self.gradient != GRADIENTS[0]:
            settings.append(f"gradient={self.gradient!r}")
        if self.correct_readout:
            settings.append("correct_readout=True")
        if self._spec or self.rules:
            noise = repr(self._spec.name) if self._spec else "NoiseModel(...)"
            settings.append(f"noise_model={noise}")
        return f"Simulator({', '.join(settings)})"


def _is_reply(given: object) -> bool:
    return isinstance(given, Mapping) and all(isinstance(key, str) for key in given)


def is_ideal_simulator(backend: Backend) -> bool:
    """Whether a backend is a simulator with neither shots nor a noise model."""
    return isinstance(backend, Simulator) and not (backend.noise or backend.rules or backend._spec)


def exact_simulator(backend: Backend | None) -> Simulator:
    """A simulator without shots, and with the backend's noise model if that is a `Simulator`'s."""
    if not (isinstance(backend, Simulator) and (backend.rules or backend._spec)):
        return _IDEAL
    exact = copy.copy(backend)
    exact.noise = None
    return exact


_IDEAL = Simulator()
