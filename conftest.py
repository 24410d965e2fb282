"""Settings for the tests and the doctests: seeded, on one thread, and away from AWS."""

import gc
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

# Subprocesses inherit these. Port 9 is closed, so a call that misses the stand-in fails at once.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "BRAKET_PRICE_OFFERS_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
}
REAL_ENVIRONMENT = dict(os.environ)
_journal = tempfile.TemporaryDirectory()
os.environ.update(OFFLINE, QTORCH_JOURNAL=_journal.name)
os.environ.update(OMP_NUM_THREADS="1", MPLBACKEND="agg")
torch.set_num_threads(1)

settings.register_profile("qtorch", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("qtorch")


def pytest_collection_finish():
    """Spare the garbage collector the millions of objects that torch and PennyLane keep."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _isolated():
    torch.manual_seed(0)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def _interruptible():
    """Let SIGINT raise KeyboardInterrupt, or a test that presses Ctrl-C would wait in vain.

    A shell leaves it ignored in background jobs, and so does Lightning after an interruption.
    """
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets and device replies that may lie beside the checkout."""
    folder = Path(__file__).resolve().parent.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared")
    return folder
