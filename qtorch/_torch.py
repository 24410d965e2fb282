"""Every private name of torch that qtorch uses, each with the reason why no public one will do.

The conformance tests exercise them all, and are the first thing to run against a new torch.
"""

import functools
import inspect
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.autograd.graph import Node
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

# The only walk over nested arguments that knows the containers which other libraries register.
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

Function = TypeVar("Function", bound=Callable[..., object])

_MODULE_CALL = nn.Module.__call__.__code__
# Nothing public says which transforms of `torch.func` are running, or steps outside of one.
_functorch: Any = torch._C._functorch
_VMAP = _functorch.TransformType.Vmap

# Nothing public says whether `vmap` or `grad` is running.
is_functional: Callable[[], bool] = torch._C._are_functorch_transforms_active
# `torch.compiler.is_exporting` does not exist in torch 2.6.
is_exporting: Callable[[], bool] = getattr(torch.compiler, "is_exporting", lambda: False)


def is_transformed() -> bool:
    """Whether a compiler, a tracer, `torch.func` or forward-mode autograd is active.

    Each of them must see torch operations, and only the first has a public test that is quick.
    """
    return (
        torch.compiler.is_compiling()
        or is_functional()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def is_functional_or_forward() -> bool:
    """Whether `torch.func` or forward-mode autograd is active. A compiler can trace this."""
    return is_functional() or forward_ad._current_level >= 0


def is_traced(tensor: Tensor) -> bool:
    """Whether operations on `tensor` are recorded, so must be smooth and write nothing in place."""
    return is_transformed() or (tensor.requires_grad and torch.is_grad_enabled())


def version_of(tensor: Tensor) -> int:
    """A count of the changes that were made to a tensor in place, which only autograd may read."""
    return 0 if tensor.is_inference() else tensor._version


def in_backward() -> bool:
    """Whether a backward pass is running, by the test that `torch.utils.module_tracker` uses."""
    return torch._C._current_graph_task_id() != -1


def in_custom_forward() -> bool:
    """Whether an autograd function's forward is running, as in a reentrant checkpoint."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` for use outside `torch.func`, whose checks take a tenth of a small step."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def is_batched_gradient(grad: Tensor) -> bool:
    """Whether this is a batch of gradients from a vectorised Jacobian, shaped like a single one."""
    return bool(torch._C._functorch.is_legacy_batchedtensor(grad))


def will_be_reached(node: Node | None) -> bool:
    """Whether the running backward pass includes a node, as `register_multi_grad_hook` tests."""
    return node is not None and torch._C._will_engine_execute_node(node)


def is_wanted(node: Node | None) -> bool:
    """`will_be_reached`, for a node that may be a leaf whose gradient `autograd.grad` returns."""
    try:
        return will_be_reached(node)
    except RuntimeError:  # Torch refuses to answer for just those leaves.
        return True


def uncompiled(function: Function) -> Function:
    """`torch.compiler.disable`, which does not import the compiler if nothing else has."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def either(*args: object) -> object:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args)

    return cast(Function, either)


def mark_static(tensor: Tensor) -> None:
    """`torch._dynamo.mark_static`, without the seconds that importing the compiler takes."""
    tensor._dynamo_static_indices = set(range(tensor.dim()))  # type: ignore[attr-defined]


def mark_constant_result(function: Callable[..., object]) -> None:
    """`torch.compiler.assume_constant_result`, likewise without importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]


def refresh_weights(model: nn.Module) -> None:
    """Recompute pruned and normalised weights, which torch does only when a module is called."""
    for module in model.modules():
        for hook in module._forward_pre_hooks.values():
            if isinstance(hook, BasePruningMethod | SpectralNorm | WeightNorm):
                hook(module, ())


def registries(module: nn.Module) -> list[dict[str, Any]]:
    """The dictionaries that hold a module's own tensors and children. The public views copy."""
    return [module._parameters, module._buffers, module._modules]


def attributes(module: nn.Module, names: Iterable[str]) -> list[Tensor]:
    """`getattr` for each name, avoiding the slow `Module.__getattr__` path for parameters."""
    parameters: dict[str, Any] = module._parameters
    return [parameters[name] if name in parameters else getattr(module, name) for name in names]


def forward_hooks(module: nn.Module) -> list[dict[int, Any]]:
    """The dictionaries of hooks that a call of a module runs, which nothing public lists."""
    kinds = ("forward_pre", "forward", "backward_pre", "backward")
    owners = {"_{}_hooks": module, "_global_{}_hooks": nn.modules.module}
    return [getattr(owner, name.format(kind)) for name, owner in owners.items() for kind in kinds]


def without_forward_hooks(state: Any) -> Any:
    """A module's state with no forward hooks, which nothing public can list or suspend."""
    has_hooks = isinstance(state, dict) and "_forward_hooks" in state
    return state | {"_forward_hooks": OrderedDict()} if has_hooks else state


def running_modules() -> Iterator[nn.Module]:
    """The modules that have a method on this thread's stack, the innermost first.

    Hooks would miss `model.forward(x)` and `training_step`, and would change the user's model.
    """
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        if code.co_argcount and code.co_varnames[0] == "self":
            owner = frame.f_locals.get("self")
            if isinstance(owner, nn.Module):
                yield owner
        frame = frame.f_back


def module_call(frame: FrameType) -> object | None:
    """If this is the frame of a module's call, an object that belongs to that one call.

    Torch has no public way to see a call but a hook. Python makes a new `kwargs` for each call, and
    keeping that, unlike the frame, does not keep the callers' variables alive.
    """
    return frame.f_locals.get("kwargs") if frame.f_code is _MODULE_CALL else None


def unbound_copies(tensor: Tensor, dim: int) -> Sequence[Tensor]:
    """`torch.unbind_copy`, which is one autograd node, but which `vmap` refuses in torch 2.10."""
    if is_transformed():
        return [part.clone() for part in tensor.unbind(dim)]
    return torch.unbind_copy(tensor, dim)  # type: ignore[func-returns-value, return-value]


def is_only_vmap_and_grad(reverse_passes: int = 1) -> bool:
    """Whether `torch.func` is active with nothing but `vmap` and at most so many `grad`s."""
    if torch.compiler.is_compiling() or not is_functional() or forward_ad._current_level >= 0:
        return False
    others = [each.key() for each in _functorch.get_interpreter_stack() if each.key() != _VMAP]
    return others == [_functorch.TransformType.Grad] * min(len(others), reverse_passes)


def may_reach_kernels() -> bool:
    """Whether no transform is active that needs plain torch operations, and no compiler."""
    return not is_transformed() or is_only_vmap_and_grad()


def is_vmap_innermost() -> bool:
    """Whether the transform that was entered last, of which there must be one, is `vmap`."""
    return bool(_functorch.peek_interpreter_stack().key() == _VMAP)


def outside_innermost_vmap(
    rule: Callable[[int, Sequence[int | None], Sequence[Tensor]], tuple[Tensor, int | None]],
    tensors: Sequence[Tensor],
) -> Tensor:
    """What an autograd function's `vmap` method would do, whose call takes as long as a small step.

    The rule gets the batch's size, each tensor's batched dimension and the whole tensors.
    """
    interpreter = _functorch.peek_interpreter_stack()
    level, size = interpreter.level(), _functorch.CVmapInterpreterPtr(interpreter).batchSize()
    whole, dims = zip(*(_functorch._unwrap_batched(each, level) for each in tensors), strict=True)
    layer = _functorch.pop_dynamic_layer_stack()
    try:
        result, dim = rule(size, dims, whole)
    finally:
        _functorch.push_dynamic_layer_stack(layer)
    return result if dim is None else _functorch._add_batch_dim(result, dim, level)
