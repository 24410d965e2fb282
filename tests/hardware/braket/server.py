"""The HTTP side of the stand-in: from a signed request to an operation of `Braket`."""

import json
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

from tests.hardware.braket.rules import Refusal

HTTP_STATUS = {
    "AccessDenied": 403,
    "AccessDeniedException": 403,
    "ConflictException": 409,
    "DeviceOfflineException": 424,
    "DeviceRetiredException": 410,
    "ExpiredTokenException": 403,
    "InternalServiceException": 500,
    "NoSuchBucket": 404,
    "NoSuchKey": 404,
    "NoSuchTagSet": 404,
    "ResourceNotFoundException": 404,
    "ServiceQuotaExceededException": 402,
    "SlowDown": 503,
    "ThrottlingException": 429,
    "ValidationException": 400,
}


def answer(braket, method, path, query, body, region):
    _, kind, rest = [*path.split("/", 2), ""][:3]
    match method, kind:
        case "GET", "device":
            return braket.get_device(rest, region)
        case "POST", "quantum-tasks":
            return braket.search(json.loads(body), region)
        case "POST", "spending-limits":
            return braket.search_limits(json.loads(body))
        case "POST", "quantum-task":
            return braket.create(json.loads(body), region)
        case "GET", "quantum-task":
            return braket.get(rest, region)
        case "PUT", "quantum-task":
            return braket.cancel(rest.removesuffix("/cancel"), region)
        case "GET", bucket if query == "tagging":
            return braket.get_tags(bucket)
        case "GET", bucket:
            return braket.get_object(bucket, rest)
        case "PUT", bucket:
            return braket.create_bucket(bucket)
    return braket.identify()


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, braket = 200, {}, self.server.braket
        try:
            with braket.lock:
                braket.authorization = self.headers["Authorization"]
                region = re.search(r"/\d{8}/([^/]+)/", braket.authorization)[1]
                url = urlsplit(self.path)
                reply = answer(braket, self.command, unquote(url.path), url.query, body, region)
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

    def handle(self):
        with suppress(ConnectionError):  # Tests kill clients in the middle of a request.
            super().handle()

    do_GET = do_POST = do_PUT = serve

    def log_message(self, *args):
        pass
