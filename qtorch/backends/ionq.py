"""Braket with IonQ's defaults."""

import re

from qtorch.backends.braket import Braket
from qtorch.hardware.braket import hybrid_job
from qtorch.hardware.braket.journal import Folder
from qtorch.hardware.presets import IONQ, find_arn, full_name


class IonQ(Braket):
    """An IonQ computer on Amazon Braket, under a spending cap. The arguments are `Braket`'s.

    The default device is Forte-1, or that of a Hybrid Job which runs on another of IonQ's.

    Examples:
        >>> IonQ(max_cost=10)
        IonQ(max_cost=10, device='Forte-1', shots=100, gradient='parameter-shift')
    """

    def __init__(
        self,
        max_cost: float,
        device: str | None = None,
        shots: int = 100,
        gradient: str = "parameter-shift",
        *,
        journal: Folder | None = None,
        resume: bool = True,
        s3_folder: str | None = None,
        **planning: bool,
    ) -> None:
        if device is None:
            device = hybrid_job.device() if "/qpu/ionq/" in hybrid_job.device() else "Forte-1"
        arn = str(device)
        if isinstance(device, str) and re.fullmatch(r"[\w-]+", device):
            # The vendor is known, so a machine that is newer than the presets needs no ARN.
            arn = find_arn(device) if full_name(device) else IONQ + device
        if not re.fullmatch(r"arn:aws:braket:[a-z0-9-]+::device/qpu/ionq/[\w-]+", arn):
            raise ValueError(
                f"device={device!r} must be the name or ARN of an IonQ device, such as 'Forte-1'. "
                "qtorch.backends.Braket takes any vendor's."
            )
        super().__init__(
            max_cost,
            arn,
            shots,
            gradient,
            journal=journal,
            resume=resume,
            s3_folder=s3_folder,
            **planning,
        )
