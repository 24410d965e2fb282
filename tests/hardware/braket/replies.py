"""The results that Braket writes, cut down to what the SDK's schemas require."""

import json
from collections import Counter

PROGRAM, PROGRAM_SET = "braket.ir.openqasm.program", "braket.ir.openqasm.program_set"
DEBIAS = "braket.device_schema.error_mitigation.debias.Debias"


def document(name, version="1", **fields):
    return {"braketSchemaHeader": {"name": f"braket.{name}", "version": version}, **fields}


def reading(task, circuit, bits):
    """One program's shots. IonQ reports only how often each bit string came up."""
    if task.vendor != "ionq":
        return {"measurements": bits.tolist(), "measuredQubits": circuit.measured}
    counts = Counter(row.tobytes().decode() for row in bits.astype("uint8") + ord("0"))
    frequencies = {string: count / len(bits) for string, count in sorted(counts.items())}
    return {"measurementProbabilities": frequencies, "measuredQubits": circuit.measured}


def failure(retryable=True):
    """The fate of a program that fails within its set."""

    def fail(reading):
        reading.clear()
        reading["failureMetadata"] = {
            "failureReason": "drift" if retryable else "it cannot be compiled",
            "retryable": retryable,
            "category": "DEVICE" if retryable else "COMPILATION",
        }

    return fail


def result_files(task, readings):
    """A task's files in S3, by their path in its folder. A set's are spread over many."""
    identity = {"id": task.arn, "deviceId": task.request["deviceArn"]}
    if not task.is_set:
        result = document(
            "task_result.gate_model_task_result",
            taskMetadata={**identity, "shots": task.request["shots"]},
            additionalMetadata={"action": task.programs[0]},
            **readings[0],
        )
        return {"results.json": json.dumps(result)}
    failures = [each.get("failureMetadata", {}) for each in readings]
    files = {
        "results.json": document(
            "task_result.program_set_task_result",
            programResults=[f"programs/{k}/results.json" for k in range(len(readings))],
            taskMetadata="metadata.json",
            s3Location=[task.request["outputS3Bucket"], task.directory],
        ),
        "metadata.json": document(
            "task_result.program_set_task_metadata",
            requestedShots=task.request["shots"],
            successfulShots=task.shots_each * failures.count({}),
            programMetadata=[{"executables": [each]} for each in failures],
            totalFailedExecutables=sum(map(bool, failures)),
            **identity,
        ),
    }
    for k, (program, reading) in enumerate(zip(task.programs, readings, strict=True)):
        kind = "failure" if "failureMetadata" in reading else "result"
        files[f"programs/{k}/program.json"] = program
        files[f"programs/{k}/results.json"] = document(
            "task_result.program_result",
            executableResults=["executables/0.json"],
            source="program.json",
            additionalMetadata={},
        )
        files[f"programs/{k}/executables/0.json"] = document(
            f"task_result.program_set_executable_{kind}", inputsIndex=0, **reading
        )
    return {path: json.dumps(content) for path, content in files.items()}
