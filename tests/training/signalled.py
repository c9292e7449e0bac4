"""`signalled.py SIGNAL UPDATES ...` is the fastnmt command, until its last process gets a signal.

One that came from outside could come too late on a busy machine.
"""

import os
import signal
import sys

from fastnmt.cli import main
from fastnmt.training.loop import Loop

name, updates, update = sys.argv.pop(1), int(sys.argv.pop(1)), Loop._update


def update_and_signal(loop, batches):
    update(loop, batches)
    if loop.state.updates == updates and loop.workers.rank == loop.workers.count - 1:
        os.kill(os.getpid(), signal.Signals[name])


Loop._update = update_and_signal
main()
