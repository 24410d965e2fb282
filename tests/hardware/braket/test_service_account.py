"""What the account and the device's calendar add: limits, reservations, buckets and sign-in."""

import hashlib
import json
import os
import signal

import pytest
import torch
from botocore import credentials, exceptions
from braket.aws import DirectReservation

import qtorch
from qtorch.backends import Braket, BudgetExceeded, DeviceLimitError, IonQ, ServiceError
from qtorch.hardware.braket.faults import with_retries
from qtorch.hardware.braket.queued import cancel_tasks
from tests.hardware.braket import service
from tests.hardware.braket.devices import ARNS
from tests.hardware.braket.service import interrupt, readings, task
from tests.hardware.braket.stand_in import ACCOUNT, KEYS, RATES, RESERVATION

braket = service.braket


@pytest.mark.parametrize(("may_search", "created"), [(True, 0), (False, 2)])
def test_the_accounts_limit_is_named_and_wastes_nothing(braket, may_search, created):
    braket.spending_limit, backend = 20, IonQ(100)
    braket.errors["limits"] = [] if may_search else ["AccessDeniedException"]
    with pytest.raises(ServiceError, match="account's own spending limit"):
        readings(backend, task(1), task(2), task(3))
    assert backend.spent.tasks == len(braket.tasks) == created
    braket.spending_limit = 24.90
    readings(backend, task(1), task(2), task(3))
    assert backend.spent.dollars == braket.bill == 24.90


def reservation():
    os.environ["AWS_DEFAULT_REGION"] = "us-east-1"
    return DirectReservation(ARNS["Forte-1"], RESERVATION)


def test_a_reservation_is_prepaid_and_has_its_own_limits(braket):
    layer, x = qtorch.FourierQNN(1, backend=IonQ(0, shots=10)), torch.zeros(1)
    braket.spending_limit = 0
    with reservation():
        assert layer.backend.device_spec.max_gates == 5000
        assert qtorch.estimate_cost(layer, x, layer.backend).dollars == 0
        layer(x)
        with pytest.raises(BudgetExceeded):
            readings(IonQ(0, "Forte-Enterprise-1"))
    with pytest.raises(DeviceLimitError, match="shots=10"):
        layer(x)
    assert (layer.backend.spent.dollars, layer.backend.spent.tasks, braket.bill) == (0, 1, 0)


def test_a_task_that_missed_its_reservation_is_held_to_the_cap(braket):
    braket.errors["create"] = ["InternalServiceException", "ExpiredTokenException"]
    backend = IonQ(0)
    with reservation(), pytest.raises(ServiceError):
        readings(backend)
    with pytest.raises(BudgetExceeded):
        readings(backend)
    backend.max_cost = 10
    readings(backend)
    assert backend.spent.dollars == braket.bill == 8.30


def test_a_paused_device_says_why_its_tasks_wait(braket, capsys):
    braket.status = "PAUSED"
    braket.hooks["get"] = lambda: braket.requests["get"] > 1 and setattr(braket, "status", "ONLINE")
    assert readings(IonQ(10))
    assert "paused (maintenance) until about 2030-01-0" in capsys.readouterr().err


@pytest.mark.parametrize(
    "folder",
    [
        "s3://my_results/tasks",
        "s3://amazon-braket-Mine",
        "s3://amazon-braket-" + "x" * 50,
        *(f"s3://amazon-braket-mine/{key}" for key in ("~me", "run#1", "a/../b", "é", "x" * 999)),
    ],
    ids=lambda folder: folder[:40],
)
def test_a_folder_that_braket_cannot_write_is_refused_at_once(folder):
    with pytest.raises(ValueError, match="s3_folder"):
        Braket(10, "Garnet", s3_folder=folder)


@pytest.mark.parametrize("tags", [{}, {"team": "true"}, {"AmazonBraket": "false"}])
def test_a_bucket_of_another_name_costs_nothing_until_it_is_tagged(braket, tags):
    braket.bucket_tags["our-lab"], backend = tags, IonQ(20, s3_folder="s3://our-lab/quantum")
    with pytest.raises(ServiceError, match="our-lab is neither"):
        readings(backend)
    assert backend.spent.dollars == braket.requests["create"] == 0
    braket.bucket_tags["our-lab"] = tags | {"AmazonBraket": "true"}
    assert readings(backend, task(1), task(2))
    assert (braket.bill, braket.requests["tags"]) == (16.60, 2)


