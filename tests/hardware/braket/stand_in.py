"""A loopback stand-in for Braket, S3 and STS, which enforces each device's rules and keeps a bill.

    with stand_in() as braket:
        layer.backend = IonQ(max_cost=10)
        layer(x)
        assert braket.bill == 8.3

It serves every device of `devices.ARNS` in its own region, without noise. Subprocesses started
inside the block reach it too.
"""

import json
import os
import tempfile
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from unittest import mock

import numpy as np

from tests.hardware.braket import devices, qasm, replies
from tests.hardware.braket.rules import Refusal, check_task, require
from tests.hardware.braket.server import Handler

ACCOUNT = "123456789012"
KEYS = {
    "AWS_ACCESS_KEY_ID": "STANDINKEYID",
    "AWS_SECRET_ACCESS_KEY": "stand-in-secret",
    "AWS_SESSION_TOKEN": "stand-in-session",
}
RESERVATION = f"arn:aws:braket:us-east-1:{ACCOUNT}:reservation/stand-in"
#: The requests a second that AWS allows.
RATES = {"create": 20, "get": 100, "cancel": 2}


@dataclass
class StoredTask:
    arn: str
    request: dict
    programs: list
    is_set: bool
    fate: object = None
    price: float = 0.0
    status: str = "QUEUED"
    successes: int = 0
    reason: str = "an ion was lost"
    files: dict = field(default_factory=dict)

    @property
    def directory(self):
        return f"{self.request['outputS3KeyPrefix']}/{self.arn.rsplit('/')[-1]}"

    @property
    def vendor(self):
        return self.request["deviceArn"].split("/")[-2]

    @property
    def shots_each(self):
        return self.request["shots"] // len(self.programs)

    @property
    def is_prepaid(self):
        return "associations" in self.request


