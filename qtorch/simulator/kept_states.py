"""Final states that wait for their backward passes, where autograd cannot simply save them.

A wide backward pass undoes the gates in such a state's own memory, so that it can serve only once,
and a compiler wants to know every size beforehand. Autograd therefore saves a ticket. Whoever finds
no states for a ticket works them out again.
"""

import itertools
import threading
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qtorch.simulator import limits


class KeptStates:
    """States by their tickets' numbers, up to a share of the simulator's memory.

    Attributes:
        size: Their bytes.
    """

    def __init__(self) -> None:
        self.size = 0
        self._states: dict[int, Sequence[Tensor]] = {}
        self._numbers = itertools.count()
        # Reentrant, since the garbage collector may drop a ticket at any time.
        self._lock = threading.RLock()

    def has_room(self, size: int) -> bool:
        """Whether this many more bytes may be kept."""
        return self.size + size <= limits.MAX_STATE_BYTES // 4

    def ticket_for(self, states: Sequence[Tensor] | None) -> Tensor:
        """A ticket, which keeps the states, if there are any, for as long as it exists itself."""
        number = next(self._numbers)
        ticket = np.array([number])
        if states is not None:
            with self._lock:
                self._states[number] = states
                self.size += sum(each.nbytes for each in states)
            weakref.finalize(ticket, self.redeem, number)
        return torch.from_numpy(ticket)

    def redeem(self, number: int) -> Sequence[Tensor] | None:
        """A ticket's states, the first time that they are asked for."""
        with self._lock:
            states = self._states.pop(number, None)
            self.size -= sum(each.nbytes for each in states or ())
        return states


KEPT_STATES = KeptStates()
