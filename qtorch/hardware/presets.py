"""The gate-based QPUs of Amazon Braket: their names, addresses and published figures."""

import re
from dataclasses import replace

from qtorch.checks import check_choice
from qtorch.hardware.device_spec import DeviceSpec

#: US dollars a task. It is the same on every QPU, and no device's reply holds it.
TASK_PRICE = 0.30
#: The gate limit assumed for IQM and Rigetti, since no reply or quota gives one.
LATTICE_GATES = 20_000

IONQ = "arn:aws:braket:us-east-1::device/qpu/ionq/"
_ARN = re.compile(r"arn:aws:braket:[a-z0-9-]+::device/qpu/[\w-]+/[\w-]+")
_PREFIXES = {
    "Forte-1": IONQ,
    "Forte-Enterprise-1": IONQ,
    "Ibex-Q1": "arn:aws:braket:eu-north-1::device/qpu/aqt/",
    "Garnet": "arn:aws:braket:eu-north-1::device/qpu/iqm/",
    "Emerald": "arn:aws:braket:eu-north-1::device/qpu/iqm/",
    "Cepheus-1-108Q": "arn:aws:braket:us-west-1::device/qpu/rigetti/",
    "Harmony": IONQ,
}


def _square_lattice(rows: list[tuple[int, int]], first: int) -> tuple[tuple[int, int], ...]:
    """The couplers of rows that each have a first column and a length, labelled row by row."""
    sites = [(y, x) for y, (start, size) in enumerate(rows) for x in range(start, start + size)]
    labels = {site: label for label, site in enumerate(sites, first)}
    return tuple(
        (label, labels[other])
        for (y, x), label in labels.items()
        for other in ((y, x + 1), (y + 1, x))
        if other in labels
    )


_FORTE = DeviceSpec(
    name="Forte-1",
    qubits=36,
    task_price=TASK_PRICE,
    shot_price=0.08,
    set_programs=100,
    debias_shots=2500,
    one_qubit_fidelity=0.9999,
    two_qubit_fidelity=0.9927,
    readout_fidelity=0.9959,
    native_gates=frozenset({"gpi", "gpi2", "zz"}),
)
_GARNET = DeviceSpec(
    name="Garnet",
    qubits=20,
    max_gates=LATTICE_GATES,
    min_shots=1,
    max_shots=20_000,
    task_price=TASK_PRICE,
    shot_price=0.00145,
    set_programs=100,
    set_shots=200_000,
    one_qubit_fidelity=0.9993,
    two_qubit_fidelity=0.9959,
    readout_fidelity=0.9815,
    couplers=_square_lattice([(1, 2), (0, 5), (0, 5), (0, 5), (1, 3)], first=1),
)
_EMERALD_ROWS = [(4, 2), (2, 5), (1, 7), (0, 8), (0, 9), (1, 8), (1, 7), (2, 5), (3, 3)]

#: Published figures, for the emulator. `Braket` reads its own from the device's reply. The manual
#: says where each comes from, and which are assumed.
PRESETS = {
    spec.name: spec
    for spec in (
        _FORTE,
        replace(
            _FORTE, name="Forte-Enterprise-1", two_qubit_fidelity=0.9925, readout_fidelity=0.9955
        ),
        DeviceSpec(
            name="Ibex-Q1",
            qubits=12,
            min_shots=1,
            max_shots=2000,
            task_price=TASK_PRICE,
            shot_price=0.0235,
            set_programs=100,
            set_shots=10_000,
            one_qubit_fidelity=0.9998,
            two_qubit_fidelity=0.98,
            readout_fidelity=0.9978,
            native_gates=frozenset({"prx", "rz", "xx"}),
        ),
        _GARNET,
        replace(
            _GARNET,
            name="Emerald",
            qubits=54,
            shot_price=0.0016,
            one_qubit_fidelity=0.9996,
            readout_fidelity=0.989,
            couplers=_square_lattice(_EMERALD_ROWS, first=1),
        ),
        replace(
            _GARNET,
            name="Cepheus-1-108Q",
            qubits=107,
            min_shots=10,
            max_shots=50_000,
            shot_price=0.000425,
            one_qubit_fidelity=0.997,
            two_qubit_fidelity=0.989,
            readout_fidelity=0.959,
            couplers=tuple(p for p in _square_lattice([(0, 9)] * 12, first=0) if 8 not in p),
            native_gates=frozenset({"rx", "rz", "cz"}),
        ),
        # Harmony is retired, so it has no price of its own: its runs are priced as Forte's.
        replace(
            _FORTE,
            name="Harmony",
            qubits=11,
            set_programs=1,
            one_qubit_fidelity=0.997,
            two_qubit_fidelity=0.9725,
        ),
    )
}
#: The presets that still take tasks.
CURRENT = [name for name in PRESETS if name != "Harmony"]


def full_name(given: object) -> str | None:
    """The first preset whose name starts with these whole words, in any case.

    Examples:
        >>> full_name("cepheus"), full_name("Forte Enterprise"), full_name("Forte-2")
        ('Cepheus-1-108Q', 'Forte-Enterprise-1', None)
    """
    words = re.split(r"[-_ ]", str(given).lower())
    return next((n for n in PRESETS if n.lower().split("-")[: len(words)] == words), None)


def find_preset(device: object) -> DeviceSpec:
    """The preset with this name or ARN."""
    given = device.rpartition("/")[-1] if isinstance(device, str) else device
    name = full_name(given) or given
    check_choice("device", name, PRESETS)
    return PRESETS[str(name)]


def find_arn(device: object) -> str:
    """The ARN of a preset, or any QPU's ARN as it is."""
    if isinstance(device, str) and _ARN.fullmatch(device):
        return device
    name = full_name(device)
    if name is None:
        raise ValueError(
            f"device={device!r} must be one of {', '.join(CURRENT)}, or a QPU's ARN, such as "
            f"'{_PREFIXES['Garnet']}Garnet'."
        )
    return _PREFIXES[name] + name
