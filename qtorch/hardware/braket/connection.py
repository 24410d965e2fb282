"""Requests to Amazon Braket, through its PennyLane plugin and its SDK.

The plugin supplies the device and translates the circuits. The plugin's `execute` is not used,
because it cannot be given a client token, resubmits tasks that are still queued, pads idle wires
with a gate that IonQ rejects and keeps no ARN of a program set. Tasks go to the SDK one by one.
"""

from __future__ import annotations

import hashlib
import math
import os
from dataclasses import replace
from functools import cached_property

import pennylane as qml
from braket.aws import AwsDevice
from braket.circuits import Circuit
from braket.device_schema import DeviceActionType
from braket.error_mitigation import Debias
from braket.pennylane_plugin import BraketAwsQubitDevice
from braket.program_sets import ProgramSet

from qtorch.billing.cost import Cost, exact_dollars
from qtorch.hardware.braket import hybrid_job
from qtorch.hardware.braket.buckets import PREFIX, TAG, split_folder
from qtorch.hardware.braket.faults import ACCOUNT_LIMIT, Refused, ServiceError, with_retries
from qtorch.hardware.braket.processes import ddp_rank
from qtorch.hardware.braket.progress import Progress
from qtorch.hardware.braket.sdk_circuits import as_sdk_circuit
from qtorch.hardware.braket.session import Session, client_token
from qtorch.hardware.device_spec import DeviceLimitError, DeviceSpec
from qtorch.hardware.program import Program, Task
from qtorch.hardware.reply import read_reply

_OPERATIONS = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "zz": qml.IsingZZ, "cnot": qml.CNOT}
_GATES_IN_A_RESERVATION = 5000


