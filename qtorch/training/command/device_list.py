"""`qtorch devices`: the machines and their prices. Imports no torch, so that it is quick."""

from collections.abc import Sequence

from qtorch.hardware.presets import CURRENT, PRESETS, TASK_PRICE, find_arn
from qtorch.training.errors import UsageError
from qtorch.training.options import Request

_VENDORS = {"ionq": "IonQ", "rigetti": "Rigetti"}


def list_devices(request: Request) -> None:
    """Print the presets. Nothing is asked of AWS."""
    if request.data or request.backend:
        raise UsageError(
            "Without --ckpt_path, qtorch devices only lists the devices, and takes no options. "
            "Give a checkpoint to see what it would cost and score on each."
        )
    heading = (
        "device",
        "vendor",
        "region",
        "coupling",
        "qubits",
        "shots",
        "$ a shot",
        "2-qubit",
        "readout",
    )
    print(aligned([heading, *map(_row, CURRENT)], text_columns=4))
    print(
        f"Each task also costs ${TASK_PRICE:.2f}. These are stored figures, and a run reads the "
        "day's own.\nAdd --ckpt_path FILE for a model's cost and score on each device."
    )


def aligned(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """A table whose first columns are aligned to the left, and whose numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if k < text_columns else cell.rjust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def _row(name: str) -> tuple[str, ...]:
    spec, arn = PRESETS[name], find_arn(name)
    vendor = arn.split("/")[-2]
    return (
        name,
        _VENDORS.get(vendor, vendor.upper()),
        arn.split(":")[3],
        "full" if spec.couplers is None else "lattice",
        str(spec.qubits),
        f"{spec.min_shots:,}-{spec.max_shots:,}",
        f"{spec.shot_price:.6f}",
        f"{spec.two_qubit_fidelity:.2%}",
        f"{spec.readout_fidelity:.2%}",
    )
