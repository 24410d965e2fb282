"""An `EstimatorQNN` or a `SamplerQNN` as a `TracedCircuit` of its inputs and its weights."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pennylane as qml
import torch
from pennylane.measurements import MeasurementProcess
from qiskit.primitives.containers import ObservablesArray
from qiskit.quantum_info import Pauli, SparsePauliOp
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork, SamplerQNN

from qtorch.ir.traced_circuit import TracedCircuit, Unsupported
from qtorch.tracing.leaves import RecordedAngles
from qtorch.tracing.pennylane.decomposed_tape import DecomposedTape, TapeOptions
from qtorch.tracing.pennylane.noise_rules import NoiseRules
from qtorch.tracing.pennylane.recording import Recording
from qtorch.tracing.qiskit.angles import Angles
from qtorch.tracing.qiskit.instructions import Instructions, pauli_word

#: `interpret` is called for every outcome, which takes a second for this many qubits.
_MAX_SAMPLED_QUBITS = 20
_PASSES = frozenset(["forward", "backward", "_forward", "_backward"])


class Definition(NamedTuple):
    """All that a network's exact outputs depend on. It is quick to take, and to compare.

    Attributes:
        circuit: Qiskit's private copy, whose parameters are the inputs and then the weights. The
            public `circuit` is the user's object, which Qiskit no longer reads and may have grown.
        readout: A fingerprint of each observable, or what `interpret` gives for each outcome.
    """

    circuit: Any
    num_inputs: int
    output_shape: tuple[int, ...]
    readout: Sequence[object]


def definition_of(network: NeuralNetwork) -> Definition:
    """A network's definition as it is now, or `Unsupported`."""
    if not _PASSES.isdisjoint(vars(network)):
        raise Unsupported("its forward or backward method has been replaced")
    readout: Sequence[object]
    if _standard_class(cast(Any, type(network))) is EstimatorQNN:
        readout = list(map(_fingerprint, network._observables))
    else:
        readout = _interpreted_outcomes(network)
    return Definition(network._circuit, network.num_inputs, network.output_shape, readout)


def read_network(
    network: NeuralNetwork, for_hardware: bool, noise_rules: NoiseRules | None
) -> TracedCircuit:
    """The circuit whose outputs are the network's, flattened, or `Unsupported`."""
    try:
        with qml.queuing.AnnotatedQueue():  # So that no operator joins a queue of the caller's.
            return _read(network, for_hardware, noise_rules)
    except Unsupported:
        raise
    except Exception as error:  # Qiskit may still run it, or will say what is wrong.
        raise Unsupported(f"it cannot be read ({error})") from error


def averages_rows(network: NeuralNetwork) -> bool:
    """Whether Qiskit gives each row of a batch the outcomes of all rows together."""
    return isinstance(network, SamplerQNN) and not _has_default_register(network)


def make_picklable(network: NeuralNetwork) -> None:
    """Replace a sampler's default `interpret`, a lambda, by `int`, which does the same."""
    if isinstance(network, SamplerQNN) and _is_identity(network.interpret):
        network.set_interpret(int, network.output_shape)


@functools.cache
def _standard_class(kind: type) -> type:
    base = next((each for each in (EstimatorQNN, SamplerQNN) if issubclass(kind, each)), None)
    if base is None:
        raise Unsupported("it is neither an EstimatorQNN nor a SamplerQNN")
    for name in dir(base):
        member = getattr(base, name)
        is_behaviour = isinstance(member, property) or callable(member)
        if is_behaviour and not name.startswith("__") and getattr(kind, name) is not member:
            raise Unsupported(f"it overrides {base.__name__}.{name}")
    return base


def _fingerprint(observable: object) -> object:
    """An observable's contents, which unlike its identity show an edit in place."""
    if not isinstance(observable, SparsePauliOp):
        return observable.to_label() if isinstance(observable, Pauli) else repr(observable)
    paulis = observable.paulis
    return observable.coeffs.tobytes(), paulis.x.tobytes(), paulis.z.tobytes()


def _interpreted_outcomes(network: SamplerQNN) -> Sequence[object]:
    if network.num_virtual_qubits > _MAX_SAMPLED_QUBITS:
        raise Unsupported(f"it samples over {_MAX_SAMPLED_QUBITS} qubits")
    outcomes, interpret = range(2**network.num_virtual_qubits), network.interpret
    if _is_identity(interpret):
        return outcomes
    # Asked again at every call, since the function may read a variable that changes.
    try:
        return [each if type(each) is int else _index(each) for each in map(interpret, outcomes)]
    except Exception as error:  # Qiskit only asks about the outcomes that occur.
        raise Unsupported(f"its interpret function fails on some outcome ({error!r})") from error


