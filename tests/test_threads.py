"""Jobs on threads, when the caller is interrupted."""

import _thread
import threading
import time

import pytest

from qtorch.threads import on_threads


def test_an_interrupt_while_threads_start_waits_for_those_that_run(monkeypatch):
    start, has_begun, ended = _thread.start_new_thread, threading.Event(), []

    def interrupted(*given):
        start(*given)
        has_begun.wait()
        raise KeyboardInterrupt

    def job():
        has_begun.set()
        time.sleep(0.05)
        ended.append(True)

    monkeypatch.setattr(_thread, "start_new_thread", interrupted)
    with pytest.raises(KeyboardInterrupt):
        on_threads([job] * 3)
    assert ended == [True]
