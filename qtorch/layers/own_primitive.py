"""The default backend of a `TorchConnector`, and the randomness of the primitive it replaces."""

import numpy as np
import torch
from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qtorch.backends.simulator import Simulator
from qtorch.ir.traced_circuit import Unsupported
from qtorch.simulator.shots import ShotNoise
from qtorch.tracing.qiskit.networks import averages_rows
from qtorch.tracing.qiskit.primitives import Sampling, sampling_of


class OwnPrimitive(Simulator):
    """A network's own estimator or sampler. qtorch's engine replaces an ideal local one."""

    def __repr__(self) -> str:
        return "OwnPrimitive()"


def own_sampling(network: NeuralNetwork) -> Sampling:
    """What the engine must add to give Qiskit's results, or `Unsupported` if it cannot."""
    sampling = sampling_of(network)
    if averages_rows(network):
        raise Unsupported(
            "it has no classical register named 'meas', without which Qiskit gives every row of a "
            "batch the outcomes of all rows together"
        )
    return sampling


def shot_noise(sampling: Sampling) -> ShotNoise | None:
    """The shots of one call. Without a seed they follow `torch.manual_seed`."""
    if sampling.shots is None:
        return None
    generator = None
    if sampling.seed is not None:
        seed = int(np.random.default_rng(sampling.seed).integers(2**63))
        generator = torch.Generator().manual_seed(seed)
    return ShotNoise(sampling.shots, generator, "parameter-shift")


def with_precision(exact: Tensor, sampling: Sampling) -> Tensor:
    """`(*, observables)` with an estimator's Gaussian noise. A seed gives Qiskit's own draws."""
    if sampling.seed is None:
        return exact + sampling.precision * torch.randn_like(exact)
    # Qiskit estimates one observable after another, and seeds each of them anew.
    generators = (np.random.default_rng(sampling.seed) for _ in range(exact.shape[-1]))
    noise = [each.normal(0, sampling.precision, exact.shape[:-1]) for each in generators]
    return exact + exact.new_tensor(np.stack(noise, -1))
