"""Running a plan."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor

from qtorch.maths.constants import constant
from qtorch.simulator.plan import make_plan
from qtorch.simulator.trace import UntraceableCircuit, trace


@constant
def engine_for(circuit, dtype, device):
    try:
        plan = make_plan(trace(circuit), range(circuit.outputs))
    except UntraceableCircuit:
        return None
    h = hadamard(2**plan.num_wires).astype(float)

    def table(d):
        t = np.zeros((len(d.masks), d.count, len(h)))
        t[np.arange(len(t)), d.stages] = h[d.masks]
        t = t.reshape(len(t), -1)
        return torch.tensor(d.slopes.T @ t), torch.tensor(d.offsets @ t)

    return (
        *table(plan.blocks),
        *table(plan.encodings),
        torch.tensor(h),
        plan.measured,
        plan.num_blocks,
    )


def simulate(engine, inputs, weights, noise):
    a, b, c, e, h, measured, blocks = engine
    n, g = len(h), len(weights)
    cis = lambda p: torch.complex(p.cos(), p.sin()).to(weights.dtype.to_complex())
    d = cis(weights.double() @ a + b).view(g, blocks, -1, 1, n)
    enc = cis(inputs.transpose(0, 1) @ c + e).unflatten(-1, (-1, n))
    hc = (h / n**0.5).to(d.dtype)
    state = torch.eye(1, n, dtype=d.dtype)
    for k, block in enumerate(d.unbind(1)):
        if k:
            state = state * enc[:, :, k - 1]
        for stage in block.unbind(1):
            state = (state @ hc) * stage
    y = ((state.real**2 + state.imag**2) @ h[list(measured)].T.to(weights.dtype)).transpose(0, 1)
    return noise.expectation(y) if noise else y
