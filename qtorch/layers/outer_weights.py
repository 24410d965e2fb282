"""Trainable tensors that a circuit reads besides its arguments, such as its parent module's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qtorch._torch import tree_leaves, tree_map_only
from qtorch.checkpointing import keeping_random_state
from qtorch.frontend.recorded_call import RecordedCall
from qtorch.layers.state_calls import StateCalls


@torch.inference_mode(False)
@torch.enable_grad()
def outer_weights(states: StateCalls) -> list[Tensor]:
    """The tensors that require gradients, and that a layer's function finds for itself."""
    call = states.calls[0]
    with keeping_random_state(call.inputs):
        trace = states.front_end.trace_for_any_batch(call, states.simulator)
    if trace:
        return [each for each in trace.captured if each.requires_grad]
    weights = [each.detach() for each in call.weights]
    call = call._replace(inputs=call.inputs.detach().clone(), weights=weights)
    with keeping_random_state(call.inputs), _Reads() as reads:
        recording = RecordedCall(call, states.simulator.trace_options, tracing=False).recordings[0]
    reads.note(recording.tape.get_parameters(trainable_only=False))
    return list(reads.found.values())


def replaced(
    originals: Sequence[Tensor], replacements: Sequence[Tensor]
) -> AbstractContextManager[object]:
    """A block in which this thread's torch calls get other tensors. No user's object changes."""
    return _Replacing(originals, replacements) if originals else nullcontext()


class _Reads(TorchFunctionMode):
    """Collects the tensors that require gradients, and that no call under this mode has made."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, Tensor] = {}
        self._made: dict[int, object] = {}

    def note(self, values: object) -> None:
        for each in tree_leaves(values):
            if isinstance(each, Tensor) and each.requires_grad and id(each) not in self._made:
                self.found[id(each)] = each

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **kwargs or {})
        results = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        # A question about a shape or a dtype is no use of the values.
        if any(each.requires_grad for each in results):
            self.note((args, kwargs))
            self._made |= {id(each): each for each in results}
        return result


class _Replacing(TorchFunctionMode):
    def __init__(self, originals: Sequence[Tensor], replacements: Sequence[Tensor]) -> None:
        super().__init__()
        self._replacements = dict(zip(map(id, originals), replacements, strict=True))

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        args, kwargs = tree_map_only(Tensor, self._replacement, (args, kwargs or {}))
        return func(*args, **kwargs or {})

    def _replacement(self, tensor: Tensor) -> Tensor:
        return self._replacements.get(id(tensor), tensor)