class Braket:
    """The service's state, which a test may change at any time.

    Attributes:
        devices: The capabilities of each device, by name. `capabilities` are the Fortes'.
        tasks: Every task created, by ARN. Outside a reservation each is billed in full, even one
            that fails or is cancelled, which is the most that AWS can charge.
        tokens: The task of each client token. Clearing it lets the tokens expire.
        status: The status of every current device. While it is PAUSED, tasks wait in the queue.
        hold: While true, tasks stay queued, or cancelling.
        fates: What becomes of the next tasks: None, "FAILED", "CANCELLED", a string to serve as
            the result, a function that edits the last program's reading, such as
            `replies.failure()`, or a dictionary of such functions by the index of their program.
        cancelling: None if cancelling works at once. Otherwise a task is CANCELLING first, and ends
            in this status: "CANCELLED" or "COMPLETED".
        spending_limit: The account's own limit on each device in dollars, if it has one.
        missing_buckets: The buckets that do not exist. All others do.
        bucket_tags: The tags of each bucket that has any.
        rates: By operation, the requests a second beyond which it is throttled, such as `RATES`.
        errors: By operation (device, create, created, get, search, limits, cancel, object, bucket,
            tags, identity), the error codes of its next requests; None lets one through. "created"
            loses the reply of a task that now exists.
        hooks: By operation, a function to call first.
        requests: How often each operation was asked for.
        authorization: The signature of the last request.
    """

    def __init__(self, served, seed):
        self.devices, self.capabilities = served, served["Forte-1"]
        self.tasks, self.tokens = {}, {}
        self.status, self.hold = "ONLINE", False
        self.fates, self.cancelling = [], None
        self.spending_limit, self.missing_buckets, self.bucket_tags = None, set(), {}
        self.rates, self.times = {}, defaultdict(list)
        self.errors, self.hooks = defaultdict(list), {}
        self.requests, self.authorization = Counter(), None
        self.lock = threading.Lock()
        self.rng = np.random.default_rng(seed)

    @property
    def shots(self):
        return sum(task.request["shots"] for task in self.tasks.values())

    @property
    def circuits(self):
        return sum(len(task.programs) for task in self.tasks.values())

    @property
    def bill(self):
        return round(sum(task.price for task in self.tasks.values()), 6)

    def enter(self, operation):
        self.requests[operation] += 1
        if operation in self.hooks:
            self.hooks[operation]()
        if self.errors[operation] and (code := self.errors[operation].pop(0)):
            raise Refusal(code, f"injected into {operation}")
        if rate := self.rates.get(operation):
            times, now = self.times[operation], time.monotonic()
            if len(times) >= rate and now - times[-rate] < 1:
                raise Refusal("ThrottlingException", "Rate exceeded")
            times.append(now)

    def find_device(self, arn, region):
        name = arn.rsplit("/")[-1]
        if devices.ARNS.get(name) != arn or arn.split(":")[3] != region:
            raise Refusal("ResourceNotFoundException", f"{arn} not found")
        return self.devices[name], "RETIRED" if name in devices.RETIRED else self.status

    def get_device(self, arn, region):
        self.enter("device")
        capabilities, status = self.find_device(arn, region)
        _, vendor, name = arn.rsplit("/", 2)
        reply = {
            "deviceArn": arn,
            "deviceName": name,
            "providerName": devices.PROVIDERS[vendor],
            "deviceType": "QPU",
            "deviceStatus": status,
            "deviceCapabilities": json.dumps(capabilities),
        }
        if status == "PAUSED":
            reply["deviceStatusReason"] = {
                "reason": "MAINTENANCE",
                "estimatedEndAt": "2030-01-02T03:04:00Z",
            }
        return reply

    def create(self, request, region):
        self.enter("create")
        if task := self.tokens.get(request["clientToken"]):
            if task.request != request:
                raise Refusal("ConflictException", "Idempotency token reused across requests")
            return {"quantumTaskArn": task.arn}
        capabilities, status = self.find_device(request["deviceArn"], region)
        if status in ("OFFLINE", "RETIRED"):
            raise Refusal(f"Device{status.title()}Exception", f"the device is {status}")
        action = json.loads(request["action"])
        arn = f"arn:aws:braket:{region}:{ACCOUNT}:quantum-task/{uuid.uuid4()}"
        task = StoredTask(arn, request, action.get("programs", [action]), "programs" in action)
        check_task(task, capabilities)
        require(request["outputS3Bucket"] not in self.missing_buckets, "the bucket does not exist")
        if task.is_prepaid:
            require(request["associations"][0]["arn"] == RESERVATION, "no such reservation")
        else:
            task.price = 0.30 + request["shots"] * capabilities["service"]["deviceCost"]["price"]
            total = round(self.spent_on(request["deviceArn"]) + task.price, 6)
            fits = self.spending_limit is None or total <= self.spending_limit
            require(fits, "the task would exceed the spending limit of this device")
        task.fate = self.fates.pop(0) if self.fates else None
        self.tasks[arn] = self.tokens[request["clientToken"]] = task
        self.enter("created")
        return {"quantumTaskArn": arn}

    def spent_on(self, device):
        return sum(t.price for t in self.tasks.values() if t.request["deviceArn"] == device)

    def search_limits(self, request):
        self.enter("limits")
        (device,) = request["filters"][0]["values"]
        limit = {
            "deviceArn": device,
            "timePeriod": {"startAt": time.time() - 3600, "endAt": time.time() + 3600},
            "spendingLimit": str(self.spending_limit),
            "queuedSpend": "0",
            "totalSpend": f"{self.spent_on(device):.6f}",
        }
        return {"spendingLimits": [] if self.spending_limit is None else [limit]}

    def find(self, arn, region):
        if arn not in self.tasks or arn.split(":")[3] != region:
            raise Refusal("ResourceNotFoundException", f"{arn} not found")
        return self.tasks[arn]

    def search(self, request, region):
        self.enter("search")
        (device,) = request["filters"][0]["values"]
        found = [
            {"quantumTaskArn": arn, "outputS3Directory": task.directory}
            for arn, task in self.tasks.items()
            if task.request["deviceArn"] == device and arn.split(":")[3] == region
        ]
        return {"quantumTasks": found}

    def get(self, arn, region):
        self.enter("get")
        task = self.find(arn, region)
        if not self.hold and (self.status != "PAUSED" or task.is_prepaid):
            if task.status == "CANCELLING" and self.cancelling != "COMPLETED":
                task.status = "CANCELLED"
            elif task.status in ("QUEUED", "CANCELLING"):
                self.run(task)
        queued = [each.arn for each in self.tasks.values() if each.status == "QUEUED"]
        position = 7 + queued.index(arn) if arn in queued else None
        return {
            "quantumTaskArn": arn,
            "status": task.status,
            "outputS3Directory": task.directory,
            "queueInfo": {"queue": "QUANTUM_TASKS_QUEUE", "position": str(position)},
            "actionMetadata": {
                "actionType": replies.PROGRAM_SET if task.is_set else replies.PROGRAM
            },
            "numSuccessfulShots": task.shots_each * task.successes,
            "failureReason": task.reason if task.status == "FAILED" else None,
            **{key: task.request[key] for key in ("deviceArn", "shots", "outputS3Bucket")},
        }

    def run(self, task):
        if task.fate in ("FAILED", "CANCELLED"):
            task.status = task.fate
            return
        bucket = task.request["outputS3Bucket"]
        is_tagged = self.bucket_tags.get(bucket, {}).get("AmazonBraket") == "true"
        if not (bucket.startswith("amazon-braket-") or is_tagged):
            task.status, task.reason = "FAILED", "Braket's service role cannot write to the bucket"
            return
        circuits = [qasm.parse(program["source"]) for program in task.programs]
        readings = [
            replies.reading(task, circuit, qasm.sample(circuit, task.shots_each, self.rng))
            for circuit in circuits
        ]
        edits = task.fate if isinstance(task.fate, dict) else {-1: task.fate}
        for index, edit in edits.items():
            if callable(edit) and index < len(readings):
                edit(readings[index])
        failures = [each["failureMetadata"] for each in readings if "failureMetadata" in each]
        task.status, task.successes = "COMPLETED", len(readings) - len(failures)
        if len(failures) == len(readings):
            task.status, task.reason = "FAILED", failures[0]["failureReason"]
        if task.is_set or not failures:
            task.files = replies.result_files(task, readings)
        if isinstance(task.fate, str):
            task.files["results.json"] = task.fate

    def cancel(self, arn, region):
        self.enter("cancel")
        task = self.find(arn, region)
        if task.status not in ("QUEUED", "CANCELLING"):
            raise Refusal("ConflictException", f"the task is {task.status}")
        task.status = "CANCELLING" if self.cancelling else "CANCELLED"
        return {"quantumTaskArn": arn, "cancellationStatus": "CANCELLING"}

    def get_object(self, bucket, key):
        self.enter("object")
        for task in self.tasks.values():
            path = key.removeprefix(f"{task.directory}/")
            if path in task.files and task.request["outputS3Bucket"] == bucket:
                return task.files[path]
        raise Refusal("NoSuchKey", key)

    def get_tags(self, bucket):
        self.enter("tags")
        if bucket in self.missing_buckets:
            raise Refusal("NoSuchBucket", "The specified bucket does not exist")
        if not (tags := self.bucket_tags.get(bucket)):
            raise Refusal("NoSuchTagSet", "The TagSet does not exist")
        listed = "".join(f"<Tag><Key>{k}</Key><Value>{v}</Value></Tag>" for k, v in tags.items())
        return f"<Tagging><TagSet>{listed}</TagSet></Tagging>"

    def create_bucket(self, bucket):
        self.enter("bucket")
        self.missing_buckets.discard(bucket)
        return ""

    def identify(self):
        self.enter("identity")
        result = f"<GetCallerIdentityResult><Account>{ACCOUNT}</Account></GetCallerIdentityResult>"
        return f"<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>"


