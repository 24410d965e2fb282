"""A loopback stand-in for Braket, S3 and STS, which enforces Forte's limits and keeps a bill.

    with stand_in() as braket:
        layer.backend = IonQ(max_cost=10)
        layer(x)
        assert braket.bill == 8.3

Subprocesses started inside the block reach it too.
"""

import json
import os
import tempfile
import threading
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import unquote, urlsplit

import numpy as np

from tests.ionq import qasm, replies

ACCOUNT = "123456789012"
KEYS = {
    "AWS_ACCESS_KEY_ID": "STANDINKEYID",
    "AWS_SECRET_ACCESS_KEY": "stand-in-secret",
    "AWS_SESSION_TOKEN": "stand-in-session",
}
HTTP_STATUS = {
    "AccessDenied": 403,
    "AccessDeniedException": 403,
    "ConflictException": 409,
    "DeviceOfflineException": 424,
    "ExpiredTokenException": 403,
    "InternalServiceException": 500,
    "NoSuchKey": 404,
    "ResourceNotFoundException": 404,
    "ServiceQuotaExceededException": 402,
    "SlowDown": 503,
    "ThrottlingException": 429,
    "ValidationException": 400,
}


class Refusal(Exception):
    """An AWS error code and its message."""


@dataclass
class StoredTask:
    arn: str
    request: dict
    programs: list
    is_set: bool
    fate: object
    status: str = "QUEUED"
    files: dict = field(default_factory=dict)

    @property
    def directory(self):
        return f"{self.request['outputS3KeyPrefix']}/{self.arn.rsplit('/')[-1]}"


