"""AWS errors: which are retried, and how the others are explained to the user."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_THROTTLED = {"ThrottlingException", "Throttling", "TooManyRequestsException", "SlowDown"}
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "IncompleteSignatureException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_SIGN_IN = (
    "Run `aws login`, `aws sso login` or `aws configure`, or set AWS_PROFILE to a profile that "
    "works."
)
ACCOUNT_LIMIT = (
    "That is the AWS account's own spending limit, and not max_cost. Raise it in the Braket "
    "console and run the call again."
)
_LONGEST_PAUSE = 5.0


class ServiceError(RuntimeError):
    """AWS refused a request or could not be reached, or the journal cannot be used.

    Examples:
        >>> def predict(model, x):
        ...     try:
        ...         return model(x)
        ...     except ServiceError as error:  # Calling again picks up the tasks that exist.
        ...         print(error.code, error)
    """

    #: AWS's name for the refusal, if it was one.
    code = ""


class TaskFailed(ServiceError):
    """A task failed, was cancelled or returned an unreadable result. The message names its ARN.

    Examples:
        >>> issubclass(TaskFailed, ServiceError)  # So one `except` clause catches both.
        True
    """


class Refused(ServiceError):
    """AWS answered a request with a refusal, so the request had no effect."""


def with_retries(action: str, request: Callable[[], T], max_outage: float = 3.0) -> T:
    """Make a request that is safe to repeat, and explain its failure in plain words.

    Throttled requests are retried without limit. Botocore's errors are never chained, and those
    about credentials are never quoted, because they can hold parts of a key.

    Args:
        action: What the request does, to follow "could not".
        request: The call to the SDK.
        max_outage: Seconds for which to keep retrying after lost connections and server errors.
    """
    from botocore import exceptions as boto

    lost = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
    pause, outage = 0.05, 0.0
    while True:
        try:
            return request()
        except boto.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
            trouble = None if code in _THROTTLED or status == 429 else code
            if trouble is not None and status < 500:
                message = error.response.get("Error", {}).get("Message", "")
                # If an earlier reply was lost, that attempt may have taken effect: not `Refused`.
                refusal = (ServiceError if outage else Refused)(
                    f"Could not {action}: {_explain(code, message)}"
                )
                refusal.code = code
                raise refusal from None
        except lost as error:
            trouble = type(error).__name__
        except boto.BotoCoreError as error:
            raise ServiceError(f"Could not {action}: {_explain_locally(error)}") from None
        if trouble is not None:
            if outage >= max_outage:
                raise ServiceError(
                    f"Could not {action}: AWS is not answering ({trouble}). Check the network "
                    "and try again."
                )
            outage += pause
        time.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_PAUSE)


def _explain(code: str, message: str) -> str:
    """Why AWS refused a request, and what to do."""
    if code == "RequestTimeTooSkewed" or re.match("Signature (expired|not yet current)", message):
        return f"this machine's clock is too far from AWS's ({code}). Set it right."
    if code in _BAD_CREDENTIALS:
        return f"the AWS credentials are wrong or expired ({code}). {_SIGN_IN}"
    if code.startswith("AccessDenied"):
        return (
            f"these AWS credentials lack permission ({message}). Attach the IAM policy "
            "AmazonBraketFullAccess or the smaller one in qtorch's hardware guide, and enable "
            "third-party devices in the Braket console."
        )
    advice = f" {ACCOUNT_LIMIT}" if re.search("spending.?limit", message, re.IGNORECASE) else ""
    return f"{message} ({code}).{advice}"


def _explain_locally(error: Exception) -> str:
    """Why botocore could not make a request, and what to do."""
    from botocore import exceptions as boto

    name = type(error).__name__
    if isinstance(error, boto.MissingDependencyException):
        return 'these credentials need a package that is missing. Run: pip install "botocore[crt]"'
    if isinstance(error, boto.ProfileNotFound) or re.search("Credential|Token|SSO|Login|MFA", name):
        return f"no usable AWS credentials were found ({name}). {_SIGN_IN}"
    return f"{error} ({name})."
