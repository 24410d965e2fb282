"""The Lightning callback that tells paid backends when a stage or a sanity check is running.

Lightning discards the results of its sanity check, so paid backends simulate those circuits for
free. A stage (fit, validate, test or predict) is billed as one `Transaction`.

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
        # Keep each backend's `call()` block open for the whole stage, so that if the stage is
        # interrupted, a rerun replays the tasks already paid for. Once a block ends normally, its
        # tasks are marked delivered and are not replayed. Lightning exits cleanly on SIGTERM, so
        # with a block for each step, a rerun would pay for the finished steps again.
        transaction = Transaction()
        transaction.enter_context(context.overridden(transaction=transaction))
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
