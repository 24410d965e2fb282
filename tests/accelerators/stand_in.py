"""A second torch device, whose tensors keep their numbers in the CPU's memory.

As on CUDA, its tensors do not mix with the CPU's, and its backward passes have their own thread.
Torch cannot take a device away again, so only `checks.py` imports this, in a process of its own.
"""

import os
from collections import Counter

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

HAS_FLOAT64 = os.environ["STAND_IN_FLOAT64"] == "yes"
#: The tensors "made" on the device, and the transfers "to the CPU" and "to the device".
COUNTS = Counter()
aten = torch.ops.aten


class _Module(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    # Random numbers come from the CPU's generator, so the device has no state of its own.
    def get_rng_state(self, device=None):
        return torch.empty(0, dtype=torch.uint8)

    def set_rng_state(self, state, device=None):
        pass


_setup_privateuseone_for_python_backend("standin", _Module())
DEVICE = torch.device("standin", 0)


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, numbers):
        if not HAS_FLOAT64 and numbers.dtype in (torch.float64, torch.complex128):
            raise TypeError("This device has no float64.")
        COUNTS["made"] += 1
        layout = numbers.shape, numbers.stride(), numbers.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=numbers.dtype, device=DEVICE)
        tensor.numbers = numbers
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.numbers})"

    def untyped_storage(self):
        return self.numbers.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("Copy the tensor to the CPU first.")
        return self.cpu().numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operation.overloadpacket.__name__
        if name == "_has_compatible_shallow_copy_type":
            return False
        if name == "copy_":
            return _copy(args[1], args[0])
        # Inference mode hands over operations that are otherwise broken into simpler ones first.
        if name in ("to", "reshape", "contiguous"):
            return operation.decompose(*args, **kwargs)
        # Indices and single numbers may be on the CPU.
        compared = args[0] if name in ("index", "_index_put_impl_", "index_put_") else args
        if any(_is_on_cpu(each) and each.dim() for each in tree_leaves(compared)):
            raise RuntimeError(f"{operation} got tensors on two devices.")
        leaves_device = torch.device(kwargs.get("device") or DEVICE).type == "cpu"
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        plain_args, plain_kwargs = tree_map_only(cls, lambda each: each.numbers, (args, kwargs))
        results = operation(*plain_args, **plain_kwargs)
        if leaves_device:
            COUNTS["to the CPU"] += name == "_to_copy"
            return results
        if operation._schema.is_mutable:
            return kwargs.get("out", args[0]) if results is not None else None
        # A view of an ordinary tensor is no inference tensor, whatever the mode.
        is_inference = args[0].is_inference() if operation.is_view else None
        with torch.inference_mode(is_inference) if operation.is_view else torch.no_grad():
            return tree_map_only(torch.Tensor, lambda each: cls(each.resolve_conj()), results)


def _is_on_cpu(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, DeviceTensor)


def _copy(source, target, non_blocking=False):
    if _is_on_cpu(source) != _is_on_cpu(target):
        COUNTS["to the device" if _is_on_cpu(source) else "to the CPU"] += 1
    getattr(target, "numbers", target).copy_(getattr(source, "numbers", source))
    return target


def _on_device(factory):
    def made(*args, **kwargs):
        return DeviceTensor(factory(*args, **kwargs | {"device": "cpu", "pin_memory": None}))

    return made


_NO_AUTOCAST = torch.library.Library("_", "IMPL")
_NO_AUTOCAST.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
_LIBRARY = torch.library.Library("aten", "IMPL")
_LIBRARY.impl("_copy_from", _copy, "PrivateUse1")
for _factory in (
    *(aten.empty.memory_format, aten.empty_strided.default, aten._efficientzerotensor.default),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.eye.default, aten.eye.m),
):
    _LIBRARY.impl(_factory, _on_device(_factory), "PrivateUse1")


def _by_way_of_the_cpu(make):
    """These functions skip Python's dispatch, so they would give tensors that have no numbers."""

    def made(data, *args, device=None, **kwargs):
        if device is None or torch.device(device).type != DEVICE.type:
            return make(data, *args, device=device, **kwargs)
        return make(data, *args, **kwargs).to(DEVICE)

    return made


torch.tensor, torch.as_tensor = map(_by_way_of_the_cpu, (torch.tensor, torch.as_tensor))
# Where a library asks which framework a tensor belongs to, it reads this.
DeviceTensor.__module__ = torch.Tensor.__module__
