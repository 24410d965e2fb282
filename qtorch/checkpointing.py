"""Support for `torch.utils.checkpoint`, which calls a layer again during the backward pass."""

import random
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from qtorch._torch import in_backward, in_custom_forward, is_transformed

T = TypeVar("T")

_MAX_DRAWS = 4096
_draws: OrderedDict[int, tuple[Any, Tensor]] = OrderedDict()


def has_saving_hooks() -> bool:
    """Whether saved-tensor hooks are set, as in a checkpoint. Disabling them raises if so."""
    if is_transformed():
        return False
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("Hooks are set."):
            return False
    except RuntimeError:
        return True


def hidden_from_checkpoint() -> AbstractContextManager[object]:
    """Hide saved tensors from a checkpoint, which raises if its recomputation saves fewer."""
    if not has_saving_hooks():
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)


def drawn_once(draw: Callable[[], T], subject: bytes = b"") -> T:
    """`draw()`, or during a checkpoint's recomputation the result of the first pass.

    A checkpoint restores torch's generator, but no other source of randomness. That generator's
    state is thus the same in both passes, and with `subject` (what is measured) it keys the cache.
    """
    if torch.compiler.is_compiling():
        return draw()
    recomputing = in_backward()
    if not (recomputing or has_saving_hooks() or in_custom_forward()):
        return draw()
    before = torch.get_rng_state()
    key = hash((before.numpy().tobytes(), subject))
    if recomputing and key in _draws:
        result, after = _draws[key]
        torch.set_rng_state(after)
        return result
    if recomputing and torch.is_grad_enabled():
        raise RuntimeError(
            "A layer with shots was called during a backward pass, and its first shots cannot be "
            "found. Leave preserve_rng_state=True in torch.utils.checkpoint."
        )
    result = draw()
    if torch.equal(torch.get_rng_state(), before):
        torch.rand((), device="cpu")  # Advance the generator, so that the next draw has a new key.
    _draws.pop(key, None)
    _draws[key] = result, torch.get_rng_state()
    while len(_draws) > _MAX_DRAWS:
        _draws.popitem(last=False)
    return result


@contextmanager
def keeping_random_state(*tensors: Tensor) -> Iterator[None]:
    """Rewind the global generators after the block, also those of these tensors' GPUs."""
    python, numpy = random.getstate(), np.random.get_state()
    gpus = {tensor.device.index for tensor in tensors if tensor.is_cuda}
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
