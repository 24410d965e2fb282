"""Each way in which AWS can let a call down."""

import itertools
import json
import os
import pickle
import traceback
from contextlib import nullcontext
from pathlib import Path

import pytest

from qtorch.backends import IonQ, ServiceError, TaskFailed
from qtorch.hardware.braket import faults, submission
from qtorch.hardware.braket.queued import cancel_tasks, list_tasks
from tests.hardware.braket import replies, service
from tests.hardware.braket.service import days_later, interrupt, readings, task
from tests.hardware.braket.stand_in import KEYS, stand_in

braket = service.braket


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses that were asked for, which take no time."""
    asked = []
    monkeypatch.setattr(faults.time, "sleep", asked.append)
    return asked


def edit(**fields):
    return lambda reading: reading.update(fields)


BAD_FATES = {
    "failed": "FAILED",
    "no outcomes": edit(measurementProbabilities={}),
    "uneven strings": edit(measurementProbabilities={"0" * 8: 0.5, "1" * 7: 0.5}),
    "a rare short string": edit(measurementProbabilities={"0" * 8: 0.999, "1": 0.001}),
    "short strings": edit(measurementProbabilities={"0" * 7: 1.0}),
    "lost probability": edit(measurementProbabilities={"0" * 8: 0.5}),
    "not a number": edit(measurementProbabilities={"0" * 8: float("nan")}),
    "too few shots": edit(measurements=[[0] * 8] * 3),
}


@pytest.mark.parametrize("fate", BAD_FATES.values(), ids=BAD_FATES)
def test_a_bad_task_is_retried_once_and_then_named(braket, fate):
    braket.fates = [fate] * 3
    backend = IonQ(100)
    with pytest.raises(TaskFailed) as failure:
        readings(backend)
    assert all(arn in str(failure.value) for arn in braket.tasks)
    assert backend.spent.dollars == braket.bill == 16.60


@pytest.mark.parametrize(
    "fate",
    [
        "<html>",
        "{}",
        json.dumps(replies.document("task_result.gate_model_task_result", "2")),
        edit(measuredQubits=[*range(1, 9)]),
        edit(measurementProbabilities={"2" * 8: 1.0}),
    ],
)
def test_a_result_that_is_not_understood_is_kept_until_it_is(braket, fate):
    braket.fates, backend = [fate], IonQ(100)
    for each in (backend, backend, IonQ(100)):
        with pytest.raises(TaskFailed, match="kept, and not bought again"):
            readings(each)
    (stored,) = braket.tasks.values()
    assert [each.arn for each in list_tasks()] == [stored.arn]
    stored.fate = None
    braket.run(stored)
    assert readings(backend)
    assert braket.bill == 8.30


def test_only_the_task_that_failed_is_retried(braket):
    braket.fates = [None, "FAILED"]
    assert len(readings(IonQ(100), task(1), task(2))) == 2
    assert len(braket.tasks) == 3


def test_a_result_missing_from_s3_is_retried(braket):
    braket.errors["object"] = ["NoSuchKey"]
    readings(IonQ(20))
    assert len(braket.tasks) == 2


@pytest.mark.parametrize(
    ("fate", "cap", "reason"), [("FAILED", 10, "ion"), ("CANCELLED", 99, "canc")]
)
def test_no_retry_passes_the_cap_or_undoes_a_cancellation(braket, fate, cap, reason):
    braket.fates = [fate]
    with pytest.raises(TaskFailed, match=reason) as failure:
        readings(IonQ(cap))
    (arn,) = braket.tasks
    assert arn in str(failure.value)
    assert readings(IonQ(cap))


def test_the_siblings_of_a_failed_task_are_named_and_kept(braket):
    braket.fates = ["CANCELLED"]
    backend = IonQ(100)
    with pytest.raises(TaskFailed) as failure:
        readings(backend, task(1), task(2))
    assert list(braket.tasks)[1] in failure.value.__notes__[0]
    readings(backend, task(1), task(2))
    assert len(braket.tasks) == 3


def test_qubits_reported_in_another_order_are_put_back(braket):
    braket.fates = [
        edit(measurementProbabilities={"1" + "0" * 7: 1}, measuredQubits=[2, 0, 1, *range(3, 8)])
    ]
    assert readings(IonQ(10)) == [([[0, 0, 1, 0, 0, 0, 0, 0]], [1.0])]


def test_throttling_is_waited_out_everywhere(braket, pauses):
    for operation in ("device", "create", "get"):
        braket.errors[operation] = ["ThrottlingException"] * 25
    braket.errors["object"] = ["SlowDown"] * 12
    readings(IonQ(10))
    assert not any(braket.errors.values())
    assert len(braket.tasks) == 1
    assert pauses[:25] == sorted(pauses[:25]) != [pauses[0]] * 25


def test_a_lost_reply_creates_no_second_task(braket):
    braket.errors["created"] = ["InternalServiceException"]
    readings(IonQ(10))
    assert (braket.requests["create"], len(braket.tasks)) == (2, 1)


def test_a_task_that_may_exist_stays_charged_and_is_found_again(braket):
    braket.errors["created"] = ["InternalServiceException"]
    braket.errors["create"] = [None] + ["InternalServiceException"] * 100
    backend = IonQ(10)
    with pytest.raises(ServiceError, match="not answering"):
        readings(backend)
    assert backend.spent.dollars == braket.bill == 8.30
    assert [each.arn for each in list_tasks()] == list(braket.tasks)
    braket.errors["search"] = ["AccessDeniedException"]
    assert "UNCONFIRMED" in str(cancel_tasks()[0])
    braket.errors.clear()
    readings(backend)
    assert len(braket.tasks) == 1


def test_a_rejected_task_takes_its_siblings_out_of_the_queue(braket):
    braket.errors["create"] = [None, "ValidationException"]
    backend = IonQ(100)
    with pytest.raises(ServiceError, match="ValidationException"):
        readings(backend, task(1), task(2), task(3))
    assert [each.status for each in braket.tasks.values()] == ["CANCELLED"]
    assert backend.spent.tasks == 1


def test_an_offline_device_costs_nothing(braket):
    braket.status, backend = "OFFLINE", IonQ(10)
    with pytest.raises(ServiceError, match="offline"):
        readings(backend)
    assert backend.spent.dollars == braket.requests["create"] == 0


def test_tasks_queue_together_and_polls_slow_down(braket, pauses, monkeypatch, capsys):
    monkeypatch.setattr(submission, "time", Clock(pauses))
    braket.hooks["get"] = lambda: setattr(braket, "hold", sum(pauses) < 600)
    readings(IonQ(20), task(1), task(2))
    assert pauses == sorted(pauses)
    assert (pauses[0], pauses[-1]) == (0.05, 30)
    assert capsys.readouterr().err.splitlines() == [
        "IonQ Forte-1: 0 of 2 tasks done, next at queue position 7",
        "IonQ Forte-1: 2 of 2 tasks done",
    ]


class Clock:
    def __init__(self, pauses):
        self.sleep, self.monotonic = pauses.append, lambda: sum(pauses)


def test_ctrl_c_says_what_is_queued_and_the_queue_can_be_emptied(braket, capsys):
    braket.hold, backend = True, IonQ(20)
    interrupt(braket, lambda: readings(backend, task(1), task(2)))
    said = capsys.readouterr().err
    assert all(words in said for words in [*braket.tasks, "resume", "qtorch tasks cancel"])
    first, second = braket.tasks
    assert [str(each) for each in list_tasks()] == [
        f"{first}  QUEUED at position 7  $8.30",
        f"{second}  QUEUED at position 8  $8.30",
    ]
    with pytest.raises(ServiceError, match="no unfinished task"):
        cancel_tasks([first, "a typing slip"])
    assert [each.arn for each in cancel_tasks([second])] == [second]
    braket.errors["cancel"] = ["ThrottlingException"] * 5
    assert [each.status.state for each in cancel_tasks()] == ["CANCELLED"]
    assert {each.status for each in braket.tasks.values()} == {"CANCELLED"}
    assert list_tasks() == []


@pytest.mark.parametrize("polls_before", [0, 1])
def test_a_resumed_task_is_replaced_only_if_it_was_cancelled_beforehand(braket, polls_before):
    braket.hold = True
    interrupt(braket, lambda: readings(IonQ(20)))
    (queued,), polls = braket.tasks.values(), itertools.count()

    def cancel():
        if next(polls) == polls_before:
            queued.status, braket.hold = "CANCELLED", False

    with braket.lock:
        braket.hooks["get"] = cancel
    with pytest.raises(TaskFailed) if polls_before else nullcontext():
        readings(IonQ(20))
    assert len(braket.tasks) == 2 - polls_before


def test_a_new_task_that_is_slow_to_appear_is_waited_for(braket):
    braket.errors["get"] = ["ResourceNotFoundException"] * 10
    readings(IonQ(20))
    assert len(braket.tasks) == 1


def test_an_unknown_task_is_neither_forgotten_nor_replaced_until_it_has_expired(braket):
    interrupt(braket, lambda: readings(IonQ(20)))
    with braket.lock:
        braket.tasks.clear()
    assert [each.status.state for each in cancel_tasks() + list_tasks()] == ["UNKNOWN"] * 2
    with days_later(1), pytest.raises(ServiceError, match="account that created it"):
        readings(IonQ(20))
    assert not braket.tasks
    with days_later(91):
        assert readings(IonQ(20))


def test_a_running_task_is_reported_as_not_cancelled(braket):
    braket.hold = True
    interrupt(braket, lambda: readings(IonQ(10)))
    next(iter(braket.tasks.values())).status = "RUNNING"
    assert [each.status.state for each in cancel_tasks()] == ["RUNNING"]


def test_cancelling_takes_finished_tasks_off_the_list_and_keeps_their_results(braket):
    interrupt(braket, lambda: readings(IonQ(10)))
    assert [each.status.state for each in cancel_tasks()] == ["COMPLETED"]
    assert list_tasks() == []
    readings(IonQ(10))
    assert len(braket.tasks) == 1


@pytest.mark.parametrize("zeros", [75, 55])
def test_shots_in_order_are_read_even_if_a_few_are_lost(braket, zeros):
    braket.fates = [edit(measurements=[[1] + [0] * 7] * 25 + [[0] * 8] * zeros)]
    [(bits, frequencies)] = IonQ(10).execute([task()])
    assert frequencies @ bits == pytest.approx([25 / (25 + zeros)] + [0] * 7)


def test_missing_credentials_get_a_plain_message(braket):
    for name in KEYS:
        del os.environ[name]
    with pytest.raises(ServiceError, match=r"credentials.*aws configure"):
        readings(IonQ(10))
    assert not braket.requests


def test_a_missing_profile_gets_a_plain_message(braket):
    os.environ["AWS_PROFILE"] = "absent"
    with pytest.raises(ServiceError, match="AWS_PROFILE"):
        readings(IonQ(10))


@pytest.mark.parametrize("region", [None, "eu-west-2"])
def test_the_devices_own_region_is_used_whatever_is_configured(braket, region):
    if region:
        os.environ.update(AWS_REGION=region, AWS_DEFAULT_REGION=region)
    readings(IonQ(10))
    assert "us-east-1" in next(iter(braket.tasks.values())).request["outputS3Bucket"]


def test_a_given_s3_folder_needs_no_bucket_permissions(braket):
    readings(IonQ(10, s3_folder="s3://amazon-braket-mine/runs/"))
    assert next(iter(braket.tasks.values())).directory.startswith("runs/")
    assert braket.requests["identity"] == braket.requests["bucket"] == 0


@pytest.mark.parametrize(
    ("operation", "code", "advice"),
    [
        ("device", "AccessDeniedException", "IAM policy"),
        ("bucket", "AccessDenied", "IAM policy"),
        ("create", "AccessDeniedException", "IAM policy"),
        ("object", "AccessDenied", "IAM policy"),
        ("get", "ExpiredTokenException", "expired"),
        ("create", "ServiceQuotaExceededException", "Quota"),
    ],
)
def test_a_refusal_is_explained_and_mending_it_costs_nothing_more(braket, operation, code, advice):
    braket.errors[operation], backend = [code], IonQ(10)
    with pytest.raises(ServiceError, match=advice):
        readings(backend)
    readings(backend)
    assert backend.spent.dollars == braket.bill == 8.30


@pytest.mark.parametrize("programs", [1, 2])
def test_credentials_renewed_after_they_expired_are_used(programs):
    with stand_in(program_sets=True) as braket:
        readings(backend := IonQ(40), task(programs=programs))
        braket.errors["get"] = ["ExpiredTokenException"]
        with pytest.raises(ServiceError, match="expired"):
            readings(backend, task(programs=programs))
        os.environ["AWS_ACCESS_KEY_ID"] = "RENEWED"
        readings(backend, task(programs=programs))
        assert "RENEWED" in braket.authorization
        assert len(braket.tasks) == 2


def test_no_credential_is_written_pickled_or_printed(braket, capsys):
    braket.fates, backend = [None, "FAILED"], IonQ(20)
    readings(backend)
    with pytest.raises(TaskFailed) as failure:
        readings(backend)
    texts = [repr(backend), *capsys.readouterr(), *traceback.format_exception(failure.value)]
    files = [path.read_bytes() for path in Path(os.environ["QTORCH_JOURNAL"]).iterdir()]
    everything = b"".join([pickle.dumps(backend), *files, *map(str.encode, texts)])
    assert next(iter(braket.tasks)).encode() in everything
    assert not any(secret.encode() in everything for secret in KEYS.values())
