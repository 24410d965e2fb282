"""Models on a device that stands in for CUDA or, without float64, for Apple's MPS."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import qtorch
from qtorch.simulator import placement


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older torch has no devices in Python")
@pytest.mark.parametrize("has_float64", ["yes", "no"])
def test_on_the_stand_in(has_float64):
    checks = str(Path(__file__).with_name("checks.py"))
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--tb=short", "-p", "no:cacheprovider", checks],
        env=os.environ | {"STAND_IN_FLOAT64": has_float64},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("place", ["auto", "cpu"])
def test_work_stays_in_a_cuda_graph_and_in_its_warm_up(monkeypatch, place):
    monkeypatch.setattr(placement, "float64_device", lambda device: device)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda device: "default")
    for stream in ("default", "side"):
        with (
            mock.patch("torch.cuda.current_stream", return_value=stream),
            qtorch.simulate_on(place),
        ):
            assert placement.goes_to_cpu(torch.device("cuda"), 16) == (stream == "default")


def test_an_unknown_place_is_refused():
    with pytest.raises(ValueError, match="'gpu'"):
        qtorch.simulate_on("gpu")
    assert qtorch.simulate_on.chosen == "auto"
