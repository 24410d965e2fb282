"""Requests to Braket about tasks, in the region where they are."""

from __future__ import annotations

from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NamedTuple

import boto3
from botocore.config import Config
from braket.aws import AwsSession

from qtorch.hardware.braket.faults import Refused, ServiceError, with_retries

#: Seconds to retry a lost connection for. A wait of hours should survive a router's restart.
MAX_OUTAGE = 300
#: The token under which the next task is created.
client_token: ContextVar[str] = ContextVar("client_token")


class Status(NamedTuple):
    """A task's status in Braket, or the state UNKNOWN if Braket has no such task."""

    state: str
    position: str | None = None
    reason: str | None = None
    bucket: str = ""
    folder: str = ""
    shots_taken: int = 0

    @property
    def is_waiting(self) -> bool:
        """Whether the task has yet to end. One that is CANCELLING may still complete."""
        return self.state not in ("COMPLETED", "FAILED", "CANCELLED", "UNKNOWN", "NEVER CREATED")

    @property
    def cancelled_before_running(self) -> bool:
        """Whether the task was cancelled before any of its programs ran."""
        return self.state == "CANCELLED" and not self.shots_taken


class Session(AwsSession):
    """A session in which creating the same task twice creates it once."""

    #: Why the device that was last looked up has its status, which the SDK does not pass on.
    status_reason: dict[str, Any]

    @classmethod
    def for_arn(cls, arn: str) -> Session:
        """A session in the ARN's region. The SDK replaces a session of any other region."""

        def connect() -> Session:
            boto_session = boto3.Session(region_name=arn.split(":")[3])
            # `with_retries` must see every attempt, to know whether a task may have been created.
            return cls(boto_session, config=Config(retries={"total_max_attempts": 1}))

        return with_retries("connect to AWS", connect)

    def get_device(self, arn: str) -> dict[str, Any]:
        reply = super().get_device(arn)
        self.status_reason = reply.get("deviceStatusReason", {})
        return reply

    def create_quantum_task(self, **request: Any) -> str:
        return super().create_quantum_task(clientToken=client_token.get(), **request)

    def retrieve_s3_object_body(self, s3_bucket: str, s3_object_key: str) -> str:
        # The SDK builds a resource for each object, which is slow and not safe between threads.
        return (
            self.s3_client.get_object(Bucket=s3_bucket, Key=s3_object_key)["Body"].read().decode()
        )

    def status(self, arn: str, max_outage: float = MAX_OUTAGE) -> Status:
        """Request a task's status."""
        try:
            reply = with_retries(f"read task {arn}", lambda: self.get_quantum_task(arn), max_outage)
        except ServiceError as error:
            if error.code == "ResourceNotFoundException":
                return Status("UNKNOWN", reason="Braket has no such task")
            raise
        position = reply.get("queueInfo", {}).get("position")
        return Status(
            reply["status"],
            None if position == "None" else position,
            reply.get("failureReason"),
            reply.get("outputS3Bucket", ""),
            reply.get("outputS3Directory", ""),
            reply.get("numSuccessfulShots", 0),
        )

    def cancel(self, arn: str) -> Status:
        """Ask for a task to be cancelled, and give its status after that."""
        try:
            with_retries(f"cancel task {arn}", lambda: self.cancel_quantum_task(arn))
        except Refused as refusal:
            if refusal.code not in ("ConflictException", "ValidationException"):  # Too late.
                raise
        return self.status(arn, max_outage=3)

    def arns_by_token(self, device: str) -> dict[str, str]:
        """The account's tasks on a device, under each folder of their S3 path: one is the token."""
        return {
            folder: task["quantumTaskArn"]
            for task in self._search("search_quantum_tasks", "quantumTasks", device)
            for folder in task["outputS3Directory"].split("/")
        }

    def allowances(self, device: str) -> list[float]:
        """The dollars that are left of each of the account's own limits on a device."""
        now = datetime.now(UTC)
        return [
            float(limit["spendingLimit"]) - float(limit["totalSpend"]) - float(limit["queuedSpend"])
            for limit in self._search("search_spending_limits", "spendingLimits", device)
            if limit["timePeriod"]["startAt"] <= now < limit["timePeriod"]["endAt"]
        ]

    def bucket_tags(self, bucket: str) -> list[dict[str, str]]:
        """Each `Key` and `Value` that a bucket is tagged with."""
        try:
            return with_retries(
                f"read the tags of the bucket {bucket}",
                lambda: self.s3_client.get_bucket_tagging(Bucket=bucket)["TagSet"],
            )
        except ServiceError as error:
            if error.code == "NoSuchTagSet":
                return []
            raise

    def _search(self, operation: str, listed: str, device: str) -> list[dict[str, Any]]:
        filters = [{"name": "deviceArn", "operator": "EQUAL", "values": [device]}]
        pages = self.braket_client.get_paginator(operation).paginate(filters=filters)
        found = with_retries(operation.replace("_", " "), lambda: list(pages))
        return [each for page in found for each in page.get(listed, [])]
