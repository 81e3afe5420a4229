"""Imports libraries once, and forks a reaper and its worker for each command. `node/fork_server.py` is its other end.

Its input is a socket. Each message is a module to import, or a command, which two descriptors follow: its line to
the supervisor, and its output. Its arguments are the modules that it must leave to the workers.
"""

import atexit
import gc
import os
import runpy
import signal
import socket
import sys
import warnings
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from hpcbench.worker import reaper

_PR_SET_PDEATHSIG = 1
# Open once the driver has been initialised.
_DRIVERS = ("/dev/nvidia-uvm", "/dev/kfd")


def serve() -> list[str]:
    """Returns only in a worker, with its module and arguments."""
    # Even in the middle of an import that hangs.
    reaper.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Waiting for them keeps their CPU time among ours, where the monitors look for it.
    signal.signal(signal.SIGCHLD, lambda *_: reaper.reap())
    requests = Connection(os.dup(0))
    while True:
        request = requests.recv()
        if isinstance(request, str):
            _preload(request)
            continue
        with socket.socket(fileno=os.dup(0)) as carrier:
            line, output = socket.recv_fds(carrier, 1, 2)[1]
        if not _fork():
            break
        os.close(line)
        os.close(output)
    requests.close()
    nothing = os.open(os.devnull, os.O_RDONLY)
    for standard, descriptor in enumerate((nothing, output, output)):
        os.dup2(descriptor, standard)
    os.close(nothing)
    os.close(output)
    argv, env, folder = request
    reaper.fork_worker(Connection(line))
    os.environ.update(env)
    os.chdir(folder)
    return list(argv)


def _preload(module: str) -> None:
    if module in sys.modules or module in sys.argv[1:]:
        return
    # A library may run a program as it loads, and wait for it.
    reaping = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        import_module(module)
        trouble = "it starts the GPU's driver" if _has_touched_gpus() else ""
    except Exception as error:  # noqa: BLE001 - a worker that needs it will meet the error, and report it
        trouble = repr(error)
    if trouble:
        print(f"hpcbench: each worker imports {module} for itself: {trouble}")
        # Neither can be undone, and either would spoil every fork.
        os.execv(sys.executable, [*sys.orig_argv, module])
    signal.signal(signal.SIGCHLD, reaping)
    # Otherwise a worker's first full collection would copy every page of the libraries' objects.
    gc.freeze()


def _has_touched_gpus() -> bool:
    if any(os.path.realpath(file) in _DRIVERS for file in Path("/proc/self/fd").glob("*")):
        return True
    if not (probe := _fork()):
        os._exit("torch" in sys.modules and sys.modules["torch"].cuda._is_in_bad_fork())
    return os.waitpid(probe, 0)[1] != 0


def _fork() -> int:
    # The libraries' threads are idle, and a fork starts its own.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


def _exit_at_once(code: int) -> NoReturn:
    """Python takes a second to dismantle torch."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def main() -> None:
    sys.argv = serve()
    preloaded = "torch" in sys.modules
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as ended:
        if preloaded and isinstance(ended.code, int):
            _exit_at_once(ended.code)
        raise


if __name__ == "__main__":
    main()