def _is_identity(interpret: object) -> bool:
    return interpret is int or getattr(interpret, "__module__", None) == SamplerQNN.__module__


def _index(given: Any) -> object:
    return int(given) if isinstance(given, int | np.integer) else tuple(given)


def _read(
    network: NeuralNetwork, for_hardware: bool, noise_rules: NoiseRules | None
) -> TracedCircuit:
    circuit, num_inputs, shape, readout = definition_of(network)
    parameters = list(circuit.parameters)
    angles = Angles(parameters[:num_inputs], parameters[num_inputs:])
    instructions = Instructions(circuit, angles, keeps_barriers=for_hardware)

    def traced(measurements: Sequence[MeasurementProcess]) -> TracedCircuit:
        tape = qml.tape.QuantumScript(instructions.operators, measurements)
        # Qiskit accepts matrices that are unitary to fewer digits than float64 would ask for.
        options = TapeOptions(torch.float32, None, not for_hardware, noise_rules)
        decomposed = DecomposedTape(Recording(tape, measurements, None), options)
        return decomposed.recorded(cast(RecordedAngles, angles))[0]

    if isinstance(network, EstimatorQNN):
        if instructions.measured:
            raise Unsupported("an estimator's circuit has measurements")
        return traced([_expectation(each, circuit.num_qubits) for each in network.observables])
    qubits = _outcome_qubits(network, instructions.measured)
    wires = sorted(set(qubits.values()))
    # The outcome, as Qiskit numbers it, of each basis state of those wires.
    states, outcomes = np.arange(2 ** len(wires)), np.zeros(2 ** len(wires), int)
    for bit, qubit in qubits.items():
        outcomes |= (states >> len(wires) - 1 - wires.index(qubit) & 1) << bit
    places = np.arange(math.prod(shape)).reshape(shape)
    columns = [places[cast(Any, readout[outcome])].item() for outcome in outcomes.tolist()]
    return _summed(traced([qml.probs(wires)]), columns, places.size)


def _expectation(observable: object, num_qubits: int) -> MeasurementProcess:
    sentence = qml.pauli.PauliSentence()
    # As an estimator takes it: equal words are merged, and a complex factor is refused.
    for label, factor in ObservablesArray.coerce(observable).reshape(1)[0].items():
        if len(label) != num_qubits or not set(label) <= set("IXYZ"):
            raise Unsupported(f"an observable is no sum of Pauli words on {num_qubits} qubits")
        sentence[pauli_word(label, range(num_qubits)[::-1])] = factor
    return qml.expval(sentence.operation(wire_order=[0]))


def _has_default_register(network: SamplerQNN) -> bool:
    return any(register.name == "meas" for register in network._circuit.cregs)


def _outcome_qubits(network: SamplerQNN, measured: dict[int, int]) -> dict[int, int]:
    """The qubit that each bit of an outcome comes from. Any other bit is 0."""
    circuit, only_default = network._circuit, _has_default_register(network)
    registers = (each for each in circuit.cregs if each.name == "meas" or not only_default)
    clbits = [circuit.find_bit(bit).index for register in registers for bit in register]
    qubits = {bit: measured[clbit] for bit, clbit in enumerate(clbits) if clbit in measured}
    # Some of Qiskit's samplers leave out a bit that is never written, and others keep it as 0.
    if max(qubits, default=0) != len(qubits) - 1:
        raise Unsupported("it leaves a classical bit unmeasured")
    if (layout := network.circuit.layout) is not None:
        physical = layout.final_index_layout(filter_ancillas=True)
        return {bit: qubits[place] for bit, place in enumerate(physical) if place in qubits}
    if len(qubits) > network.num_virtual_qubits:
        raise Unsupported("it measures more bits than it has qubits")
    return qubits


def _summed(circuit: TracedCircuit, columns: Sequence[int], outputs: int) -> TracedCircuit:
    """The circuit in which each basis state's probability is added to the given column."""
    [basis] = circuit.bases
    [readout] = basis.readouts
    terms = tuple((columns[state], bits, factor) for state, bits, factor in readout.terms)
    bases = (basis._replace(readouts=(readout._replace(terms=terms),)),)
    return replace(circuit, bases=bases, outputs=outputs, probabilities=(range(outputs),))