@contextmanager
def stand_in(program_sets=False, capabilities=None, seed=0, real=False):
    """Serve a `Braket`, and point AWS's settings at it and the journal at a temporary folder.

    Args:
        program_sets: Whether the Fortes take program sets. The other devices always do.
        capabilities: A reply to serve for the devices of its vendor and size.
        seed: Of the shots.
        real: Serve the recorded replies of Forte and Garnet, or skip the test if they are absent.
    """
    served = devices.minimal_replies(program_sets)
    for reply in filter(None, [*(devices.real_replies() if real else []), capabilities]):
        vendor = reply["braketSchemaHeader"]["name"].split(".")[2]
        if program_sets:
            reply["action"].setdefault(replies.PROGRAM_SET, devices.set_action())
        for name, own in served.items():
            same_size = own["paradigm"]["qubitCount"] == reply["paradigm"]["qubitCount"]
            if f"/{vendor}/" in devices.ARNS[name] and (same_size or vendor != "iqm"):
                served[name] = reply
    foreign = ("AWS_", "AMZN_", "BRAKET_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        server.braket = Braket(served, seed)
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "AWS_ENDPOINT_URL": url,
            "BRAKET_PRICE_OFFERS_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "no_proxy": "127.0.0.1",
            "QTORCH_JOURNAL": folder,
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with mock.patch.dict(os.environ, kept | settings | KEYS, clear=True):
                yield server.braket
        finally:
            server.shutdown()
