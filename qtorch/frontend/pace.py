"""Whether a function that is recorded at every call is quicker on the device that it names.

Such a call pays in Python for each of the engine's gates. A dense matrix or an excitation becomes
dozens of them, where PennyLane's simulators apply it whole. The two routes are compared by counting
and never by timing, so that a run repeats exactly.
"""

from dataclasses import dataclass

import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import is_transformed
from qtorch.checkpointing import has_saving_hooks
from qtorch.frontend.call import Call
from qtorch.simulator import limits
from qtorch.tracing.pennylane.decomposition import Operator

# What each thing costs a device, in units of what one gate costs the engine.
_OPERATION_COSTS = {"lightning.qubit": 1.2, "default.qubit": 3.0}
_CIRCUIT_COST, _TERM_COST, _GRADIENT_COST = 15, 4, 2
#: What finding the gates of a matrix costs the engine, beyond the gates themselves.
_MATRIX_COST = 8
#: What the engine pays for each amplitude that a circuit is given.
_AMPLITUDE_COST = 0.1
#: On wide circuits arithmetic counts too: a gate's for a million amplitudes, and with its gradient.
_ARITHMETIC_COSTS = {"engine": (4, 16), "lightning.qubit": (8, 160), "default.qubit": (200, 800)}
#: The other methods run the circuit again for each parameter, which no recording loses to.
_QUICK_GRADIENTS = (None, "best", "backprop", "adjoint")


@dataclass
class Pace:
    """What is known of one kind of call that has no trace.

    Attributes:
        is_outpaced: Whether the device was the quicker when the two were last compared.
    """

    calls: int = 0
    is_outpaced: bool = False

    def is_due(self) -> bool:
        """Count a call, and say whether to compare again. That is done ever more rarely."""
        self.calls += 1
        return self.calls > 1 and self.calls.bit_count() == 1


def may_be_outpaced(call: Call) -> bool:
    """Whether a call's own device may take it over, with the same results."""
    if not call.on_own_device or call.wants_state or call.shots:
        return False
    qnode = call.qnode
    return (
        qnode.device.name in _OPERATION_COSTS
        and qnode.diff_method in _QUICK_GRADIENTS
        and all(tensor.is_cpu for tensor in (call.inputs, *call.weights))
        # A checkpoint's second pass must take the route of its first.
        and not (is_transformed() or has_saving_hooks())
    )


def is_outpaced(tape: qml.tape.QuantumScript, gates: int, device: str) -> bool:
    """Whether a device would be quicker with a tape that makes this many of the engine's gates."""
    if (
        len(tape.wires) > limits.MAX_QUBITS
    ):  # Only the engine leaves out the wires that no result sees.
        return False
    with qml.queuing.AnnotatedQueue():
        operations = [each for operation in tape.operations for each in _applied_whole(operation)]
    parameters = [each for operation in operations for each in operation.data]
    trained = sum(isinstance(each, Tensor) and each.requires_grad for each in parameters)
    terms = sum(len(getattr(each.obs, "pauli_rep", None) or "I") for each in tape.measurements)
    cost = _CIRCUIT_COST + _OPERATION_COSTS[device] * len(operations) + _TERM_COST * terms
    if torch.is_grad_enabled():
        cost += _GRADIENT_COST * trained
    if device == "lightning.qubit":  # It runs a batch row by row.
        cost *= tape.batch_size or 1
    operators = (*operations, *tape.observables)
    matrices = sum(isinstance(each, qml.QubitUnitary | qml.Hermitian) for each in operators)
    starts = (each for each in operations if isinstance(each, qml.StatePrep))
    amplitudes = sum(2 ** len(each.wires) for each in starts)
    engine_cost = gates + _MATRIX_COST * matrices + _AMPLITUDE_COST * amplitudes
    millions = (tape.batch_size or 1) * 2.0 ** (len(tape.wires) - 20)
    with_gradient = bool(trained) and torch.is_grad_enabled()
    cost += millions * len(operations) * _ARITHMETIC_COSTS[device][with_gradient]
    return cost < engine_cost + millions * gates * _ARITHMETIC_COSTS["engine"][with_gradient]


def _applied_whole(operation: Operator) -> list[Operator]:
    """The operations that a device applies for this one."""
    is_whole = operation.has_matrix or isinstance(operation, qml.operation.StatePrepBase)
    if is_whole or not operation.has_decomposition:
        return [operation]
    return [each for part in operation.decomposition() for each in _applied_whole(part)]
