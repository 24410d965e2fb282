"""PennyLane's QNode, on qtorch's engine."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch

from qtorch._torch import is_exporting, may_reach_kernels
from qtorch.backends.backend import Backend
from qtorch.backends.devices import AbsentDevice, SavedDevice, device_name, restored, with_device
from qtorch.backends.own_device import OwnDevice
from qtorch.backends.resolve import BackendLike, resolve_backend
from qtorch.billing.account import as_one_call
from qtorch.frontend.call import Call
from qtorch.frontend.fallback import Fallback
from qtorch.frontend.front_end import FrontEnd
from qtorch.frontend.signature import Arguments
from qtorch.frontend.usage import usage_of
from qtorch.layers.model_backends import backend_for_call
from qtorch.tracing.pennylane.originals import PennyLaneQNode, plain_copy

_OWN_DEVICE = OwnDevice()
_NO_INPUTS = torch.empty(0, device="cpu")


class _QNodeType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        # Under `patch`, PennyLane's own checks name this class, and must still know a plain QNode.
        return type.__instancecheck__(PennyLaneQNode if qml.QNode is cls else cls, instance)


class QNode(PennyLaneQNode, metaclass=_QNodeType):
    """`qml.QNode`, with the same arguments and results, on a compiled kernel.

    On an exact local simulator, it runs on qtorch's engine. What the engine cannot take runs
    through PennyLane; a `FallbackWarning` and `repr` say why.

    Args:
        func: A quantum function of any arguments.
        device: A PennyLane device.
        *args: As for `qml.QNode`.
        backend: Where the circuit runs instead of on its own device.
        **kwargs: As for `qml.QNode`.

    Examples:
        >>> def circuit(x, theta):
        ...     qml.RY(x * theta, 0)
        ...     return qml.expval(qml.Z(0))
        >>> QNode(circuit, qml.device("default.qubit"))(torch.zeros(3), torch.tensor(2.0))
        tensor([1., 1., 1.], dtype=torch.float64)
    """

    simulated_by_default = False

    def __init__(
        self,
        func: Callable[..., object],
        device: qml.devices.Device,
        *args: Any,
        backend: BackendLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(func, device, *args, **kwargs)
        _add_qtorch_attributes(self, None)
        self.backend = backend

    @property
    def backend(self) -> Backend:
        """Where the circuit runs. Assigning None returns it to its own device."""
        return self._backend

    @backend.setter
    def backend(self, backend: BackendLike) -> None:
        self._backend = _OWN_DEVICE if backend is None else resolve_backend(backend)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_plain_call = may_reach_kernels()
        if not is_plain_call and torch.compiler.is_compiling():
            return torch.compiler.disable(self._run_outside_graph)(args, kwargs)
        arguments = Arguments(args, kwargs)
        backend = backend_for_call(self, self._backend, _OWN_DEVICE)
        if is_plain_call and not qml.capture.enabled():
            results = self._front_end.repeat(self, arguments.template, backend, *arguments.tensors)
            if results is not None:
                return results
        return self._run(arguments, backend)

    def _run_outside_graph(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        if not is_exporting():
            return self(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        if any(torch.SymInt in map(type, each.shape) for each in arguments.tensors):
            raise RuntimeError(
                "A bare QNode is exported for one shape only. For any number of rows, put it in a "
                "qtorch.TorchLayer."
            )
        return self._run(arguments, backend_for_call(self, self._backend, _OWN_DEVICE))

    def _run(self, arguments: Arguments, backend: Backend) -> Any:
        tensors = arguments.tensors
        in_float64 = any(each.dtype == torch.float64 for each in tensors)
        call = Call(self, arguments.signature, _NO_INPUTS, tensors, torch.float64)
        call = call._replace(
            in_float64=in_float64, arguments=arguments, on_own_device=isinstance(backend, OwnDevice)
        )
        if reason := self._belongs_to_pennylane(arguments):
            self._front_end.usage.delegated += 1
            self._front_end.usage.reason = reason
            return backend.fallback(Fallback(call, [], False, reason, is_first=False))
        # Half precision cannot hold an angle.
        kind = next((each.device.type for each in tensors if each.is_cuda), "cpu")
        with torch.autocast(kind, enabled=False):
            if backend.billed:
                return as_one_call(lambda: self._front_end.run(call, backend), backend)
            return self._front_end.run(call, backend)

    def _belongs_to_pennylane(self, arguments: Arguments) -> str | None:
        """Why a call is not one for torch at all, if it is not."""
        if qml.capture.enabled():
            return "PennyLane is capturing a program"
        if "shots" in arguments.kwargs and not self._qfunc_uses_shots_arg:
            return "it is given its shots with the call"
        if self.interface not in ("auto", "torch"):
            return f"it has interface={self.interface!r}"
        for each in arguments.objects:
            if (library := type(each).__module__.partition(".")[0]) in (
                "autograd",
                "jax",
                "jaxlib",
            ):
                return f"it is called with the arrays of {library}"
        return None

    def update(self, **kwargs: Any) -> QNode:
        """A new QNode with these settings changed, which may include `backend`."""
        has_backend, backend = "backend" in kwargs, kwargs.pop("backend", None)
        updated = super().update(**kwargs) if kwargs or not has_backend else plain_copy(self)
        updated.__class__ = type(self)
        _add_qtorch_attributes(updated, self._backend)
        if has_backend:
            updated.backend = backend
        return updated

    def __copy__(self) -> QNode:
        copied = plain_copy(self)
        copied.__class__ = type(self)
        _add_qtorch_attributes(copied, self._backend)
        return copied

    def __getstate__(self) -> dict[str, Any]:
        bare = with_device(self, AbsentDevice(device_name(self.device)), self.shots)
        state = {"qnode": (bare, SavedDevice(self.device)), "_backend": self._backend}
        if override := vars(self).get("_override"):
            return override.stored(state | {"_override": override})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        bare, device = state["qnode"]
        self.__dict__.update(vars(with_device(bare, restored(device), bare.shots)))
        _add_qtorch_attributes(self, state["_backend"])
        if override := state.get("_override"):
            override.resume(self)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}{self._front_end.slow_route(self, self._backend)}>"


def qnode(device: qml.devices.Device, **kwargs: Any) -> Callable[[Callable[..., object]], QNode]:
    """`qml.qnode`: a decorator that makes a quantum function a `qtorch.QNode`.

    Examples:
        >>> @qnode(qml.device("default.qubit"))
        ... def circuit(theta):
        ...     qml.RX(theta, 0)
        ...     return qml.probs(0)
        >>> circuit(torch.tensor(0.0))
        tensor([1., 0.], dtype=torch.float64)
    """
    return functools.partial(QNode, device=device, **kwargs)


def _add_qtorch_attributes(qnode: PennyLaneQNode, backend: Backend | None) -> None:
    vars(qnode).pop("_override", None)
    vars(qnode).update(_backend=backend or _OWN_DEVICE, _front_end=FrontEnd(usage_of(qnode.func)))


def convert(qnode: PennyLaneQNode) -> Callable[[], None]:
    """Turn a `qml.QNode` into a `qtorch.QNode`, and return a function to undo it."""
    qnode.__class__ = QNode
    _add_qtorch_attributes(qnode, None)

    def undo() -> None:
        del qnode._backend, qnode._front_end
        qnode.__class__ = PennyLaneQNode

    return undo
