"""Keeping Lightning's tips out of a fit's output. This file imports no torch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_CHATTY_LOGGERS = (
    "lightning.fabric.utilities.distributed",
    "lightning.fabric.utilities.rank_zero",
    "lightning.fabric.utilities.registry",
    "lightning.fabric.utilities.seed",
    "lightning.pytorch.accelerators.cuda",
    "lightning.pytorch.trainer.connectors.signal_connector",
    "lightning.pytorch.utilities.rank_zero",
)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's hardware reports and DataLoader warnings within a `with` block."""

    def important(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    # Filters, because Lightning resets its loggers' levels when it is imported.
    loggers = [logging.getLogger(name) for name in _CHATTY_LOGGERS]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            logger.addFilter(important)
        try:
            yield
        finally:
            for logger in loggers:
                logger.removeFilter(important)
