"""Stands over one worker, and leaves none of its processes behind.

It adopts orphans, so that nothing escapes by starting a session or forking twice. It ends them all when the
worker exits or its line to the supervisor closes, which happens even if the supervisor is killed outright.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
from multiprocessing.connection import Connection, wait

import psutil

_PR_SET_CHILD_SUBREAPER = 36
GRACE_S = 3.0
GIVE_UP_S = 15.0


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def fork_worker(line: Connection) -> None:
    """Returns only in the worker. The supervisor is sent None at the start, and the exit code at the end."""
    os.setsid()
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    # A signal for the whole job reaches the supervisor too, which then closes our line.
    caught = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2)
    for number in caught:
        signal.signal(number, lambda *_: None)
    line.send(None)
    if not (worker := os.fork()):
        os.setsid()
        signal.set_wakeup_fd(-1)
        restore_signals(*caught)
        os.close(woken)
        os.close(wake)
        line.close()
        return
    codes: dict[int, int] = {}
    while worker not in codes and line not in wait([line, woken]):
        os.read(woken, 4096)
        codes |= reap()
    code = (codes | _end_descendants()).get(worker, -signal.SIGKILL)
    with contextlib.suppress(OSError):
        line.send(code)
    os._exit(0)


def restore_signals(*numbers: int) -> None:
    """To what a new interpreter has."""
    for number in numbers:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


def reap() -> dict[int, int]:
    """The exit codes of the children that have ended."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _end_descendants() -> dict[int, int]:
    began = time.monotonic()
    asked: set[int] = set()
    codes: dict[int, int] = {}
    while processes := psutil.Process().children(recursive=True):
        waited = time.monotonic() - began
        if waited > GIVE_UP_S:
            pids = [process.pid for process in processes]
            print(f"hpcbench: processes {pids} outlive SIGKILL, so they hang in a driver or a file system.")
            break
        for process in processes:
            with contextlib.suppress(psutil.Error):
                if waited > GRACE_S:
                    process.kill()
                elif process.pid not in asked:
                    process.terminate()
                    asked.add(process.pid)
        time.sleep(0.02)
        codes |= reap()
    return codes
