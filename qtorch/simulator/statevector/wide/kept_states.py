"""The final states that wide forward passes keep for their backward passes.

A backward pass undoes the gates in such a state's own memory, so it can serve only once. Autograd
therefore saves a ticket for it. Whoever finds no states for a ticket works them out again, as does
the backward pass of a call that found no room because a loop of earlier calls had taken it.
"""

import itertools
import weakref

import numpy as np
import torch
from torch import Tensor

from qtorch.simulator import limits

_kept: dict[int, Tensor] = {}
_numbers = itertools.count()


def has_room(size: int) -> bool:
    """Whether this many more bytes may be kept."""
    taken = sum(states.nbytes for states in list(_kept.values()))
    return taken + size <= limits.MAX_STATE_BYTES // 4


def ticket_for(states: Tensor | None) -> Tensor:
    """A ticket, which keeps the states, if there are any, for as long as it exists itself."""
    number = next(_numbers)
    ticket = np.array([number])
    if states is not None:
        _kept[number] = states
        weakref.finalize(ticket, _kept.pop, number, None)
    return torch.from_numpy(ticket)


def redeem(ticket: Tensor) -> Tensor | None:
    """The ticket's states, the first time that they are asked for."""
    return _kept.pop(int(ticket), None)
