"""The search's time limit, and its progress bar."""

import sys
import time
from collections.abc import Callable

from tqdm import tqdm

#: The seconds that are reserved for the final fit and the test of exactness.
_RESERVE = 0.4


class Clock:
    """A deadline that runs from construction. `status` gives the text that the bar shows."""

    def __init__(self, seconds: float, progress: bool | None = False) -> None:
        self.seconds, self.started = seconds, time.monotonic()
        self.deadline = self.started + seconds - min(_RESERVE, seconds / 4)
        self.status: Callable[[], str] = str
        if progress is None:
            progress = sys.stderr.isatty() or "ipykernel" in sys.modules
        layout = "{percentage:3.0f}%|{bar}| {desc}"
        self.bar = tqdm(
            total=seconds, disable=not progress, leave=False, bar_format=layout, delay=0.5
        )

    def allow_half(self) -> None:
        """Leave at least half of the time from now on, whatever compiling has taken."""
        self.deadline = max(self.deadline, time.monotonic() + self.seconds / 2)

    def check(self) -> None:
        """Raise TimeoutError if the time is up."""
        now = time.monotonic()
        if now > self.deadline:
            raise TimeoutError
        if not self.bar.disable and (elapsed := now - self.started) > self.bar.n + 0.5:
            self.bar.set_description_str(self.status(), refresh=False)
            self.bar.update(min(elapsed, self.seconds) - self.bar.n)
