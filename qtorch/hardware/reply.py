"""A device's facts, from Amazon Braket's reply to GetDevice.

A reply gives 0 for a benchmark that was not taken, so such a figure is read as if it were absent.
"""

import json
import math
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from qtorch.hardware.device_spec import Calibration, DeviceLimitError, DeviceSpec
from qtorch.hardware.presets import LATTICE_GATES, TASK_PRICE

_PROGRAM, _PROGRAM_SET = "braket.ir.openqasm.program", "braket.ir.openqasm.program_set"
Reply = Mapping[str, Any]


def read_reply(reply: Reply, name: str) -> DeviceSpec:
    """The spec in a reply, or in its `deviceCapabilities` alone, which have no name."""
    try:
        if "deviceCapabilities" in reply:
            name = reply.get("deviceArn", name).rpartition("/")[-1]
            reply = json.loads(reply["deviceCapabilities"])
        return _spec(reply, name)
    except DeviceLimitError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DeviceLimitError(
            f"The description of {name} is not Braket's reply for a gate-based QPU ({error!r}). "
            "Give the output of `aws braket get-device`, or a name from `qtorch devices`."
        ) from None


def _spec(reply: Reply, name: str) -> DeviceSpec:
    service, paradigm = reply["service"], reply["paradigm"]
    price = service.get("deviceCost")
    if price is None or price["unit"] != "shot" or not 0 < price["price"] < math.inf:
        raise DeviceLimitError(
            f"Braket gives no price per shot for {name} (it gives {price}), so max_cost cannot be "
            "enforced and nothing is submitted. Use another device."
        )
    sets = reply["action"].get(_PROGRAM_SET)
    schemes = (reply.get("provider") or {}).get("errorMitigation") or {}
    debias = [needs["minimumShots"] for kind, needs in schemes.items() if "Debias" in str(kind)]
    is_lattice = not paradigm["connectivity"]["fullyConnected"]
    return DeviceSpec(
        name=name,
        qubits=paradigm["qubitCount"],
        gates=frozenset(map(str.lower, reply["action"][_PROGRAM]["supportedOperations"])),
        native_gates=frozenset(map(str.lower, paradigm.get("nativeGateSet") or ())),
        min_shots=service["shotsRange"][0],
        max_shots=service["shotsRange"][1],
        task_price=TASK_PRICE,
        shot_price=price["price"],
        set_programs=sets["maximumExecutables"] if sets else 1,
        set_shots=sets["maximumTotalShots"] if sets else service["shotsRange"][1],
        debias_shots=min(debias, default=None),
        **(_lattice(reply) if is_lattice else _mean_fidelities(reply)),
    )


def _mean_fidelities(reply: Reply) -> dict[str, Any]:
    """IonQ keeps its figures in a section of its own, and AQT in the standard one."""
    own = (reply.get("provider") or {}).get("fidelity") or {}
    standard = reply.get("standardized") or {}
    places = {
        "one_qubit_fidelity": ("1Q", "singleQubitFidelity"),
        "two_qubit_fidelity": ("2Q", "twoQubitGateFidelity"),
        "readout_fidelity": ("spam", "readoutFidelity"),
    }
    fidelities = {}
    for field, (ionq, other) in places.items():
        figures = [own[ionq]["mean"]] if ionq in own else []
        figures += [each["fidelity"] for each in standard.get(other) or ()]
        if measured := next(filter(None, figures), None):
            fidelities[field] = measured
    return fidelities


def _lattice(reply: Reply) -> dict[str, Any]:
    graph = reply["paradigm"]["connectivity"]["connectivityGraph"]
    standard = reply.get("standardized") or {}
    gates, readouts = dict[tuple[int, ...], float](), dict[int, float]()
    biases = {}
    for label, qubit in (standard.get("oneQubitProperties") or {}).items():
        found = {f["fidelityType"]["name"]: f["fidelity"] for f in qubit["oneQubitFidelity"]}
        # Placements run at the same time, so the simultaneous benchmark is the one that applies.
        for kind in ("RANDOMIZED_BENCHMARKING", "SIMULTANEOUS_RANDOMIZED_BENCHMARKING"):
            if found.get(kind):
                gates[int(label),] = found[kind]
        flips = [error for kind, error in found.items() if kind.startswith("READOUT_ERROR")]
        # One direction may truly have shown no flip, but no qubit is read perfectly in both.
        if found.get("READOUT") or any(flips):
            readouts[int(label)] = found.get("READOUT") or 1 - sum(flips) / len(flips)
        if len(flips) == 2:
            biases[int(label)] = found["READOUT_ERROR_1_TO_0"] - found["READOUT_ERROR_0_TO_1"]
    for labels, coupler in (standard.get("twoQubitProperties") or {}).items():
        for each in coupler["twoQubitGateFidelity"]:
            if each["gateName"].lower() == "cz" and each["fidelity"]:
                gates[_pair(labels.split("-"))] = each["fidelity"]
    couplers = {_pair([a, b]) for a, neighbours in graph.items() for b in neighbours}
    return {
        "couplers": tuple(sorted(couplers)),
        "max_gates": LATTICE_GATES,
        "calibration": Calibration(gates, readouts, biases),
        "one_qubit_fidelity": median([f for on, f in gates.items() if len(on) == 1] or [1.0]),
        "two_qubit_fidelity": median([f for on, f in gates.items() if len(on) == 2] or [1.0]),
        "readout_fidelity": median(readouts.values() or [1.0]),
    }


def _pair(labels: Iterable[str]) -> tuple[int, ...]:
    return tuple(sorted(map(int, labels)))
