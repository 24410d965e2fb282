"""What the user is told while tasks are in the queue. It goes to standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence

from qtorch.hardware.braket.ledger import Reservation
from qtorch.hardware.braket.session import Status

_ARNS_SHOWN = 20


class Progress:
    """Progress messages for one submission, prefixed with the name of its device."""

    def __init__(self, device: str) -> None:
        self.device, self._shown = device, ""

    def say(self, message: str) -> None:
        """Print one message."""
        print(f"{self.device}: {message}", file=sys.stderr, flush=True)

    def report_earlier_runs(self, reservation: Reservation) -> None:
        """Say what is picked up from interrupted runs, and what they have left behind."""
        claims, inherited, abandoned, earlier_jobs = reservation
        if earlier_jobs.tasks:
            self.say(f"earlier Hybrid Jobs spent {earlier_jobs}, which counts against max_cost")
        if resumed := [claim.entry for claim in claims if claim.resumed]:
            oldest = time.localtime(min(entry.reserved for entry in resumed))
            self.say(
                f"picking up {len(resumed)} of {len(claims)} tasks that an interrupted run "
                f"paid for on {time.strftime('%Y-%m-%d at %H:%M', oldest)}; resume=False would "
                "take fresh shots"
            )
        if inherited.tasks:
            self.say(f"that run's other spending, {inherited}, counts against max_cost too")
        if abandoned.tasks:
            self.say(
                f"an interrupted run left tasks of {abandoned} that this call does not use. "
                "They may still be queued, and are billed if they run: see `qtorch tasks list` "
                "and `qtorch tasks cancel`. To resume a script, give it the same seed and weights"
            )

    def report_queue(self, done: int, tasks: int, statuses: Sequence[Status]) -> None:
        """Say how far the tasks have come, if that has changed."""
        message = f"{done} of {tasks} tasks done"
        for state in ("RUNNING", "CANCELLING"):
            if number := sum(status.state == state for status in statuses):
                message += f", {number} {state.lower()}"
        if positions := [status.position for status in statuses if status.position]:
            message += f", next at queue position {positions[0]}"
        if message != self._shown:
            self._shown = message
            self.say(message)

    def report_tasks_left(self, arns: Sequence[str | None], error: BaseException) -> None:
        """Say which tasks an error leaves in the queue."""
        named = [arn or "(one that Braket has not confirmed)" for arn in arns[:_ARNS_SHOWN]]
        if len(arns) > _ARNS_SHOWN:
            named.append(f"and {len(arns) - _ARNS_SHOWN} more")
        note = "\n  ".join(
            [f"Still queued or running on {self.device}, and billed if they run:", *named]
        )
        note += (
            "\nTo resume at no further cost, run the same call or command again. To see them, run "
            "`qtorch tasks list`; to cancel them, `qtorch tasks cancel`."
        )
        if isinstance(error, Exception):
            error.add_note(note)
        else:
            # Printed, because Lightning and notebooks swallow or shorten a KeyboardInterrupt.
            self.say(f"interrupted. {note}")
