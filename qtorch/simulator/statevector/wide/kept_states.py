"""The final states that wide forward passes keep for their backward passes.

A backward pass undoes the gates in such a state's own memory, so it can serve only once. Autograd
therefore saves a ticket for it. Whoever finds no states for a ticket works them out again, as does
the backward pass of a call that found no room because a loop of earlier calls had taken it.
"""

import itertools
import threading
import weakref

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
        self._states: dict[int, Tensor] = {}
        self._numbers = itertools.count()
        # Reentrant, since the garbage collector may drop a ticket at any time.
        self._lock = threading.RLock()

    def has_room(self, size: int) -> bool:
        """Whether this many more bytes may be kept."""
        return self.size + size <= limits.MAX_STATE_BYTES // 4

    def ticket_for(self, states: Tensor | None) -> Tensor:
        """A ticket, which keeps the states, if there are any, for as long as it exists itself."""
        number = next(self._numbers)
        ticket = np.array([number])
        if states is not None:
            with self._lock:
                self._states[number] = states
                self.size += states.nbytes
            weakref.finalize(ticket, self.redeem, number)
        return torch.from_numpy(ticket)

    def redeem(self, number: int) -> Tensor | None:
        """A ticket's states, the first time that they are asked for."""
        with self._lock:
            states = self._states.pop(number, None)
            self.size -= 0 if states is None else states.nbytes
        return states
