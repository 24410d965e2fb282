"""Reading an ended task's result, program by program."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from botocore.exceptions import ClientError
from braket.schema_common import BraketSchemaBase

from qtorch.hardware.braket.faults import with_retries
from qtorch.hardware.braket.session import MAX_OUTAGE, Session, Status
from qtorch.hardware.program import Outcomes, Program, Task

# A result in an unknown format can raise any of these while it is parsed.
_PARSER_ERRORS = (ArithmeticError, AttributeError, ImportError, LookupError, TypeError, ValueError)


class Unreadable(Exception):
    """A result exists but cannot be parsed. A retry would give the same format."""


class Failure(NamedTuple):
    """Why a program gave no numbers, and whether another run of it might."""

    reason: str
    retryable: bool = True


def read_results(
    session: Session, arn: str, status: Status, task: Task
) -> list[Outcomes | Failure]:
    """What became of each program of an ended task, or raise `Unreadable`."""
    if status.state == "COMPLETED":
        absent = Failure("its result is not in S3")
    else:
        absent = Failure(status.reason or f"it is {status.state}")

    def download() -> list[Outcomes | Failure]:
        # A set that failed or was cancelled can hold programs that ran.
        has_files = status.state == "COMPLETED" or (status.folder and len(task.programs) > 1)
        try:
            readings = list(_readings(session, status, task)) if has_files else []
            if not any(each is not None for each in readings):
                return [absent] * len(task.programs)
            return [
                absent if each is None else _outcomes(each, _qubits(each, program), task.shots)
                for each, program in zip(readings, task.programs, strict=True)
            ]
        except _PARSER_ERRORS as error:
            if status.state != "COMPLETED":
                return [absent] * len(task.programs)
            detail = " ".join(str(error).split())[:200]
            raise Unreadable(f"{type(error).__name__}: {detail}") from None

    return with_retries(f"download the result of {arn}", download, MAX_OUTAGE)


def _readings(session: Session, status: Status, task: Task) -> Iterator[dict[str, Any] | None]:
    """The document that holds each program's shots, or None where S3 has none.

    The SDK's result classes would fetch a program set's with the process's default credentials,
    which boto never renews, would round debiased probabilities to samples, and would reject a
    whole result for a new field in its metadata.
    """

    def load(part: Any, beside: str) -> Any:
        if not isinstance(part, str):
            return part
        try:
            text = session.retrieve_s3_object_body(bucket, posixpath.join(beside, part))
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") == "NoSuchKey":
                return None
            raise
        document = json.loads(text)
        if document["braketSchemaHeader"]["version"] != "1":
            BraketSchemaBase.parse_raw_schema(text)  # Raises unless the SDK knows this version.
        return document

    bucket, folder = status.bucket, status.folder
    result = load("results.json", folder)
    if result is None or "programResults" not in result:
        yield result
        return
    bucket, folder = result.get("s3Location") or (bucket, folder)
    for path in result["programResults"]:
        inner = posixpath.join(folder, posixpath.dirname(path) if isinstance(path, str) else "")
        program = load(path, folder)
        [executable] = (program and program["executableResults"]) or [None]
        reading = load(executable, inner)
        if reading and task.programs[0].verbatim:
            reading["additionalMetadata"] = {"action": load(program["source"], inner)}
        yield reading


def _qubits(reading: dict[str, Any], program: Program) -> Sequence[int]:
    """The qubit on which each wire was measured.

    The placement may date from an earlier calibration, so it is read from the task's OpenQASM.
    """
    if not program.verbatim or reading.get("failureMetadata"):
        return range(program.qubits)
    source = reading["additionalMetadata"]["action"]["source"]
    qubits = dict(re.findall(r"b\[(\d+)\] = measure \$(\d+)", source))
    return [int(qubits[str(wire)]) for wire in range(program.qubits)]


def _outcomes(reading: dict[str, Any], qubits: Sequence[int], shots: int) -> Outcomes | Failure:
    """A program's shots, with a column for each of these qubits in turn."""
    if failure := reading.get("failureMetadata"):
        return Failure(failure["failureReason"], failure["retryable"])
    measured = reading["measuredQubits"]
    if sorted(measured) != sorted(qubits):
        raise ValueError(f"it names the qubits {measured}, and not {list(qubits)}")
    if rows := reading.get("measurements"):
        # A device may lose a few shots, and does not bill them.
        if len(rows) < shots / 2:
            return Failure(f"it has {len(rows)} shots instead of {shots}")
        frequencies = np.full(len(rows), 1 / len(rows))
    else:
        probabilities = reading["measurementProbabilities"]
        rows = [list(string) for string in probabilities]
        frequencies = np.array(list(probabilities.values()), dtype=float)
    if any(len(row) != len(qubits) for row in rows):
        return Failure(f"its bit strings do not all have {len(qubits)} bits")
    if not abs(frequencies.sum() - 1) < 5e-3 or frequencies.min() < 0:
        return Failure(f"its probabilities are no distribution, and sum to {frequencies.sum():.3g}")
    bits = np.array(rows, dtype=np.uint8)
    if bits.max() > 1:
        raise ValueError("it holds other values than 0 and 1")
    return Outcomes(bits[:, [measured.index(q) for q in qubits]], frequencies / frequencies.sum())