def test_a_bucket_whose_tags_cannot_be_read_is_used_with_one_warning(braket, capsys):
    braket.bucket_tags["our-lab"] = {"AmazonBraket": "true"}
    braket.errors["tags"] = ["AccessDenied"] * 2
    assert readings(IonQ(20, s3_folder="s3://our-lab"), task(1), task(2))
    assert capsys.readouterr().err.count("s3:GetBucketTagging") == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [("AMZN_BRAKET_TASK_RESULTS_S3_URI", "s3://mine/x"), ("AMZN_BRAKET_OUT_S3_BUCKET", "mine")],
)
def test_a_bucket_from_the_sdks_settings_is_checked_too(braket, name, value):
    os.environ[name] = value.replace("mine", "Mine")
    with pytest.raises(ValueError, match=name):
        readings(IonQ(10))
    os.environ[name] = value
    with pytest.raises(ServiceError, match="mine is neither"):
        readings(IonQ(10))
    assert not braket.tasks


@pytest.mark.parametrize("bucket", ["amazon-braket-mine", "mine"])
def test_a_missing_bucket_costs_nothing(braket, bucket):
    braket.missing_buckets.add(bucket)
    with pytest.raises(ServiceError, match="does not exist"):
        readings(backend := IonQ(10, s3_folder=f"s3://{bucket}"))
    assert backend.spent.dollars == braket.bill == 0


@pytest.mark.parametrize("change", ["token expired", "request changed"])
def test_an_unconfirmed_task_is_found_when_its_token_no_longer_serves(braket, change):
    service.signal_at(braket, "created", 1, os.getpid, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        readings(IonQ(10))
    with braket.lock:
        (stored,) = braket.tasks.values()
    if change == "token expired":
        braket.tokens.clear()
    else:
        stored.request["tags"] = {"sdk": "older"}
        braket.errors["search"] = ["AccessDeniedException"]
        with pytest.raises(ServiceError, match="SearchQuantumTasks"):
            readings(IonQ(10))
    readings(IonQ(10))
    assert len(braket.tasks) == 1


def test_cancelling_keeps_to_the_services_rate(braket):
    braket.hold, braket.rates = True, RATES
    interrupt(braket, lambda: readings(IonQ(30), task(1), task(2), task(3)))
    assert [each.status.state for each in cancel_tasks()] == ["CANCELLED"] * 3


@pytest.fixture
def signed_in(braket, tmp_path):
    """The profile and the cached keys that `aws login` leaves."""
    session = f"arn:aws:iam::{ACCOUNT}:user/student"
    keys = dict.fromkeys(["accessKeyId", "secretAccessKey", "sessionToken"], "SIGNEDIN")
    token = dict.fromkeys(["refreshToken", "dpopKey", "clientId"], "unused")
    token["accessToken"] = keys | {"accountId": ACCOUNT, "expiresAt": "2999-01-01T00:00:00Z"}
    (tmp_path / f"{hashlib.sha256(session.encode()).hexdigest()}.json").write_text(
        json.dumps(token)
    )
    (tmp_path / "config").write_text(f"[default]\nlogin_session = {session}\n")
    os.environ["AWS_CONFIG_FILE"] = str(tmp_path / "config")
    os.environ["AWS_LOGIN_CACHE_DIRECTORY"] = str(tmp_path)
    for name in KEYS:
        del os.environ[name]
    return braket


def test_aws_login_works(signed_in):
    pytest.importorskip("awscrt")
    readings(IonQ(10))
    assert "SIGNEDIN" in signed_in.authorization


def test_aws_login_without_its_package_says_what_to_install(signed_in, monkeypatch):
    monkeypatch.setattr(credentials, "EC", None)
    with pytest.raises(ServiceError, match=r'pip install "botocore\[crt\]"'):
        readings(IonQ(10))


def refusal(code, message):
    return exceptions.ClientError({"Error": {"Code": code, "Message": message}}, "GetDevice")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (exceptions.ParamValidationError(report="Unknown parameter"), "Unknown parameter"),
        (exceptions.ConfigParseError(path="config"), "Unable to parse config file"),
        (exceptions.InvalidRetryModeError(provided_retry_mode="x", valid_modes=[]), "mode"),
        (refusal("InvalidSignatureException", "Signature expired: 20300101"), "clock"),
    ],
)
def test_other_faults_are_not_blamed_on_credentials(error, cause):
    def request():
        raise error

    with pytest.raises(ServiceError, match=cause) as explained:
        with_retries("look up a device", request)
    assert "credentials" not in str(explained.value)
