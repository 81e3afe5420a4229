"""The supervisor's end of `worker/fork_server.py`, from which every worker is forked."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

from hpcbench import limits

# -P keeps a torch.py or an hpcbench/ in the user's folder from being imported.
PYTHON_MODULE = (sys.executable, "-P", "-m")


class ForkServer:
    """Libraries read variables as they load, so it serves only rows of its own environment.

    It starts when it is first needed, and again if it has ended. Nothing here waits for it.
    """

    def __init__(self, env: dict[str, str], folder: Path) -> None:
        self.env, self._folder = env, folder
        self._process: subprocess.Popen[bytes] | None = None

    def preload(self, modules: Iterable[str]) -> None:
        if self._process is None or self._process.poll() is not None:
            self._start()
        with suppress(ConnectionError):
            for module in modules:
                self._requests.send(module)

    def fork(self, argv: list[str], env: dict[str, str], folder: Path, line: int, output: int) -> None:
        """Call `preload` first. If the server dies before it forks, `line` closes."""
        own = {name: value for name, value in env.items() if self.env.get(name) != value}
        with suppress(ConnectionError), socket.socket(fileno=os.dup(self._requests.fileno())) as carrier:
            self._requests.send((argv, own, str(folder)))
            socket.send_fds(carrier, [b"."], [line, output])

    def printed(self) -> bytes:
        """What it has printed since it was last asked."""
        return (self._process and self._process.stdout and self._process.stdout.read()) or b""

    def kill(self) -> int:
        """Its exit code. Workers that have started go on."""
        if self._process is None:
            return 0
        self._requests.close()
        self._process.kill()
        # It may hang in a file system past SIGKILL.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.returncode = self._process.returncode or -9
        return self._process.returncode

    def _start(self) -> None:
        limits.allow_locked_memory()
        limits.allow_many_open_files()
        self._requests, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [*PYTHON_MODULE, "hpcbench.worker.fork_server"],
                env=self.env,
                cwd=self._folder if self._folder.is_dir() else "/",
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        assert self._process.stdout
        os.set_blocking(self._process.stdout.fileno(), False)
