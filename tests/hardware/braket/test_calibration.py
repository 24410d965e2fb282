"""A figure of 0 in a device's reply is a benchmark that was not taken."""

import pytest

from qtorch.hardware.compiler.placement import place_copies
from qtorch.hardware.reply import read_reply
from qtorch.ir.gates import Gate
from tests.hardware.braket import devices

GRAPH = devices.lattice(devices.CEPHEUS_ROWS, first=0, missing=[8])


def cepheus(**figures):
    reply = devices.cepheus() | {"standardized": devices.lattice_calibration(GRAPH, **figures)}
    return read_reply(reply, "Cepheus")


def test_the_isolated_benchmark_counts_where_the_simultaneous_one_was_not_taken():
    spec = cepheus(RANDOMIZED_BENCHMARKING=0.999, SIMULTANEOUS_RANDOMIZED_BENCHMARKING=0.0)
    assert spec.gate_fidelity(0) == spec.one_qubit_fidelity == 0.999
    assert place_copies((Gate("cnot", (0, 1)),), 2, spec, False)


@pytest.mark.parametrize(("up", "down", "fidelity"), [(0.02, 0.04, 0.97), (0.0, 0.04, 0.98)])
def test_the_flips_count_where_the_readout_was_not_measured(up, down, fidelity):
    spec = cepheus(READOUT=0.0, READOUT_ERROR_0_TO_1=up, READOUT_ERROR_1_TO_0=down)
    assert spec.reading_fidelity(0) == pytest.approx(fidelity)


def test_a_qubit_or_coupler_without_any_figure_takes_the_median_and_a_broken_one_does_not():
    reply = devices.cepheus()
    kinds = ["RANDOMIZED_BENCHMARKING", "READOUT", "READOUT_ERROR_0_TO_1", "READOUT_ERROR_1_TO_0"]
    blank = devices.lattice_calibration(GRAPH, **dict.fromkeys(kinds, 0.0))
    calibration = reply["standardized"]
    calibration["oneQubitProperties"]["0"] = blank["oneQubitProperties"]["0"]
    for pair, fidelity in {"0-1": 0.0, "1-2": 0.5}.items():
        figures = [{"gateName": "CZ", "fidelity": fidelity}]
        calibration["twoQubitProperties"][pair] = {"twoQubitGateFidelity": figures}
    spec = read_reply(reply, "Cepheus")
    assert (spec.gate_fidelity(0), spec.reading_fidelity(0)) == (0.998, 0.96)
    assert (spec.gate_fidelity(0, 1), spec.gate_fidelity(1, 2)) == (0.99, 0.5)


def test_a_mean_that_was_not_measured_gives_way_to_the_next():
    reply = devices.forte(False)
    reply["provider"]["fidelity"]["2Q"]["mean"] = 0.0
    reply["standardized"]["twoQubitGateFidelity"][:0] = [{"fidelity": 0.0}]
    assert read_reply(reply, "Forte-1").two_qubit_fidelity == 0.9927
