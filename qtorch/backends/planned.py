"""What `Braket` and `Emulator` share: everything but running the planned circuits."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from qtorch._torch import is_functional
from qtorch.backends.backend import Backend, RunnableLayer
from qtorch.backends.simulator import Simulator
from qtorch.billing.account import MAX_DISCARDED_QUBITS, Mode, dry_run_of, mode_of, outside_graph
from qtorch.billing.cost import BudgetExceeded as BudgetExceeded
from qtorch.billing.cost import Cost as Cost
from qtorch.checks import check_choice, check_count, check_switch
from qtorch.frontend.target import Runner
from qtorch.hardware.compiler.compilation import CompiledCircuit, compile_circuit, finite
from qtorch.hardware.compiler.placement import place_copies
from qtorch.hardware.device_spec import DeviceLimitError as DeviceLimitError
from qtorch.hardware.device_spec import DeviceSpec as DeviceSpec
from qtorch.hardware.measurement import Measurement, connected_zeros
from qtorch.hardware.packing import Batch, Packing
from qtorch.hardware.series import fourier_series, normalised, within_bounds
from qtorch.ir.shift_rules import GRADIENTS
from qtorch.ir.traced_circuit import Job
from qtorch.simulator.readouts import outputs_from_columns

if TYPE_CHECKING:
    from qtorch.circuits.circuit import Circuit


class PlannedBackend(Backend):
    """A backend that pays by the shot, and so plans its circuits before it runs them.

    Args:
        shots: Shots of each program.
        gradient: `"parameter-shift"` (exact, two circuits for each trainable gate), `"spsa"` (an
            estimate from two circuits) or `"simulated"` (exact and free; only the forward pass
            is measured).
        pack: Run independent circuits side by side, and repeat them on spare qubits.
        interpolate: Measure at interpolation nodes when there are no more of those than rows.
        program_sets: Share task fees, on a device that has program sets.
        debias: Ask for IonQ's debiasing, which needs more shots and rules out program sets.
        correct_readout: Undo readout error, from the device's calibration. It costs nothing.

    Examples:
        >>> import qtorch
        >>> backend = qtorch.backends.Emulator("Forte-1", pack=False)
        >>> backend.packing(qtorch.FourierQNN(1).quantum_circuit).seats
        1
    """

    billed = True
    correct_readout = False

    def __init__(
        self,
        shots: int = 100,
        gradient: str = "parameter-shift",
        *,
        pack: bool = True,
        interpolate: bool = True,
        program_sets: bool = True,
        debias: bool = False,
        correct_readout: bool = False,
    ) -> None:
        check_choice("gradient", gradient, GRADIENTS)
        self.shots = check_count("shots", shots)
        self.gradient = gradient
        self.pack = check_switch("pack", pack)
        self.interpolate = check_switch("interpolate", interpolate)
        self.program_sets = check_switch("program_sets", program_sets)
        self.debias = check_switch("debias", debias)
        self.correct_readout = check_switch("correct_readout", correct_readout)
        self.spsa_history: Counter[bytes] = Counter()

    @property
    @abstractmethod
    def device_spec(self) -> DeviceSpec:
        """The device's limits and prices."""

    @abstractmethod
    def measure(self, batches: Sequence[Batch]) -> list[np.ndarray]:
        """Run batches together, and give each one's expectations as `(size, outputs)`."""

    def run_layer(self, layer: RunnableLayer, x: Tensor) -> Tensor:
        if self.gradient != "simulated" or not torch.is_grad_enabled():
            return layer.through_circuit(self, x)
        # Simulating the whole layer lets it use its closed form, which has no limit on qubits.
        tensors = [x, *layer.parameters()]
        return self._with_simulated_gradients(lambda backend: backend.run_layer(layer, x), tensors)

    def run(self, circuit: Circuit, inputs: Tensor, weights: Tensor) -> Tensor:
        """Plan, pay and measure. See `Backend.run`."""
        if torch.compiler.is_compiling():
            return torch.compiler.disable(outside_graph)(self.run, circuit, inputs, weights)
        from qtorch.frontend.circuits import run_circuit  # Deferred, as it imports PennyLane.

        self._refuse_transforms()
        compiled = self.packing(circuit).circuit
        rows, copies, _ = inputs.shape
        if rows == 0 or copies == 0:
            return connected_zeros(inputs, weights, compiled.statistics.columns)
        simulated = self._simulated(
            lambda backend: backend.run(circuit, inputs, weights),
            [inputs, weights],
            compiled,
            mode_of(self),
        )
        if simulated is not None:
            return simulated
        grid = circuit.interpolation() if self.interpolate else None
        grid = grid if grid and grid.size <= rows else None
        # The grid stays in float64, so that the points that are measured are those interpolated.
        points = grid.nodes().to(inputs.device)[:, None].expand(-1, copies, -1) if grid else inputs
        values = run_circuit(circuit, self, points.flatten(1), weights)
        values = values.unflatten(1, (copies, -1)).to(inputs)
        return grid.evaluate(values, inputs) if grid else values

    def prepare(self, job: Job) -> Runner:
        return partial(self._run_job, job)

    def packing(self, circuit: Circuit) -> Packing:
        """Compile a circuit and lay it out, or raise `DeviceLimitError` with the reason."""
        from qtorch.backends.layer_circuits import compile_layer_circuit

        return self._lay_out(compile_layer_circuit(circuit, self, self.device_spec))

    def _run_job(self, job: Job, leaves: Sequence[Tensor]) -> Tensor:
        self._refuse_transforms()
        circuit = job.circuit
        compiled = self._lay_out(compile_circuit(circuit, self.device_spec)).circuit
        mode = mode_of(self)
        simulated = self._simulated(
            lambda other: other.prepare(job)(leaves), leaves, compiled, mode
        )
        if simulated is not None:
            return simulated
        inputs, weights = compiled.terms(leaves, job.rows, job.copies)
        # A `Circuit` names its own sample points, at which `run` has already called it.
        may_interpolate = self.interpolate and not circuit.declared_wires
        series = fourier_series(compiled) if may_interpolate else None
        if not job.rows:
            columns = connected_zeros(inputs, weights, compiled.statistics.columns)
        elif series and series.size <= job.rows:
            if mode is not Mode.PRICE:  # The sample points are finite even if training diverged.
                finite("inputs", inputs)
            points = series.nodes().to(inputs)[:, None].expand(-1, job.copies, -1)
            samples = self._columns(series.circuit, points, weights, leaves, mode)
            by_copy = map(series.evaluate, samples.split(1, 1), inputs.split(1, 1))
            columns = within_bounds(torch.cat(list(by_copy), 1), compiled, circuit.probabilities)
        else:
            columns = self._columns(compiled, inputs, weights, leaves, mode)
        if mode is not Mode.MEASURE:  # A model may rely on probabilities summing to 1.
            columns = normalised(columns, circuit.probabilities)
        return outputs_from_columns(circuit, columns).to(job.dtype).reshape(job.shape)

    def _lay_out(self, compiled: CompiledCircuit) -> Packing:
        spec = self.device_spec
        spec.check_shots(self.shots, self.debias)
        placements = place_copies(compiled.gates, compiled.num_wires, spec, self.pack)
        in_sets = self.program_sets and not self.debias
        return Packing(
            compiled, spec, self.shots, self.debias, placements, in_sets, self.correct_readout
        )

    def _refuse_transforms(self) -> None:
        if is_functional():
            raise RuntimeError(
                f"torch.func transforms such as vmap and grad cannot run on {self!r}. Pass a batch "
                "instead, and differentiate with torch.autograd, or use the default simulator."
            )

    def _simulated(
        self,
        compute: Callable[[Backend], Tensor],
        tensors: Sequence[Tensor],
        compiled: CompiledCircuit,
        mode: Mode,
    ) -> Tensor | None:
        """The result, if the simulator is to give all of it or its gradients."""
        if mode is Mode.DISCARD:
            return compute(Simulator()) if compiled.num_wires <= MAX_DISCARDED_QUBITS else None
        if self.gradient == "simulated" and torch.is_grad_enabled():
            return self._with_simulated_gradients(compute, tensors)
        return None

    def _with_simulated_gradients(
        self, compute: Callable[[Backend], Tensor], tensors: Sequence[Tensor]
    ) -> Tensor:
        """`compute(self)`, with the simulator's gradients if any of these tensors needs one."""
        # Simulated first, so that a circuit too wide for that fails before it is paid for.
        exact = compute(Simulator()) if any(each.requires_grad for each in tensors) else None
        with torch.no_grad():
            measured = compute(self)
        return measured if exact is None else measured + (exact - exact.detach())

    def _columns(
        self,
        compiled: CompiledCircuit,
        inputs: Tensor,
        weights: Tensor,
        leaves: Sequence[Tensor],
        mode: Mode,
    ) -> Tensor:
        measurement = Measurement(self, self._lay_out(compiled), inputs.shape[:2].numel())
        if mode is Mode.MEASURE:
            return measurement(inputs, weights, leaves)
        return measurement.placeholders(inputs, weights, leaves, dry_run_of(self))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Copies of a model share its backend, and with it one budget and one bill."""
        return self
