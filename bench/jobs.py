"""Commands in processes of their own, which a deadline ends with everything they started."""

import os
import signal
import subprocess
import time
from contextlib import suppress

_MOST_BYTES = 4000


class Job:
    def __init__(self, name, command, log, **options):
        self.name, self.command, self.log, self.options = name, command, log, options
        self.outcome, self.seconds, self.status = "not run", 0.0, None
        self._process = None

    def start(self):
        self._start = time.monotonic()
        with self.log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    **self.options,
                )
            except OSError as error:
                log.write(f"{error}\n".encode())
                self.outcome = "failed"

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def end(self):
        if self._process is None:
            return
        self.status, self.seconds = self._process.poll(), time.monotonic() - self._start
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # One that is stuck in the driver may stay.
            self._process.wait(1)
        if self.status is None:
            self.outcome = "timed out"
        else:
            self.outcome = "crashed" if self.status < 0 else "failed" if self.status else "passed"

    @property
    def output(self):
        """The end of it."""
        data = self.log.read_bytes() if self.log.exists() else b""
        return data[-_MOST_BYTES:].decode(errors="replace")

    def facts(self):
        facts = {"name": self.name, "outcome": self.outcome, "seconds": round(self.seconds, 1)}
        if self.outcome != "passed":
            facts |= {"exit_status": self.status, "output": self.output}
        return facts


def run(jobs, deadline, at_once=1, done=lambda job: None):
    """Run the jobs until `time.monotonic()` reaches `deadline`. `done` gets each, run or not."""
    waiting, running = list(jobs), []
    try:
        while waiting or running:
            late = time.monotonic() >= deadline
            while waiting and (late or len(running) < at_once):
                running.append(waiting.pop(0))
                if not late:
                    running[-1].start()
            for job in [job for job in running if late or not job.is_running]:
                running.remove(job)
                job.end()
                done(job)
            time.sleep(0.02)
    finally:
        for job in running:
            job.end()
