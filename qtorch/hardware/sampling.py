"""Shots of a compiled circuit under a device's noise.

A run is all the shots of one setting of the angles on placements with equal noise. The outcome
probabilities come from the simulator's density matrix or, where that is slower or too large, from
a state vector for each shot that has a fault.
"""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from qtorch.hardware.device_noise import PlacementNoise, placement_noise
from qtorch.hardware.noisy_circuits import averaged_over_faults, with_given_faults
from qtorch.hardware.packing import Batch
from qtorch.maths.misreading import misreading_matrix, on_each_bit
from qtorch.simulator import limits
from qtorch.simulator.density.density_plan import DensityPlan, plan_distribution
from qtorch.simulator.engine import dispatch
from qtorch.simulator.executor import Plan, PlanRun
from qtorch.simulator.statevector.state_plan import StatePlan, plan_readouts

#: For a chunk of states: each one's setting, its shots, and its bit strings' probabilities.
Chunk = tuple[np.ndarray, np.ndarray, Tensor]

# A density matrix of n qubits takes as long as about this many times 2^n state vectors.
_DENSITY_COST = 0.125
# Amplitudes worked on at once: few enough to stay in cache.
_CHUNK = 2**17
# On a narrow circuit the kernel has a vector lane for each of this many rows.
_FEWEST_ROWS = 16
# The angles of the RX and the RZ that make I, X, Y and Z.
_FAULT_ANGLES = np.pi * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def sample(batch: Batch, random: np.random.Generator) -> np.ndarray:
    """The expectations that the device would report for a batch: `(size, outputs)`."""
    packing, assignment = batch.packing, batch.assignment()
    width, noises = packing.circuit.num_wires, placement_noise(packing.placements, packing.spec)
    totals = np.zeros((batch.size, packing.circuit.num_outputs))
    for noise in dict.fromkeys(noises):
        own = assignment[:, [each is noise for each in noises]]
        settings, repeats = np.unique(own, return_counts=True)
        shots = repeats * packing.shots
        faulty = shots.mean() * (1 - np.prod([block.faults[0] for block in noise.blocks]))
        if width <= limits.MAX_NOISY_QUBITS and _DENSITY_COST * 2**width < faulty:
            chunks = _density_matrices(batch, noise, settings, shots)
        else:
            chunks = _trajectories(batch, noise, settings, shots, random)
        for setting, draws, probs in chunks:
            probs = probs.double().clamp_min(0)
            counts = random.multinomial(draws, (probs / probs.sum(1, keepdim=True)).numpy())
            row, outcome = counts.nonzero()
            bits = (outcome[:, None] >> np.arange(width)[::-1]) & 1
            bits = noise.corrected(bits) if packing.corrects_readout else bits
            packing.circuit.statistics.add_up(totals, setting[row], bits, counts[row, outcome])
    return totals / (batch.repeats() * packing.shots)[:, None]


def _density_matrices(
    batch: Batch, noise: PlacementNoise, settings: np.ndarray, shots: np.ndarray
) -> Iterator[Chunk]:
    """One density matrix for each run, which takes the same time for any number of shots."""
    circuit = batch.packing.circuit
    plan = _density_plan(noise, circuit.num_slots)
    chunk = max(1, _CHUNK // max(2**circuit.num_wires, circuit.num_slots))
    for start in range(0, len(shots), chunk):
        run = slice(start, start + chunk)
        yield settings[run], shots[run], _simulated(plan, batch.angles(settings[run]))


def _trajectories(
    batch: Batch,
    noise: PlacementNoise,
    settings: np.ndarray,
    shots: np.ndarray,
    random: np.random.Generator,
) -> Iterator[Chunk]:
    """All shots of a run without a fault share one state vector, and each other has its own."""
    circuit, blocks = batch.packing.circuit, noise.blocks
    survival = np.cumprod([block.faults[0] for block in blocks])
    faulty = random.binomial(shots, 1 - survival[-1])
    # A run's trajectories are its faulty shots, then the one that stands for all the others.
    ends = np.cumsum(faulty + 1)
    plan, size = _trajectory_plan(noise, circuit.num_slots), 2**circuit.num_wires
    in_cache = max(1, _CHUNK // max(size, 16, len(circuit.gates) // 16))
    in_memory = max(1, limits.MAX_STATE_BYTES // (16 * size))
    chunk = min(max(_FEWEST_ROWS, in_cache), in_memory)
    for start in range(0, ends[-1], chunk):
        trajectory = np.arange(start, min(start + chunk, ends[-1]))
        run = np.searchsorted(ends, trajectory, side="right")
        clean, survived = trajectory == ends[run] - 1, random.uniform(survival[-1], 1, len(run))
        first_fault = np.where(clean, len(blocks), (survival > survived[:, None]).sum(1))
        present, which = np.unique(settings[run], return_inverse=True)
        faults = _draw_faults(noise, first_fault, random)
        states = _simulated(plan, batch.angles(present)[which], faults)
        draws = np.where(clean, shots[run] - faulty[run], 1)
        for first in range(0, len(run), in_cache):
            rows = slice(first, first + in_cache)
            yield settings[run[rows]], draws[rows], _readout_probabilities(states[rows], noise)


def _readout_probabilities(states: Tensor, noise: PlacementNoise) -> Tensor:
    """From the sites' amplitudes, as real and imaginary parts, to the wires' bit strings."""
    squares = states.square()
    matrices = [misreading_matrix(*chances).to(states.dtype) for chances in noise.misreads]
    probs = on_each_bit(matrices, squares[:, ::2] + squares[:, 1::2])
    probs = probs.unflatten(1, [2] * len(matrices))
    return probs.permute(0, *(1 + site for site in noise.ends)).flatten(1)


def _draw_faults(
    noise: PlacementNoise, first_fault: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Each trajectory's angles for `with_given_faults`, given the block of its first fault."""
    count, paulis = len(first_fault), list[np.ndarray]()
    for position, (block, probs) in enumerate(noise.blocks):
        again = (first_fault < position) & (random.random(count) > probs[0])
        words = np.zeros(count, int)
        if len(hit := np.flatnonzero(again | (first_fault == position))):
            cumulative = probs[1:].cumsum()
            words[hit] = 1 + (cumulative < random.random((len(hit), 1)) * cumulative[-1]).sum(1)
        paulis += divmod(words, 4) if len(block.sites) == 2 else [words]
    return _FAULT_ANGLES[np.transpose(paulis)].reshape(count, -1)


def _simulated(plan: Plan, *leaves: np.ndarray) -> Tensor:
    rows, tensors = len(leaves[0]), [torch.from_numpy(leaf) for leaf in leaves]
    # Shot noise hides rounding, so even a deep circuit stays in float32.
    run = PlanRun(plan, rows, 1, (rows, plan.columns), torch.float32, state_dtype=torch.float32)
    return dispatch(run, tensors)(*tensors)


@functools.lru_cache(maxsize=256)
def _density_plan(noise: PlacementNoise, slots: int) -> DensityPlan:
    circuit = averaged_over_faults(noise, slots)
    return plan_distribution(circuit, circuit.bases[0])


@functools.lru_cache(maxsize=256)
def _trajectory_plan(noise: PlacementNoise, slots: int) -> StatePlan:
    return plan_readouts(with_given_faults(noise, slots))
