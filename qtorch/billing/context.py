"""What a layer on a paid device knows of the work around it. One context variable holds it all.

A user's module is never wrapped, hooked or run ahead. The layers only inspect the call stack.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, NamedTuple

from qtorch._torch import module_call
from qtorch.billing.dry_run import DryRun

#: One callback for each measurement in a model call. If the call fails, each callback makes its
#: measurement's results available to a repeat, which then does not pay for them again.
FailureCallbacks = list[Callable[[], None]]

_MODEL_SUMMARIES = (
    "lightning.pytorch.utilities.model_summary",
    "pytorch_lightning.utilities.model_summary",
)


class Transaction(ExitStack):
    """Work, such as a Trainer's fit, that finishes or fails as one on every backend it uses."""

    def __init__(self) -> None:
        super().__init__()
        self._members: list[object] = []
        self._thread = threading.get_ident()

    def include(self, member: object, call: Callable[[], AbstractContextManager[None]]) -> None:
        """Keep a backend's `call()` open from now until the work ends."""
        # A thread may inherit the context, but its calls could not be closed from this one.
        if member not in self._members and threading.get_ident() == self._thread:
            self._members.append(member)
            self.enter_context(call())


class BillingContext(NamedTuple):
    """The state of billing in one thread.

    Attributes:
        dry_run: While this is set, no backend measures anything.
        in_sanity_check: Whether a Trainer is running its sanity check.
        transaction: Set while a Trainer fits, validates, tests or predicts.
        open_calls: The `call()` blocks that are open, in whatever form their backends keep them.
        model_call: An object that identifies the latest call of a model that measured anything.
        failure_callbacks: The failure callbacks of that model call.
    """

    dry_run: DryRun | None = None
    in_sanity_check: bool = False
    transaction: Transaction | None = None
    open_calls: Mapping[Hashable, Any] = MappingProxyType({})
    model_call: object = None
    failure_callbacks: FailureCallbacks | None = None


_context = ContextVar("billing", default=BillingContext())  # noqa: B039
current = _context.get


def update(**fields: Any) -> None:
    """Change some fields of this thread's context."""
    _context.set(current()._replace(**fields))


@contextmanager
def overridden(**fields: Any) -> Iterator[None]:
    """Change some fields for a block. What the block does to the other fields lasts."""
    before = {name: getattr(current(), name) for name in fields}
    update(**fields)
    try:
        yield
    finally:
        update(**before)


class Callers(NamedTuple):
    """What only the call stack can tell.

    Attributes:
        model_call: An object that identifies the outermost module call, if one is running. This
            distinguishes a layer that a recurrent model calls again from one that the user calls
            again for fresh shots, although their circuits may be equal.
        in_model_summary: Whether Lightning is running the model for its summary. No hook marks
            that, and the hooks before and after the summary may make real measurements.
    """

    model_call: object
    in_model_summary: bool


def callers() -> Callers:
    """Walk the call stack."""
    model_call, in_model_summary, frame = None, False, inspect.currentframe()
    while frame is not None:
        if (call := module_call(frame)) is not None:
            model_call = call
        elif str(frame.f_globals.get("__name__")).startswith(_MODEL_SUMMARIES):
            in_model_summary = True
        frame = frame.f_back
    return Callers(model_call, in_model_summary)


def current_failure_callbacks() -> FailureCallbacks:
    """The running model call's failure callbacks. Outside a model call, a new empty list."""
    model_call, context = callers().model_call, current()
    if model_call is None:
        return []
    if context.model_call is model_call and context.failure_callbacks is not None:
        return context.failure_callbacks
    failure_callbacks: FailureCallbacks = []
    update(model_call=model_call, failure_callbacks=failure_callbacks)
    return failure_callbacks
