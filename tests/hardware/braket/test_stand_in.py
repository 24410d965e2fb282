"""The stand-in is as strict as Braket. These tests reach it through the SDK alone."""

import math

import boto3
import pytest
from botocore.exceptions import ClientError
from braket.aws import AwsDevice, AwsSession
from braket.circuits import Circuit
from braket.program_sets import ProgramSet

from tests.hardware.braket import replies
from tests.hardware.braket.devices import ARNS, RETIRED
from tests.hardware.braket.stand_in import RESERVATION, stand_in

FOLDER = ("amazon-braket-mine", "tasks")


@pytest.fixture(scope="module")
def served():
    with stand_in(program_sets=True) as braket:
        session = AwsSession(boto3.Session(region_name="us-east-1"))
        yield braket, {name: AwsDevice(arn, session) for name, arn in ARNS.items()}


def run(device, work, shots=100, folder=FOLDER, **options):
    return device.run(work, folder, shots=shots, poll_interval_seconds=0.001, **options)


def verbatim(circuit):
    return Circuit().add_verbatim_box(circuit)


@pytest.mark.parametrize("name", [name for name in ARNS if name not in RETIRED])
def test_the_sdk_reads_each_device_and_its_results(served, name):
    braket, devices = served
    before, price = braket.bill, devices[name].properties.service.deviceCost.price
    circuit = Circuit().h(0).cnot(0, 2).rx(1, math.pi)
    assert set(run(devices[name], circuit).result().measurement_counts) == {"010", "111"}
    braket.fates = [{0: replies.failure(retryable=False)}]
    failed, good = run(devices[name], ProgramSet([circuit] * 2), 200).result()
    assert not failed[0].failureMetadata.retryable
    assert set(good[0].counts) == {"010", "111"}
    assert braket.bill - before == pytest.approx(0.6 + 300 * price)


def test_a_verbatim_program_is_measured_under_its_labels(served):
    circuit = verbatim(Circuit().prx(20, math.pi, 0.3).cz(20, 16))
    result = run(served[1]["Garnet"], circuit).result()
    assert (result.measured_qubits, result.measurement_counts) == ([20, 16], {"10": 100})


@pytest.mark.parametrize(
    ("name", "work", "shots", "reason"),
    [
        ("Forte-1", Circuit().x(0), 99, "shots"),
        ("Forte-1", Circuit().i(0), 100, "gates"),
        ("Forte-1", Circuit().x(36), 100, "qubits"),
        ("Forte-1", Circuit(Circuit().x(0).instructions * 2001), 100, "gates"),
        ("Forte-1", ProgramSet([Circuit().x(0)] * 101), 10_100, "programs"),
        ("Harmony", Circuit().x(0), 100, "Retired"),
        ("Ibex-Q1", ProgramSet([Circuit().x(0)] * 6), 12_000, "shots in the set"),
        ("Cepheus-1-108Q", Circuit().zz(0, 1, 0.1), 100, "gates"),
        ("Cepheus-1-108Q", verbatim(Circuit().rz(8, 0.1)), 100, "no qubits"),
        ("Cepheus-1-108Q", verbatim(Circuit().rx(0, 0.1)), 100, "native rx"),
        ("Garnet", verbatim(Circuit().prx(0, 0.1, 0)), 100, "no qubits"),
        ("Garnet", verbatim(Circuit().cz(2, 3)), 100, "not connected"),
        ("Emerald", verbatim(Circuit().rx(1, 0.1)), 100, "gates"),
    ],
)
def test_what_a_device_cannot_run_is_refused(served, name, work, shots, reason):
    with pytest.raises(ClientError, match=reason):
        run(served[1][name], work, shots)


def test_a_device_exists_only_in_its_region(served):
    with pytest.raises(ClientError, match="ResourceNotFound"):
        served[1]["Forte-1"].aws_session.get_device(ARNS["Garnet"])


def test_a_token_stands_for_one_request(served):
    braket, devices = served
    task = braket.tasks[run(devices["Forte-1"], Circuit().x(0)).id]
    create = devices["Forte-1"].aws_session.create_quantum_task
    assert create(**task.request) == task.arn
    with pytest.raises(ClientError, match="ConflictException"):
        create(**task.request | {"shots": 200})


def test_results_need_a_braket_bucket_and_a_plain_key(served):
    device = served[1]["Forte-1"]
    assert run(device, Circuit().x(0), folder=("mine", "tasks")).state() == "FAILED"
    with pytest.raises(ClientError, match="prefix"):
        run(device, Circuit().x(0), folder=("amazon-braket-mine", "~/tasks"))


def test_cancelling_can_end_in_a_result(served, monkeypatch):
    braket, devices = served
    task = run(devices["Forte-1"], Circuit().x(0))
    monkeypatch.setattr(braket, "cancelling", "COMPLETED")
    task.cancel()
    assert braket.tasks[task.id].status == "CANCELLING"
    assert task.state() == "COMPLETED"


def test_a_reservation_is_prepaid_and_outside_the_spending_limit(served, monkeypatch):
    braket, devices = served
    monkeypatch.setattr(braket, "spending_limit", 1)
    monkeypatch.setattr(braket, "status", "PAUSED")
    with pytest.raises(ClientError, match=r"ValidationException.*spending limit"):
        run(devices["Forte-1"], Circuit().x(0))
    task = run(devices["Forte-1"], Circuit().x(0), shots=1, reservation_arn=RESERVATION)
    assert (task.state(), braket.tasks[task.id].price) == ("COMPLETED", 0)