class Braket:
    """The service's state, which a test may change at any time.

    Attributes:
        tasks: Every task created, by ARN. Each is billed, even one that fails or is cancelled.
        status: The device's status.
        hold: While true, tasks stay in the queue.
        fates: What becomes of the next tasks: None, "FAILED", "CANCELLED", a string to serve as
            the result, or a function that edits the last program's reading.
        errors: By operation (device, create, created, get, search, cancel, object, bucket,
            identity), the error codes of its next requests; None lets one through. "created" loses
            the reply of a task that now exists.
        hooks: By operation, a function to call first.
        requests: How often each operation was asked for.
        authorization: The signature of the last request.
    """

    def __init__(self, capabilities, seed):
        self.capabilities = capabilities
        self.status = "ONLINE"
        self.hold = False
        self.tasks = {}
        self.fates = []
        self.errors = defaultdict(list)
        self.hooks = {}
        self.requests = Counter()
        self.authorization = None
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
        price = self.capabilities["service"].get("deviceCost", {"price": 0.08})["price"]
        return round(0.30 * len(self.tasks) + price * self.shots, 6)

    def answer(self, method, path, body):
        _, kind, rest = [*path.split("/", 2), ""][:3]
        if kind == "device":
            return self.get_device(rest)
        if kind == "quantum-tasks":
            return self.search()
        if kind == "quantum-task":
            if method == "POST":
                return self.create(json.loads(body))
            return self.cancel(rest.removesuffix("/cancel")) if method == "PUT" else self.get(rest)
        if method == "GET":
            return self.get_object(rest)
        if method == "PUT":
            self.enter("bucket")
            return ""
        self.enter("identity")
        result = f"<GetCallerIdentityResult><Account>{ACCOUNT}</Account></GetCallerIdentityResult>"
        return f"<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>"

    def enter(self, operation):
        self.requests[operation] += 1
        if operation in self.hooks:
            self.hooks[operation]()
        if self.errors[operation] and (code := self.errors[operation].pop(0)):
            raise Refusal(code, f"injected into {operation}")

    def get_device(self, arn):
        self.enter("device")
        name = arn.rsplit("/")[-1]
        if name not in ("Forte-1", "Forte-Enterprise-1", "Harmony", "Aria-1"):
            raise Refusal("ResourceNotFoundException", f"{arn} not found")
        return {
            "deviceArn": arn,
            "deviceName": name,
            "providerName": "IonQ",
            "deviceType": "QPU",
            "deviceStatus": self.status if name.startswith("Forte") else "RETIRED",
            "deviceCapabilities": json.dumps(self.capabilities),
        }

    def create(self, request):
        self.enter("create")
        for task in self.tasks.values():
            if task.request["clientToken"] == request["clientToken"]:
                require(task.request == request, "the token was used for another request")
                return {"quantumTaskArn": task.arn}
        if self.status != "ONLINE":
            raise Refusal("DeviceOfflineException", f"the device is {self.status}")
        action = json.loads(request["action"])
        arn = f"arn:aws:braket:us-east-1:{ACCOUNT}:quantum-task/{uuid.uuid4()}"
        fate = self.fates.pop(0) if self.fates else None
        task = StoredTask(
            arn, request, action.get("programs", [action]), "programs" in action, fate
        )
        self.validate(task)
        self.tasks[arn] = task
        self.enter("created")
        return {"quantumTaskArn": arn}

    def validate(self, task):
        actions, shots = self.capabilities["action"], task.request["shots"]
        if task.is_set:
            limits = actions.get(replies.PROGRAM_SET)
            require(limits, "program sets are not supported")
            require(len(task.programs) <= limits["maximumExecutables"], "too many programs")
            require(shots <= limits["maximumTotalShots"], "too many shots in the set")
            require(shots % len(task.programs) == 0, "shots do not divide among the programs")
        fewest, most = self.capabilities["service"]["shotsRange"]
        if "Debias" in task.request.get("deviceParameters", ""):
            fewest = self.capabilities["provider"]["errorMitigation"][replies.DEBIAS][
                "minimumShots"
            ]
        require(fewest <= shots // len(task.programs) <= most, "shots are out of range")
        for program in task.programs:
            gates, measured = qasm.parse(program["source"])
            names = {name for name, _, _ in gates}
            require(names <= set(actions[replies.PROGRAM]["supportedOperations"]), f"gates {names}")
            require(len(gates) <= 2000, "too many gates")
            require(max(measured) < self.capabilities["paradigm"]["qubitCount"], "too many qubits")

    def find(self, arn):
        if arn not in self.tasks:
            raise Refusal("ResourceNotFoundException", f"{arn} not found")
        return self.tasks[arn]

    def search(self):
        self.enter("search")
        found = [
            {"quantumTaskArn": arn, "outputS3Directory": task.directory}
            for arn, task in self.tasks.items()
        ]
        return {"quantumTasks": found}

    def get(self, arn):
        self.enter("get")
        task = self.find(arn)
        if task.status == "QUEUED" and not self.hold:
            self.run(task)
        reply = {
            "quantumTaskArn": arn,
            "status": task.status,
            "outputS3Directory": task.directory,
            **{key: task.request[key] for key in ("deviceArn", "shots", "outputS3Bucket")},
        }
        if task.status == "QUEUED":
            position = 7 + [t for t in self.tasks.values() if t.status == "QUEUED"].index(task)
            reply["queueInfo"] = {"queue": "QUANTUM_TASKS_QUEUE", "position": str(position)}
        if task.status == "FAILED":
            reply["failureReason"] = "an ion was lost"
        return reply

    def run(self, task):
        task.status = task.fate if task.fate in ("FAILED", "CANCELLED") else "COMPLETED"
        shots, readings = task.request["shots"] // len(task.programs), []
        for program in task.programs:
            gates, measured = qasm.parse(program["source"])
            frequencies = qasm.sample(gates, measured, shots, self.rng)
            readings.append({"measurementProbabilities": frequencies, "measuredQubits": measured})
        if callable(task.fate):
            task.fate(readings[-1])
        task.files = replies.result_files(task, readings)
        if isinstance(task.fate, str):
            task.files["results.json"] = task.fate

    def cancel(self, arn):
        self.enter("cancel")
        task = self.find(arn)
        if task.status != "QUEUED":
            raise Refusal("ConflictException", f"the task is {task.status}")
        task.status = "CANCELLED"
        return {"quantumTaskArn": arn, "cancellationStatus": "CANCELLING"}

    def get_object(self, key):
        self.enter("object")
        for task in self.tasks.values():
            if (path := key.removeprefix(f"{task.directory}/")) in task.files:
                return task.files[path]
        raise Refusal("NoSuchKey", key)


def require(condition, message):
    if not condition:
        raise Refusal("ValidationException", message)


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, braket = 200, {}, self.server.braket
        try:
            with braket.lock:
                braket.authorization = self.headers["Authorization"]
                reply = braket.answer(self.command, unquote(urlsplit(self.path).path), body)
        except Refusal as refusal:
            code, message = refusal.args
            status, headers = HTTP_STATUS[code], {"x-amzn-ErrorType": code}
            reply = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
            if "/braket/" in self.headers["Authorization"]:
                reply = {"message": message}
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = serve

    def log_message(self, *args):
        pass


@contextmanager
def stand_in(program_sets=False, capabilities=None, seed=0):
    """Serve a `Braket`, and point AWS's settings at it and the journal at a temporary folder."""
    capabilities = capabilities or replies.minimal_capabilities()
    if program_sets:
        capabilities["action"][replies.PROGRAM_SET] = replies.program_set_action()
    foreign = ("AWS_", "AMZN_", "BRAKET_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        server.braket = Braket(capabilities, seed)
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
