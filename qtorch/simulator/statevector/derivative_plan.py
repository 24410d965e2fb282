"""The plan of a circuit's derivative along a direction, which the same kernel runs.

Each angle θ becomes θ + ε dθ, where ε² = 0, and the state becomes ψ + ε dψ. One more wire holds the
two parts: ψ where it is 0 and dψ where it is 1. Gates act on both alike, and a rotation about P
also adds -i (dθ / 2) P ψ to dψ, which is a `TangentGate`. The derivative of a probability pairs
each part with the other. Differentiating again adds another wire, so every order is exact.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress

from qtorch.ir.derivatives import tangents
from qtorch.ir.expressions import ZERO, Graph, node_table
from qtorch.ir.gates import pauli_x
from qtorch.ir.traced_circuit import Amplitudes
from qtorch.simulator.statevector.state_plan import (
    FusedRotation,
    Measure,
    StatePlan,
    StateStep,
    TangentGate,
    nodes_of,
)


@functools.lru_cache(maxsize=128)
def derivative_plan(plan: StatePlan, along: tuple[bool, ...]) -> StatePlan:
    """The plan of the Jacobian-vector product, with a new leaf for each marked leaf's direction."""
    leaves, graph = plan.table.leaves, Graph(plan.table.nodes)
    differentiated = list(compress(range(len(leaves)), along))
    tangent_of = tangents(
        graph, {leaf: place for place, leaf in enumerate(differentiated, len(leaves))}
    )
    steps = [
        new
        for step in plan.steps
        for new in _differentiated_steps(step, tangent_of, plan.num_wires)
    ]
    table, positions = node_table(
        (*leaves, *(leaves[leaf] for leaf in differentiated)),
        graph.nodes,
        [node for step in steps for node in nodes_of(step)],
    )
    return replace(
        plan,
        num_wires=plan.num_wires + 1,
        table=table,
        steps=tuple(_renumbered(step, positions) for step in steps),
        assumptions=(),
        order=plan.order + 1,
        circuit=None,
    )


def _differentiated_steps(
    step: StateStep, tangent_of: Sequence[int], wire: int
) -> Iterator[StateStep]:
    """The steps that replace one, when `wire` marks the derivative."""
    tangent_nodes = tuple(tangent_of[node] for node in nodes_of(step))
    if isinstance(step, Measure) and not step.readouts:
        # Amplitudes are read where the other wires are 0.
        yield from (pauli_x(wire), step)
    elif all(tangent == ZERO for tangent in tangent_nodes):
        yield step
    elif isinstance(step, Amplitudes):
        wires, real, imaginary = step
        yield Amplitudes(
            (wire, *wires),
            real + tangent_nodes[: len(real)],
            imaginary + tangent_nodes[len(real) :],
        )
    elif isinstance(step, TangentGate):
        yield from (step, step._replace(node=tangent_nodes[0], marks=(*step.marks, wire)))
    elif isinstance(step, FusedRotation):
        target, controls, rotations = step
        done = 0
        for place, tangent in enumerate(tangent_nodes):
            if tangent == ZERO:
                continue
            # A tangent gate commutes with its own rotation, so the first needs none before it.
            if place > 0:
                yield FusedRotation(target, controls, rotations[done : place + 1])
                done = place + 1
            yield TangentGate(target, controls, rotations[place][0], tangent, (wire,))
        if rotations[done:]:
            yield FusedRotation(target, controls, rotations[done:])


def _renumbered(step: StateStep, positions: Mapping[int, int]) -> StateStep:
    if isinstance(step, FusedRotation):
        return step._replace(rotations=[(axis, positions[node]) for axis, node in step.rotations])
    if isinstance(step, TangentGate):
        return step._replace(node=positions[step.node])
    if isinstance(step, Amplitudes):
        real, imaginary = (tuple(positions[node] for node in part) for part in step[1:])
        return Amplitudes(step.wires, real, imaginary)
    return step
