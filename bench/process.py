"""The time and memory of a new process."""

import subprocess
import sys
import time

# ru_maxrss would count the memory of the parent that it was forked from.
_REPORT_PEAK = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
"""
CLI = "from fastnmt.cli import main; main()"


def measure(code, *arguments):
    """Seconds until it exits, and its most resident megabytes."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _REPORT_PEAK + code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - start
    return seconds, int(done.stderr.rpartition("VmHWM:")[2].split()[0]) * 1024 / 1e6
