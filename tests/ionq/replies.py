"""The documents that Braket returns, cut down to what the SDK's schemas require."""

import json

GATES = "x y z h s si t ti v vi rx ry rz cnot swap xx yy zz"
PROGRAM, PROGRAM_SET = "braket.ir.openqasm.program", "braket.ir.openqasm.program_set"
DEBIAS = "braket.device_schema.error_mitigation.debias.Debias"


def document(name, **fields):
    return {"braketSchemaHeader": {"name": f"braket.{name}", "version": "1"}, **fields}


def minimal_capabilities():
    return document(
        "device_schema.ionq.ionq_device_capabilities",
        service={
            "executionWindows": [],
            "shotsRange": [100, 5000],
            "deviceCost": {"price": 0.08, "unit": "shot"},
        },
        action={
            PROGRAM: {
                "version": ["1"],
                "actionType": PROGRAM,
                "supportedOperations": GATES.split(),
                "supportedResultTypes": [{"name": "Sample", "observables": ["z"]}],
            }
        },
        paradigm={
            "qubitCount": 36,
            "nativeGateSet": ["GPI", "GPI2", "ZZ"],
            "connectivity": {"fullyConnected": True, "connectivityGraph": {}},
        },
        provider={
            "fidelity": {},
            "timing": {},
            "errorMitigation": {DEBIAS: {"minimumShots": 2500}},
        },
        deviceParameters={},
    )


def program_set_action():
    limits = {"maximumExecutables": 100, "maximumTotalShots": 100_000}
    return {"version": ["1"], "actionType": PROGRAM_SET, **limits}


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
            successfulShots=task.request["shots"],
            programMetadata=[{"executables": [{}]}] * len(readings),
            totalFailedExecutables=0,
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
