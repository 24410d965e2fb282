"""Asking after a task, and believing its result only if it is whole."""

from __future__ import annotations

import os
import threading
from typing import Any, NamedTuple

import numpy as np
from botocore.exceptions import ClientError
from braket.aws import AwsQuantumTask, AwsSession

from qtorch.backends.ionq.faults import ServiceError, patiently
from qtorch.backends.ionq.program import Outcomes, Program, Task

# Seconds of lost connection to sit out. A wait of hours should survive a router's restart.
_PATIENCE = 300
# The SDK meets a malformed document with whichever error its parser runs into.
_PARSER_ERRORS = (ArithmeticError, AttributeError, ImportError, LookupError, TypeError, ValueError)
# Two threads that make boto clients at once can raise a KeyError, which would look like a malformed
# result and buy a retry. A forked child must not inherit a held lock, so each process has its own.
_download_locks: dict[int, threading.Lock] = {}


class Unusable(Exception):
    """Why a task will never give numbers, worded to follow its ARN."""


class Status(NamedTuple):
    """Where a task stands: Braket's word for it, or UNKNOWN if Braket has no such task."""

    state: str
    position: str | None = None
    reason: str | None = None

    @property
    def is_waiting(self) -> bool:
        """Whether the task has yet to end."""
        return self.state not in ("COMPLETED", "FAILED", "CANCELLING", "CANCELLED", "UNKNOWN")


def read_status(session: AwsSession, arn: str, patience: float = _PATIENCE) -> Status:
    """Ask Braket about a task."""
    try:
        reply = patiently(f"read task {arn}", lambda: session.get_quantum_task(arn), patience)
    except ServiceError as error:
        if error.code == "ResourceNotFoundException":
            return Status("UNKNOWN", reason="Braket has no such task")
        raise
    position = reply.get("queueInfo", {}).get("position")
    position = None if position == "None" else position
    return Status(reply["status"], position, reply.get("failureReason"))


def read_outcomes(session: AwsSession, arn: str, task: Task) -> list[Outcomes]:
    """Download a completed task's result, or raise `Unusable`."""

    def download() -> list[Outcomes]:
        try:
            result = AwsQuantumTask(arn, session).result()
            readings = [result] if len(task.programs) == 1 else [entry[0] for entry in result]
            return [
                _outcomes(reading, program, task.shots)
                for reading, program in zip(readings, task.programs, strict=True)
            ]
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") == "NoSuchKey":
                raise Unusable("has no result in S3") from None
            raise
        except _PARSER_ERRORS as error:
            detail = " ".join(str(error).split())[:200]
            raise Unusable(f"returned a malformed result ({detail})") from None

    with _download_locks.setdefault(os.getpid(), threading.Lock()):
        return patiently(f"download the result of {arn}", download, _PATIENCE)


def _outcomes(reading: Any, program: Program, shots: int) -> Outcomes:
    if failure := getattr(reading, "failureMetadata", None):
        raise ValueError(f"one of its programs failed: {failure.failureReason}")
    # The SDK's own samples are rounded from these, which loses rare outcomes after debiasing.
    if hasattr(reading, "probabilities"):
        chances, are_samples = reading.probabilities, reading.measurements_from_device
    else:
        chances = reading.measurement_probabilities
        are_samples = reading.measurements_copied_from_device
    if are_samples and len(reading.measurements) != shots:
        raise ValueError(f"{len(reading.measurements)} shots instead of {shots}")
    if sorted(reading.measured_qubits or []) != list(range(program.qubits)):
        raise ValueError(f"it measured other qubits than the program's {program.qubits}")
    if any(len(string) != program.qubits for string in chances):
        raise ValueError(f"its bit strings do not all have {program.qubits} bits")
    frequencies = np.array(list(chances.values()), dtype=float)
    if not abs(frequencies.sum() - 1) < 5e-3:
        raise ValueError(f"its probabilities sum to {frequencies.sum():.3g}")
    bits = np.array([list(string) for string in chances], dtype=np.uint8)
    return Outcomes(bits[:, np.argsort(reading.measured_qubits)], frequencies / frequencies.sum())
