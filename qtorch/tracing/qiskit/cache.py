"""The circuits read from one network, kept while the network stays as it is."""

from collections.abc import Callable, Hashable

from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qtorch.ir.traced_circuit import TracedCircuit, Unsupported
from qtorch.tracing.pennylane.noise_rules import NoiseRules
from qtorch.tracing.qiskit.networks import Definition, definition_of, read_network

_MAX_ENTRIES = 256


class NetworkCache:
    """What has been worked out from a network. Call `refresh` before each use.

    Attributes:
        kernels: For the layer to keep the kernels of these circuits in, by any key.
    """

    def __init__(self) -> None:
        self.kernels: dict[Hashable, Callable[[Tensor, Tensor], Tensor]] = {}
        self._definition: Definition | None = None
        #: For each noise model, the circuit or the reason why there is none.
        self._circuits: dict[NoiseRules | None, TracedCircuit | str] = {}

    def refresh(self, network: NeuralNetwork) -> None:
        """Forget everything if the network has changed. Raises `Unsupported` for other kinds."""
        definition = definition_of(network)
        is_full = len(self.kernels) + len(self._circuits) > _MAX_ENTRIES
        if is_full or definition != self._definition:
            self.kernels, self._circuits, self._definition = {}, {}, definition

    def circuit(self, network: NeuralNetwork, noise_rules: NoiseRules | None) -> TracedCircuit:
        """The network's circuit under a noise model, or `Unsupported`."""
        circuits = self._circuits
        if noise_rules not in circuits:
            try:
                circuits[noise_rules] = read_network(network, noise_rules)
            except Unsupported as unsupported:
                circuits[noise_rules] = str(unsupported)
        if isinstance(found := circuits[noise_rules], str):
            raise Unsupported(found)
        return found
