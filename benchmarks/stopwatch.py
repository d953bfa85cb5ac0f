"""Run a command and write its wall time, peak memory and exit status to a file.

A process inherits its parent's peak memory, so each measured one is started from this small one.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time

import psutil


def _watch_family(pid, peaks):
    """The kernel's peak is that of the largest process alone, so sample their sum as well."""
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        while parent.is_running():
            with contextlib.suppress(psutil.Error):
                if children := parent.children(recursive=True):
                    unshared = sum(child.memory_full_info().uss for child in children)
                    peaks.append(parent.memory_info().rss + unshared)
            time.sleep(0.005)


def main(report, mode, *command):
    peaks = []
    start = time.perf_counter()
    process = subprocess.Popen(command)
    if mode == "memory":
        threading.Thread(target=_watch_family, args=(process.pid, peaks), daemon=True).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    peaks.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    with open(report, "w") as file:
        json.dump({"seconds": seconds, "peak": max(peaks), "status": process.returncode}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
