"""What is known of a network's estimator or sampler: its randomness, and whether it may charge.

Classes are known by their exact names, since a subclass may do anything and Aer is optional.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from qiskit.primitives import BaseEstimatorV2, BaseSamplerV2
from qiskit_machine_learning.gradients import DerivativeType
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork

from qtorch.ir.traced_circuit import Unsupported


class Sampling(NamedTuple):
    """How a local primitive's results differ from the exact ones.

    Attributes:
        shots: Measurements of each basis, if it draws any.
        precision: The standard deviation of the Gaussian noise that it adds instead.
        seed: As `np.random.default_rng` takes it. A number gives the same draws at every call.
    """

    shots: int | None = None
    precision: float = 0.0
    seed: np.random.Generator | int | None = None


_EXACT = Sampling()


def _gaussian(estimator: Any, precision: float | None, seed: Any) -> Sampling:
    return Sampling(None, estimator.default_precision if precision is None else precision, seed)


def _backend_estimator(estimator: Any, precision: float | None) -> Sampling:
    options = estimator.options
    shots = math.ceil(1 / (options.default_precision if precision is None else precision) ** 2)
    return Sampling(shots, seed=options.seed_simulator)


#: The primitives that simulate on this machine, unless their backend is remote. Each function takes
#: the primitive and the precision that an `EstimatorQNN` asks of it.
_LOCAL: dict[str, Callable[[Any, float | None], Sampling]] = {
    "qiskit_machine_learning.QMLEstimator": lambda each, precision: (
        _EXACT if each._exact_mode else _gaussian(each, precision, each.seed)
    ),
    "qiskit.StatevectorEstimator": lambda each, precision: _gaussian(each, precision, each.seed),
    "qiskit_aer.EstimatorV2": lambda each, precision: _gaussian(
        each.options, precision, each.options.run_options.get("seed_simulator")
    ),
    "qiskit.BackendEstimatorV2": _backend_estimator,
    "qiskit_machine_learning.QMLSampler": lambda each, _: (
        _EXACT if each._exact_mode else Sampling(each.default_shots, seed=each.seed)
    ),
    "qiskit.StatevectorSampler": lambda each, _: Sampling(each.default_shots, seed=each.seed),
    "qiskit_aer.SamplerV2": lambda each, _: Sampling(each.default_shots, seed=each.seed),
    "qiskit.BackendSamplerV2": lambda each, _: Sampling(
        each.options.default_shots, seed=each.options.seed_simulator
    ),
}
_SIMULATORS = ("qiskit.BasicSimulator", "qiskit_aer.AerSimulator")
_LOCAL_BACKENDS = (*_SIMULATORS, "qiskit.GenericBackendV2")
_EXACT_METHODS = ("automatic", "statevector", "density_matrix")
_EXACT_GRADIENTS = {
    f"{library}.{method}{primitive}Gradient"
    for library in ("qiskit_machine_learning", "qiskit_algorithms")
    for method in ("ParamShift", "LinComb")
    for primitive in ("Estimator", "Sampler")
}


def sampling_of(network: NeuralNetwork) -> Sampling:
    """What the engine must add to stand in for a network's primitive, or `Unsupported`."""
    if isinstance(network, EstimatorQNN):
        primitive, precision = network.estimator, network.default_precision
    else:
        primitive, precision = network.sampler, None
    gradient = network.gradient
    _require_ideal(primitive)
    is_real = getattr(gradient, "derivative_type", DerivativeType.REAL) is DerivativeType.REAL
    if _name(gradient) not in _EXACT_GRADIENTS or not is_real:
        raise Unsupported(f"it asks for the gradients of a {type(gradient).__name__}")
    for_gradients = getattr(gradient, "_estimator", None) or gradient._sampler
    if for_gradients is not primitive:
        _require_ideal(for_gradients)
    return _LOCAL[_name(primitive)](primitive, precision)


def paid_primitive(network: object) -> str | None:
    """The class of a primitive that may charge, if this is a network and it has one."""
    if not isinstance(network, NeuralNetwork):
        return None
    held = vars(network) | getattr(getattr(network, "gradient", None), "__dict__", {})
    for name, each in held.items():
        is_primitive = isinstance(each, BaseEstimatorV2 | BaseSamplerV2)
        if (is_primitive or name.lstrip("_") in ("estimator", "sampler")) and not _is_local(each):
            return type(each).__name__
    return None


def _name(thing: object) -> str:
    kind = type(thing)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def _is_local(primitive: object) -> bool:
    backend = getattr(primitive, "_backend", None)
    is_known = _name(primitive) in _LOCAL
    return is_known and (backend is None or _name(backend) in _LOCAL_BACKENDS)


def _require_ideal(primitive: Any) -> None:
    name = type(primitive).__name__
    if not _is_local(primitive):
        raise Unsupported(f"its primitive, {name}, is not known to be a local simulator")
    if (backend := getattr(primitive, "_backend", None)) is None:
        return
    options = {**backend.options, **(getattr(primitive.options, "run_options", None) or {})}
    noise = options.get("noise_model")
    is_noisy = _name(backend) not in _SIMULATORS or not (noise is None or noise.is_ideal())
    if is_noisy or options.get("method", "automatic") not in _EXACT_METHODS:
        raise Unsupported(f"its primitive, {name}, is noisy or approximate")
