"""What GetDevice says of each device, cut down to what the SDK's schemas require.

Gates, limits and prices are the real ones. Calibration is made up, and the lattices have the real
labels and no broken couplers.
"""

import json
from pathlib import Path

import pytest

from tests.hardware.braket.replies import DEBIAS, PROGRAM, PROGRAM_SET, document

ARNS = {
    name: f"arn:aws:braket:{region}::device/qpu/{vendor}/{name}"
    for region, vendor, names in [
        ("us-east-1", "ionq", ["Forte-1", "Forte-Enterprise-1", "Harmony", "Aria-1"]),
        ("eu-north-1", "iqm", ["Garnet", "Emerald"]),
        ("eu-north-1", "aqt", ["Ibex-Q1"]),
        ("us-west-1", "rigetti", ["Cepheus-1-108Q"]),
    ]
    for name in names
}
RETIRED = ("Harmony", "Aria-1")
PROVIDERS = {"ionq": "IonQ", "iqm": "IQM", "aqt": "AQT", "rigetti": "Rigetti"}

COMMON_GATES = "x y z h s si t ti rx ry rz cnot swap"
IONQ_GATES = f"{COMMON_GATES} v vi xx yy zz"
RIGETTI_GATES = (
    f"{COMMON_GATES} i cz xy ccnot cswap iswap pswap phaseshift cphaseshift cphaseshift00 "
    "cphaseshift01 cphaseshift10"
)
AQT_GATES = f"{RIGETTI_GATES} v vi xx yy zz cy ecr prx"
# The first column and the length of each row of a square lattice.
GARNET_ROWS = [(1, 2), (0, 5), (0, 5), (0, 5), (1, 3)]
EMERALD_ROWS = [(4, 2), (2, 5), (1, 7), (0, 8), (0, 9), (1, 8), (1, 7), (2, 5), (3, 3)]
CEPHEUS_ROWS = [(0, 9)] * 12


def minimal_replies(forte_has_sets):
    """Each device's capabilities, by name. IonQ's devices share theirs."""
    ionq = forte(forte_has_sets)
    return {name: ionq for name, arn in ARNS.items() if "/ionq/" in arn} | {
        "Garnet": iqm(lattice(GARNET_ROWS, first=1), 0.00145),
        "Emerald": iqm(lattice(EMERALD_ROWS, first=1), 0.0016),
        "Cepheus-1-108Q": cepheus(),
        "Ibex-Q1": ibex(),
    }


def real_replies():
    """The recorded replies of a Forte and of Garnet. Skips the test where they are absent."""
    folder = Path(__file__).resolve().parents[4] / "shared" / "braket"
    if not folder.is_dir():
        pytest.skip("the recorded device replies are not in ../shared")
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*_capabilities.json"))]


def set_action(shots=100_000):
    limits = {"maximumExecutables": 100, "maximumTotalShots": shots}
    return {"version": ["1"], "actionType": PROGRAM_SET, **limits}


def capabilities(vendor, *, qubits, graph, gates, native, shots, price, set_shots, **sections):
    program = {
        "version": ["1"],
        "actionType": PROGRAM,
        "supportedOperations": gates.split(),
        "supportedPragmas": ["verbatim"],
        "supportPhysicalQubits": True,
        "supportedResultTypes": [{"name": "Sample", "observables": ["z"]}],
    }
    return document(
        f"device_schema.{vendor}.{vendor}_device_capabilities",
        "2" if vendor == "rigetti" else "1",
        service={
            "executionWindows": [],
            "shotsRange": shots,
            "deviceCost": {"price": price, "unit": "shot"},
        },
        action={PROGRAM: program} | ({PROGRAM_SET: set_action(set_shots)} if set_shots else {}),
        paradigm={
            "qubitCount": qubits,
            "nativeGateSet": native.split(),
            "connectivity": {"fullyConnected": not graph, "connectivityGraph": graph},
        },
        deviceParameters={},
        **sections,
    )


