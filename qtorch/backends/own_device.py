"""The default backend of a `TorchLayer` and of a `QNode`."""

import pennylane as qml
from torch import Tensor

from qtorch.backends.devices import device_name, is_exact, is_local
from qtorch.backends.pennylane import free_substitute
from qtorch.backends.simulator import Simulator
from qtorch.billing.account import Mode, mode_of
from qtorch.frontend.fallback import Fallback
from qtorch.frontend.transforms import acting_transform
from qtorch.ir.traced_circuit import Job
from qtorch.simulator.engine import Simulation
from qtorch.simulator.shots import ShotNoise

_EXACT_GRADIENTS = (None, "best", "backprop", "adjoint", "device", "parameter-shift", "hadamard")


class OwnDevice(Simulator):
    """A QNode's own device and shots. qtorch's engine replaces an exact local simulator."""

    def fallback_reason(self, qnode: qml.QNode) -> str | None:
        if not is_exact(qnode.device):
            return f"its device, {device_name(qnode.device)}, is no exact local simulator"
        # The wire order decides what `qml.probs()` means, and follows the device's decompositions.
        if not qnode.device.wires and device_name(qnode.device) == "reference.qubit":
            return "reference.qubit without wires puts them in an order of its own"
        if qnode.device.tracker.active:
            return "a qml.Tracker is counting its device's executions"
        if qnode.diff_method not in _EXACT_GRADIENTS:
            return f"it asks for diff_method={qnode.diff_method!r}"
        if qnode.interface not in ("auto", "torch"):
            return f"it asks for interface={qnode.interface!r}"
        if qnode.shots.has_partitioned_shots:
            return "it has several numbers of shots"
        # Each of a transform's circuits would be recorded at every call, which may be slower.
        return acting_transform(qnode)

    def prepare(self, job: Job) -> Simulation:
        # Samples are drawn from the exact state afterwards.
        has_shots = job.shots and not job.circuit.state_wires
        return Simulation(
            job, ShotNoise(job.shots or 0, None, "parameter-shift") if has_shots else None
        )

    def _through_pennylane(self, request: Fallback) -> Tensor:
        qnode = request.call.qnode
        if not is_local(qnode.device) and mode_of(self) is Mode.DISCARD:
            return free_substitute(len(request.wires or ())).fallback(request)
        return request.outputs(qnode)

    def __repr__(self) -> str:
        return "OwnDevice()"
