"""What the environment of an Amazon Braket Hybrid Job says.

A job's container is thrown away. Only its checkpoint folder is handed to a job that continues it.
"""

import hashlib
import os
import uuid

DEVICE_VARIABLE = "AMZN_BRAKET_DEVICE_ARN"


def device() -> str:
    """The ARN of the device on which the job has priority. Empty outside a job."""
    return os.getenv(DEVICE_VARIABLE, "")


def checkpoint_folder() -> str:
    """The folder that outlives the job. Empty outside a job."""
    return os.getenv("AMZN_BRAKET_CHECKPOINT_DIR", "")


def current() -> str:
    """An id of the job that this process runs in. Empty outside a job."""
    if not (name := os.getenv("AMZN_BRAKET_JOB_NAME")):
        return ""
    # Two jobs may have the same name. Their tokens differ, but a token must not be stored.
    return hashlib.sha256(f"{name} {os.getenv('AMZN_BRAKET_JOB_TOKEN')}".encode()).hexdigest()[:16]


def new_run_id() -> str:
    """An id for a run in the journal, from which `of_run` tells the job that it began in."""
    return f"{current()}/{uuid.uuid4()}".removeprefix("/")


def of_run(run_id: str) -> str:
    """The id of the job in which a run began. Empty if it began outside one."""
    return run_id.rpartition("/")[0]
