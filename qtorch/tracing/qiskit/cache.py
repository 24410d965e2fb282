"""The circuits read from one network, kept while it and the noise model stay as they are."""

from collections.abc import Callable, Hashable

from qiskit_machine_learning.neural_networks import NeuralNetwork
from torch import Tensor

from qtorch.ir.traced_circuit import TracedCircuit, Unsupported
from qtorch.tracing.guards import Guards
from qtorch.tracing.pennylane.noise_rules import NoiseRules
from qtorch.tracing.qiskit.networks import Definition, definition_of, read_network
from qtorch.tracing.symbolic import Untraceable

_MAX_ENTRIES = 256


class NetworkCache:
    """What has been worked out from a network. Call `refresh` before each use.

    Attributes:
        kernels: For the layer to keep the kernels of these circuits in, by any key.
    """

    def __init__(self) -> None:
        self.kernels: dict[Hashable, Callable[[Tensor, Tensor], Tensor]] = {}
        self._definition: Definition | None = None
        #: By the arguments of `circuit`, the circuit or the reason why there is none.
        self._circuits: dict[tuple[bool, NoiseRules | None], TracedCircuit | str] = {}
        #: For each noise model, the guards on what its functions read, if there can be any.
        self._guards: dict[NoiseRules, Guards | None] = {}

    def refresh(self, network: NeuralNetwork, noise_rules: NoiseRules | None) -> None:
        """Forget everything if either of these has changed. May raise `Unsupported`."""
        definition = definition_of(network)
        is_full = len(self.kernels) + len(self._circuits) > _MAX_ENTRIES
        if is_full or definition != self._definition or self._may_have_changed(noise_rules):
            self.kernels, self._circuits, self._guards = {}, {}, {}
            self._definition = definition

    def circuit(
        self, network: NeuralNetwork, for_hardware: bool, noise_rules: NoiseRules | None
    ) -> TracedCircuit:
        """The network's circuit for a device or under a noise model, or `Unsupported`."""
        circuits, key = self._circuits, (for_hardware, noise_rules)
        if key not in circuits:
            if noise_rules:
                self._guards[noise_rules] = _guards(noise_rules)
            try:
                circuits[key] = read_network(network, *key)
            except Unsupported as unsupported:
                circuits[key] = str(unsupported)
        if isinstance(found := circuits[key], str):
            raise Unsupported(found)
        return found

    def _may_have_changed(self, noise_rules: NoiseRules | None) -> bool:
        if noise_rules is None or noise_rules not in self._guards:
            return False
        guards = self._guards[noise_rules]
        return guards is None or not guards.hold()


def _guards(noise_rules: NoiseRules) -> Guards | None:
    try:
        guards = Guards([noise_rules])
    except Untraceable:
        return None
    # Guards let the values of variables change, but in these circuits they have become constants.
    return None if guards.variables else guards
