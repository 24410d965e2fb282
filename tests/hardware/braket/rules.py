"""What Braket checks before it accepts a task."""

import math
import re

from tests.hardware.braket import qasm
from tests.hardware.braket.replies import DEBIAS, PROGRAM, PROGRAM_SET

# No reply states these. IonQ's are documented, and the others are assumed.
MOST_GATES = {"ionq": 2000, "aqt": 2000, "iqm": 20_000, "rigetti": 20_000}
MOST_GATES_IN_A_RESERVATION = 5000
BAD_KEY = re.compile(r'[{}\[\]<>\\|^~`%#"\x80-\xff]|(^|/)\.\.?/')


class Refusal(Exception):
    """An AWS error code and its message."""


def require(condition, message):
    if not condition:
        raise Refusal("ValidationException", message)


def check_task(task, capabilities):
    request, service = task.request, capabilities["service"]
    require(not BAD_KEY.search(request["outputS3KeyPrefix"]), "the S3 key prefix is not valid")
    require(len(request["action"]) <= 5 * 2**20, "the action is larger than 5 MB")
    if task.is_set:
        limits = capabilities["action"].get(PROGRAM_SET)
        require(limits, "program sets are not supported")
        require(len(task.programs) <= limits["maximumExecutables"], "too many programs")
        require(request["shots"] <= limits["maximumTotalShots"], "too many shots in the set")
        require(request["shots"] % len(task.programs) == 0, "shots do not divide among programs")
    fewest, most = service["shotsRange"]
    if task.is_prepaid:
        fewest, most = service.get("reservationShotsRange") or (fewest, most)
    if "Debias" in request.get("deviceParameters", ""):
        fewest = capabilities["provider"]["errorMitigation"][DEBIAS]["minimumShots"]
    # Whether a program of a set may have fewer than a task is unknown, so it may not.
    require(fewest <= task.shots_each <= most, "shots are out of range")
    most_gates = max(MOST_GATES[task.vendor], MOST_GATES_IN_A_RESERVATION * task.is_prepaid)
    for program in task.programs:
        circuit = qasm.parse(program["source"])
        require(len(circuit.gates) <= most_gates, "too many gates")
        check_gates(circuit, capabilities, task.vendor)
        check_qubits(circuit, capabilities["paradigm"])


def check_gates(circuit, capabilities, vendor):
    allowed = capabilities["action"][PROGRAM]["supportedOperations"]
    if circuit.is_verbatim:
        require(circuit.is_physical, "a verbatim box needs physical qubits")
        allowed = capabilities["paradigm"]["nativeGateSet"]
    unknown = {name for name, _, _ in circuit.gates} - {name.lower() for name in allowed}
    require(not unknown, f"gates {sorted(unknown)} are not supported")
    if circuit.is_verbatim and vendor == "rigetti":
        turns = {round(a[0] / math.pi, 9) for name, a, _ in circuit.gates if name == "rx"}
        require(turns <= {-1, -0.5, 0.5, 1}, "the native rx turns by a half or a whole pi")


def check_qubits(circuit, paradigm):
    require(circuit.measured, "nothing is measured")
    require(len(set(circuit.measured)) == len(circuit.measured), "a qubit is measured twice")
    connectivity = paradigm["connectivity"]
    if connectivity["fullyConnected"] or not circuit.is_physical:
        require(max(circuit.qubits) < paradigm["qubitCount"], "too many qubits")
        return
    edges = {
        (int(a), int(b)) for a, ends in connectivity["connectivityGraph"].items() for b in ends
    }
    unknown = circuit.qubits - {qubit for edge in edges for qubit in edge}
    require(not unknown, f"the device has no qubits {sorted(unknown)}")
    for name, _, qubits in circuit.gates:
        coupled = len(qubits) == 1 or {tuple(qubits), tuple(qubits[::-1])} & edges
        require(coupled, f"{name} on qubits {qubits}, which are not connected")
