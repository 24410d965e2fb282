"""The final states of a layer's circuits, which are always simulated."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.backends.simulator import Simulator
from qtorch.frontend.call import Call
from qtorch.frontend.front_end import FrontEnd
from qtorch.maths.float64 import returned_to
from qtorch.tracing.pennylane.layout import StateLayout
from qtorch.tracing.trace import Trace


class StateCalls(NamedTuple):
    """The calls that give a layer's state, for analyses that vary their arguments.

    Attributes:
        simulator: A simulator without shots, and with the noise model of the layer's backend.
        calls: One for each of the layer's groups, with `wants_state`.
    """

    front_end: FrontEnd
    simulator: Simulator
    calls: Sequence[Call]

    def state(self, call: Call) -> Tensor:
        """`(*, 2^n)` or, if the state is mixed, `(*, 2^n, 2^n)`."""
        with torch.autocast(
            "cpu" if call.inputs.is_meta else call.inputs.device.type, enabled=False
        ):
            return returned_to(call.inputs.device, self.front_end.run(call, self.simulator))

    def pure_trace(self, call: Call) -> Trace | None:
        """A trace whose outputs are the amplitudes, for batches of any length, if there is one."""
        trace = self.front_end.trace_for_any_batch(call, self.simulator)
        is_pure = trace and isinstance(trace.layout, StateLayout) and trace.layout.is_pure
        return trace if is_pure else None