class Connection:
    """One process's link to a device. Never pickled, because the session holds credentials."""

    def __init__(self, arn: str, s3_folder: str | None) -> None:
        self.arn, self.name = arn, arn.rsplit("/")[-1]
        self._s3_folder, self._bucket_is_checked = s3_folder, False
        self.session = Session.for_arn(arn)
        # Made before threads share the session: two that make boto clients at once can fail.
        with_retries("connect to S3", lambda: self.session.s3_client)
        try:
            self._device = with_retries(
                f"look up {self.name}", lambda: AwsDevice(arn, self.session)
            )
        except ValueError as error:
            raise DeviceLimitError(
                f"Braket has no device {self.name!r} ({error}). `qtorch devices` lists those "
                "that qtorch knows."
            ) from None
        self.title = f"{self._device.provider_name} {self.name}"
        self._spec = _read_spec(self.name, self._device)

    @property
    def spec(self) -> DeviceSpec:
        """The limits and prices. Inside the SDK's `DirectReservation`, tasks are prepaid."""
        is_reserved = os.getenv("AMZN_BRAKET_RESERVATION_DEVICE_ARN") == self.arn
        if not (is_reserved and os.getenv("AMZN_BRAKET_RESERVATION_TIME_WINDOW_ARN")):
            return self._spec
        service = self._device.properties.service
        fewest, most = service.reservationShotsRange or service.shotsRange
        return replace(
            self._spec,
            task_price=0.0,
            shot_price=0.0,
            min_shots=fewest,
            max_shots=most,
            max_gates=max(self._spec.max_gates, _GATES_IN_A_RESERVATION),
        )

    @property
    def pause(self) -> str | None:
        """Why the device is paused and for how long, if it is."""
        if self._device.status != "PAUSED":
            return None
        why = self.session.status_reason
        end = why.get("estimatedEndAt")
        until = f" until about {end.astimezone():%Y-%m-%d %H:%M %Z}" if end else ""
        return f"paused ({why.get('reason', 'no reason given').lower().replace('_', ' ')}){until}"

    def refresh(self) -> None:
        """Read the status and prices again: a backend can live for weeks."""
        with_retries(f"look up {self.name}", self._device.refresh_metadata)
        self._spec = _read_spec(self.name, self._device)

    def require_open(self, priced: DeviceSpec) -> None:
        """Refuse to create a task that the device would reject, or bill above these prices."""
        if self._device.status == "OFFLINE":
            raise ServiceError(
                f"{self.name} is offline and accepts no tasks. Try later, or use another device."
            )
        if self.spec.shot_price > priced.shot_price:
            raise ServiceError(
                f"The price of {self.name} rose, or its reservation was left, during this call. "
                "Run the call again to have it priced anew."
            )

    def require_writable_bucket(self, progress: Progress) -> None:
        """Refuse a bucket that Braket is known not to reach, and say so if that is unknown."""
        bucket, _ = self._folder
        if self._bucket_is_checked or bucket.startswith(PREFIX):
            return
        rule = f"Braket writes only to buckets named {PREFIX}* or tagged AmazonBraket=true"
        try:
            if TAG not in self.session.bucket_tags(bucket):
                raise ServiceError(
                    f"{rule}, and {bucket} is neither, so nothing was submitted. Tag the bucket, "
                    "or pass another s3_folder."
                )
        except ServiceError as error:
            if not error.code.startswith("AccessDenied"):
                raise
            progress.say(
                f"{rule}, and the tags of {bucket} cannot be read without s3:GetBucketTagging. "
                "If it lacks that tag, tasks may be billed and give no results"
            )
        self._bucket_is_checked = True

    def require_allowance(self, cost: Cost) -> None:
        """Refuse tasks of which the account's own spending limit would let only some through."""
        try:
            left = max(min(self.session.allowances(self.arn), default=math.inf), 0)
        except Refused:  # A Hybrid Job's role may not search. Braket enforces the limit anyway.
            return
        if cost.exceeds(left):
            raise ServiceError(
                f"This call would cost {cost.exactly()}, but only {exact_dollars(left)} may still "
                f"be spent on {self.name}, so it was not submitted. {ACCOUNT_LIMIT}"
            )

    def key(self, task: Task) -> str:
        """A hash of the request. A task that is paid for can be reused for any with the same hash.

        The hash includes the DDP rank, because ranks send equal tasks. Each rank must get its own
        results back, or a resumed fit would take different steps. It leaves out a Hybrid Job's own
        S3 folder, because the job that continues it has another.
        """
        folder = () if hybrid_job.current() and not self._s3_folder else self._folder
        where = self.session.braket_client.meta.endpoint_url, self.arn, *folder, ddp_rank()
        digest = hashlib.sha256(repr((*where, task.shots, task.debias)).encode())
        for program in task.programs:
            gates = [(str(g.name), *map(int, g.wires), float(g.angle or 0)) for g in program.gates]
            digest.update(repr(gates).encode())
        return digest.hexdigest()

    def create(self, task: Task, token: str) -> str:
        """The ARN of the task with this token, which is created unless it exists."""
        circuits = [self._translate(program) for program in task.programs]
        work = circuits[0] if len(circuits) == 1 else ProgramSet(circuits, task.shots)
        client_token.set(token)
        bucket, folder = self._folder
        return with_retries(
            f"create a task on {self.name}",
            lambda: self._device.run(
                work,
                (bucket, f"{folder}/{token}"),  # Braket can be searched by folder, not by token.
                shots=task.shots * len(circuits),
                device_parameters={"errorMitigation": Debias()} if task.debias else None,
            ),
            max_outage=10,
        ).id

    @cached_property
    def _folder(self) -> tuple[str, str]:
        if self._s3_folder:
            return split_folder("s3_folder", self._s3_folder)
        # The SDK's own settings, which a hybrid job sets.
        if folder := os.getenv(name := "AMZN_BRAKET_TASK_RESULTS_S3_URI"):
            return split_folder(name, folder)
        if bucket := os.getenv(name := "AMZN_BRAKET_OUT_S3_BUCKET"):
            return split_folder(name, f"s3://{bucket}")
        try:
            return with_retries("prepare Braket's S3 bucket", self.session.default_bucket), "tasks"
        except ValueError:
            raise ServiceError(
                "The name of Braket's default S3 bucket is taken by another account. Pass "
                "s3_folder='s3://amazon-braket-NAME/FOLDER'."
            ) from None

    @cached_property
    def _plugin(self) -> BraketAwsQubitDevice:
        return with_retries(
            f"look up {self.name}",
            lambda: BraketAwsQubitDevice(
                self.spec.qubits,
                self.arn,
                aws_session=self.session,
                parametrize_differentiable=False,
            ),
        )

    def _translate(self, program: Program) -> Circuit:
        if program.verbatim:
            return as_sdk_circuit(program)
        with qml.QueuingManager.stop_recording():
            operations = [
                _OPERATIONS[name](*([] if angle is None else [angle]), wires=wires)
                for name, wires, angle in program.gates
            ]
            return self._plugin.apply(operations, apply_identities=False)


def _read_spec(name: str, device: AwsDevice) -> DeviceSpec:
    if device.status == "RETIRED":
        raise DeviceLimitError(
            f"{name} is retired and runs no tasks. Use a current device, such as 'Forte-1', or "
            "the Emulator."
        )
    facts = device.properties
    if facts is None or DeviceActionType.OPENQASM not in facts.action:
        raise DeviceLimitError(
            f"Braket's description of {name} cannot be read, so its limits and prices are "
            "unknown. Upgrade amazon-braket-schemas."
        )
    return read_reply(facts.dict(), name)
