"""Imported by a sweep's worker, so it stays light."""

import os
import signal

from fastnmt.sweep import worker


class _Pausing:
    """A pipe that waits for a signal after the first update."""

    def __init__(self, pipe):
        self.pipe, (self.signals, wakeup) = pipe, os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)

    def send(self, message):
        self.pipe.send(message)
        if isinstance(message, float) and self.signals:
            os.read(self.signals, 1)
            self.signals = None


def work_until_signalled(order, pipe):
    """However slow the sweep is to act, the run cannot finish first."""
    worker._work(order, _Pausing(pipe))