def forte(has_sets):
    reply = capabilities(
        "ionq",
        qubits=36,
        graph={},
        gates=IONQ_GATES,
        native="GPI GPI2 ZZ",
        shots=[100, 5000],
        price=0.08,
        set_shots=100_000 * has_sets,
        provider={
            "fidelity": {"1Q": {"mean": 0.9999}, "2Q": {"mean": 0.9927}, "spam": {"mean": 0.9959}},
            "timing": {},
            "errorMitigation": {DEBIAS: {"minimumShots": 2500}},
        },
        standardized=mean_calibration(two_qubit=0.9927, readout=0.9959),
    )
    reply["service"]["reservationShotsRange"] = [1, 5000]
    return reply


def iqm(graph, price):
    return capabilities(
        "iqm",
        qubits=len(graph),
        graph=graph,
        gates=f"{AQT_GATES} cc_prx measure_ff barrier",
        native="cz prx cc_prx measure_ff barrier",
        shots=[1, 20_000],
        price=price,
        set_shots=200_000,
        standardized=lattice_calibration(
            graph,
            SIMULTANEOUS_RANDOMIZED_BENCHMARKING=0.999,
            READOUT_ERROR_0_TO_1=0.01,
            READOUT_ERROR_1_TO_0=0.02,
        ),
    )


def cepheus():
    graph = lattice(CEPHEUS_ROWS, first=0, missing=[8])
    return capabilities(
        "rigetti",
        qubits=len(graph),
        graph=graph,
        gates=f"{RIGETTI_GATES} barrier",
        native="rx rz cz barrier",
        shots=[10, 50_000],
        price=0.000425,
        set_shots=200_000,
        standardized=lattice_calibration(
            graph,
            RANDOMIZED_BENCHMARKING=0.999,
            SIMULTANEOUS_RANDOMIZED_BENCHMARKING=0.998,
            READOUT=0.96,
        ),
    )


def ibex():
    def measured(value):
        return {"value": value, "uncertainty": 0}

    properties = {
        "single_qubit_gate_fidelity": {str(qubit): measured(99.98) for qubit in range(12)},
        "mean_two_qubit_gate_fidelity": measured(98),
        "spam_fidelity_lower_bound": 99.8,
        "t1_s": measured(1),
        "t2_coherence_time_s": measured(0.2),
        "readout_time_micros": 1000,
        "single_qubit_gate_duration_micros": 50,
        "two_qubit_gate_duration_micros": 300,
        "updated_at": "2026-10-01T00:00:00+00:00",
    }
    return capabilities(
        "aqt",
        qubits=12,
        graph={},
        gates=AQT_GATES,
        native="prx xx rz",
        shots=[1, 2000],
        price=0.0235,
        set_shots=10_000,
        provider={"properties": properties},
        standardized=mean_calibration(two_qubit=0.98, readout=0.998)
        | {"singleQubitFidelity": [{"fidelity": 0.9998, "unit": "fraction"}]},
    )


def lattice(rows, first, missing=()):
    """Each qubit's neighbours, with labels that count along the rows from `first`."""
    sites = [(y, x) for y, (start, size) in enumerate(rows) for x in range(start, start + size)]
    labels = {site: str(k) for k, site in enumerate(sites, first) if k not in missing}
    return {
        label: [labels[s] for s in [(y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)] if s in labels]
        for (y, x), label in labels.items()
    }


def mean_calibration(two_qubit, readout):
    return document(
        "device_schema.standardized_gate_model_qpu_device_properties",
        "3",
        twoQubitGateFidelity=[{"fidelity": two_qubit, "unit": "fraction"}],
        readoutFidelity=[{"fidelity": readout, "unit": "fraction"}],
    )


def lattice_calibration(graph, **one_qubit):
    def fidelity(kind, value):
        return {"fidelityType": {"name": kind}, "fidelity": value}

    time = {"value": 3e-5, "unit": "S"}
    qubit = {"T1": time, "T2": time, "oneQubitFidelity": [fidelity(*f) for f in one_qubit.items()]}
    cz = {"gateName": "CZ", **fidelity("INTERLEAVED_RANDOMIZED_BENCHMARKING", 0.99)}
    pairs = [f"{a}-{b}" for a in graph for b in graph[a] if int(a) < int(b)]
    return document(
        "device_schema.standardized_gate_model_qpu_device_properties",
        oneQubitProperties=dict.fromkeys(graph, qubit),
        twoQubitProperties={pair: {"twoQubitGateFidelity": [cz]} for pair in pairs},
    )
