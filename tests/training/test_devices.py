"""`qtorch devices`, and training on any vendor's emulator."""

import re
import subprocess
import sys

import pytest

from benchmarks.hardware import train_top_hat
from tests.training.commands import bills, refusal, succeed, train

PRICES = {
    "Forte-1": 0.08,
    "Forte-Enterprise-1": 0.08,
    "Ibex-Q1": 0.0235,
    "Garnet": 0.00145,
    "Emerald": 0.0016,
    "Cepheus-1-108Q": 0.000425,
}


def cells(out):
    return {words[0]: words[1:] for line in out.splitlines() if (words := line.split())}


def test_the_list_has_every_price_and_loads_neither_torch_nor_aws():
    script = (
        "import sys; from qtorch.training.command import main; main(['devices'])\n"
        "assert not {'torch', 'boto3', 'braket'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert not result.returncode, result.stderr
    assert {name: float(cells(result.stdout)[name][5]) for name in PRICES} == PRICES


def test_a_checkpoint_is_priced_and_scored_on_each_device():
    run = train("runs", "--trainer.max_epochs 40")
    table = cells(succeed("devices --ckpt_path", run.best, "--backend.shots 3000").out)
    exact = float(table["exact"][0])
    assert exact == pytest.approx(run.scores["model"]["r2"], abs=1e-4)
    # Nine nodes of two qubits take one program, or two on Garnet's eight seats.
    for name in set(PRICES) - {"Ibex-Q1"}:
        dollars = 0.30 + 3000 * PRICES[name] * (2 if name == "Garnet" else 1)
        assert float(table[name][0][1:]) == pytest.approx(dollars, abs=0.006)
    assert exact - 0.15 < float(table["Cepheus-1-108Q"][2]) < float(table["Forte-1"][2])
    assert table["Ibex-Q1"] == ["-"] * 3
    assert "2,000." in table["Ibex-Q1:"]


def test_one_device_scores_classes_on_a_given_table(classification, flowers):
    out = succeed(
        "devices --backend.device garnet --ckpt_path", classification.best, "--data.path", flowers
    ).out
    assert cells(out)["device"] == ["cost", "tasks", "AUC", "accuracy"]
    assert set(PRICES) & set(cells(out)) == {"Garnet"}
    assert float(cells(out)["Garnet"][2]) == pytest.approx(float(cells(out)["exact"][0]), abs=0.1)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("devices --backend.shots 5", "--ckpt_path"),
        ("fit --backend.name emulator", "--backend.device"),
        ("fit --backend.name braket --backend.device Garnet", "--backend.max_cost"),
        ("fit --backend.name emulator --backend.device Granet", "'Garnet'"),
    ],
)
def test_mistakes_are_explained(command, words):
    assert words in refusal(command)


def test_the_default_fit_on_cepheus_is_affordable():
    out = succeed("fit --backend.name emulator --backend.device cepheus --estimate_only").out
    assert "on Cepheus-1-108Q" in out
    assert float(re.match(r"\$([\d.]+) ", bills(out)[0])[1]) < 150


def test_the_top_hat_is_learnt_from_measured_gradients_for_under_150_dollars():
    r2, dollars = train_top_hat(seed=0, options=[])
    assert r2 > 0.85
    assert dollars < 150
