"""What the kernels cost to start, and what a second core gains. It needs two idle cores.

python -m benchmarks.kernels    writes docs/timings/kernels.md
"""

import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import torch

import qtorch
from benchmarks import circuits, wide
from benchmarks.__main__ import TIMINGS, figure

START = """
import time, pennylane, torch, qtorch
from benchmarks import circuits
def first_step(make):
    start = time.perf_counter()
    circuits.step(*make())()
    print(time.perf_counter() - start)
def layer(wires, depth):
    function, shapes, *_ = circuits.strongly_entangling(wires, depth)
    qnode = pennylane.QNode(function, pennylane.device("default.qubit"))
    return qtorch.TorchLayer(qnode, shapes), torch.rand(32, wires)
first_step(lambda: layer(2, 1))
first_step(lambda: layer(5, 20))
first_step(lambda: (qtorch.QSPKAN([4, 8, 1]), torch.rand(32, 4)))
"""


def first_steps(cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": cache, "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", START], env=environment, timeout=300)
    return [f"{figure(float(seconds))} s" for seconds in printed.split()]


def on_one_core_and_two(step):
    seconds = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        step()
        seconds.append(sorted(timeit.repeat(step, number=1, repeat=21))[10])
    one, two = seconds
    return f"{figure(1000 * one)} ms | {figure(1000 * two)} ms (**{figure(one / two)}×**)"


def main():
    with tempfile.TemporaryDirectory() as cache:
        compiling, cached = first_steps(cache), first_steps(cache)
    rows = ["a `TorchLayer`", "then another of 205 gates", "then a `QSPKAN`"]
    lines = [
        "| Building a layer, and its first step | first process | later ones |",
        "|---|---|---|",
    ]
    lines += [f"| {' | '.join(row)} |" for row in zip(rows, compiling, cached, strict=True)]
    lines += ["", "| A step | one core | two cores |", "|---|---|---|"]
    entangling = circuits.strongly_entangling
    for row, step in {
        "`TorchLayer`, 4 qubits, 65,536 rows": circuits.layer_step(
            True, partial(entangling, 4), 2**16
        ),
        "`TorchLayer`, 8 qubits, 4,096 rows": circuits.layer_step(
            True, partial(entangling, 8), 4096
        ),
        "`TorchLayer`, 12 qubits, 256 rows": circuits.layer_step(
            True, partial(entangling, 12), 256
        ),
        "a QNode, 20 qubits, one row": wide.on_pennylane(True, wide.rings, 20, torch.float32),
        "`QSPKANLayer`, 64 to 64, 65,536 rows": circuits.step(
            qtorch.QSPKANLayer(64, 64), torch.rand(2**16, 64)
        ),
    }.items():
        lines.append(f"| {row} | {on_one_core_and_two(step)} |")
    (TIMINGS / "kernels.md").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
