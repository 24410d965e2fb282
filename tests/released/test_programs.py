"""A run that the second release began asks for the same tasks today, so it finds them."""

import hashlib
import json
import os
from pathlib import Path

import pytest
import torch

import qtorch
from qtorch.hardware.braket.journal import Journal
from tests.hardware.braket.stand_in import stand_in
from tests.released.programs import CALLS, LAYERS, program_hash

HASHES = json.loads((Path(__file__).parents[1] / "fixtures" / "programs-v2.json").read_text())


@pytest.mark.parametrize("name", LAYERS)
def test_the_programs_are_the_released_ones(name):
    assert [program_hash(name, *call) for call in CALLS] == HASHES[name]


def test_the_journal_names_a_task_as_the_release_did():
    layer = qtorch.FourierQNN(1, repeats=1, depth=1, dtype=torch.float64)
    torch.nn.init.constant_(layer.weight, 0.25)
    with stand_in():
        layer.backend = qtorch.backends.IonQ(10, pack=False, s3_folder="s3://amazon-braket-a/b")
        layer(torch.ones(1, 1))
        [entry] = Journal().read().entries.values()
        place = os.environ["AWS_ENDPOINT_URL"], entry.device, "amazon-braket-a", "b"
    rank, shots, debias = 0, 100, False
    gates = [("ry", 0, 0.25), ("rz", 0, 1.5), ("ry", 0, 0.25)]
    text = repr((*place, rank, shots, debias)) + repr(gates)
    assert entry.key == hashlib.sha256(text.encode()).hexdigest()
