"""Each row of the table of operations agrees with torch, in every executor."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from qtorch.ir.expressions import Graph, Leaf
from qtorch.ir.gates import RY, Gate
from qtorch.ir.operations import OPERATIONS
from qtorch.ir.traced_circuit import Basis, Readout, TracedCircuit
from qtorch.simulator.autograd import tensor_type
from qtorch.simulator.engine import EXECUTORS
from qtorch.simulator.executor import PlanRun
from qtorch.simulator.statevector.state_plan import plan_readouts

ROWS = [each for each in OPERATIONS.values() if each.arity]


def cosine_of(operation, executor, arguments):
    """<Z> after RY(operation(a, b) + a), for `(rows, 2)` arguments."""
    graph = Graph()
    a, b = graph[graph.entry(0, 0)], graph[graph.entry(0, 1)]
    angle = operation(*[a, b][: operation.arity]) + a
    z = Basis((), (Readout((0,), True, ((0, 1, 1.0),)),))
    gates = (Gate(RY, (0,), angle.node),)
    circuit = TracedCircuit((Leaf(True, 2),), tuple(graph.nodes), None, gates, (z,), outputs=1)
    rows = len(arguments)
    run = PlanRun(plan_readouts(circuit), rows, 1, (rows,), torch.float64)
    return executor.prepare(run, [tensor_type(arguments)])(arguments)


def with_two_derivatives(values, arguments):
    (first,) = torch.autograd.grad(values.sum(), arguments, create_graph=True)
    options = {"retain_graph": True}
    return values, first, *(torch.autograd.grad(c.sum(), arguments, **options)[0] for c in first.T)


@pytest.mark.parametrize("executor", EXECUTORS, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("operation", ROWS, ids=repr)
def test_values_and_two_derivatives_are_torchs(operation, executor):
    arguments = (0.05 + 0.9 * torch.rand(40, 2, dtype=torch.float64)).requires_grad_()
    a, b = arguments.T
    expected = torch.cos(operation.on_tensors(*[a, b][: operation.arity]) + a)
    found = cosine_of(operation, executor, arguments)
    assert_close(with_two_derivatives(found, arguments), with_two_derivatives(expected, arguments))


NEW_OPERATION = """
import math, pennylane as qml, torch, qtorch
from qtorch.ir.operations import SQRT, define
{row}

@qml.qnode(qml.device("default.qubit"))
def circuit(inputs):
    qml.RY(torch.sinh(inputs[..., 0]), 0)
    return qml.expval(qml.Z(0))

def derivatives(y):
    (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return y, first, *torch.autograd.grad(first.sum(), x)

layer, x = qtorch.TorchLayer(circuit, {{}}), torch.randn(5, 1).double().requires_grad_()
torch.testing.assert_close(derivatives(layer(x)), derivatives(x[:, 0].sinh().cos()))
assert "recorded" not in repr(layer), layer
"""


@pytest.mark.slow
def test_the_manuals_new_row_is_all_that_an_operation_needs():
    manual = Path(__file__).parents[2] / "docs" / "architecture.md"
    [row] = re.findall(r"^SINH = .*", manual.read_text(), re.MULTILINE)
    subprocess.run([sys.executable, "-c", NEW_OPERATION.format(row=row)], check=True)
