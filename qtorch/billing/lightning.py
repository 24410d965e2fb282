"""The Lightning callback that tells paid backends when a stage or a sanity check is running.

A layer knows neither the LightningModule around it nor its Trainer, so the callback is registered
through Lightning's entry point for callbacks. The callback changes none of the user's objects.
"""

import functools
import importlib

from qtorch.billing import context
from qtorch.billing.context import Transaction


class _Hooks:
    def __init__(self) -> None:
        self._running: list[Transaction] = []

    def setup(self, *_: object, **__: object) -> None:
        # The whole stage is one call. Lightning exits cleanly on SIGTERM, so otherwise the
        # finished steps would count as delivered, and a second run would pay for them again.
        transaction = Transaction()
        transaction.enter_context(context.changed(transaction=transaction))
        self._running.append(transaction)

    def teardown(self, *_: object, **__: object) -> None:
        if self._running:
            self._running.pop().close()

    def on_sanity_check_start(self, *_: object) -> None:
        context.update(in_sanity_check=True)

    def on_sanity_check_end(self, *_: object) -> None:
        context.update(in_sanity_check=False)

    def on_exception(self, trainer: object, module: object, exception: BaseException) -> None:
        context.update(in_sanity_check=False)
        if self._running:
            self._running.pop().__exit__(type(exception), exception, exception.__traceback__)

    def __reduce__(self) -> tuple[object, ...]:
        return _callback, (type(self).__bases__[1].__module__,)


@functools.cache
def _callback_class(module: str) -> type:
    return type("QTorchBilling", (_Hooks, importlib.import_module(module).Callback), {})


def _callback(module: str) -> object:
    return _callback_class(module)()


def for_lightning() -> object:
    """The callback for a Trainer of `lightning`."""
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> object:
    """The callback for a Trainer of `pytorch_lightning`, which refuses those of `lightning`."""
    return _callback("pytorch_lightning")
