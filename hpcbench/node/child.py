"""One supervised command, and its log, which is bounded however much the command prints."""

import contextlib
import os
import re
import signal
import socket
from multiprocessing import Pipe
from pathlib import Path

from hpcbench.node.fork_server import ForkServer

LOG_HEAD_BYTES = 4 * 2**20
LOG_TAIL_BYTES = 2**18


class Child:
    def __init__(
        self, server: ForkServer, argv: list[str], env: dict[str, str], cwd: Path, log: Path
    ) -> None:
        self._server, self._log = server, log
        self._printed = 0
        self._tail = b""
        self._started = self._stopped = False
        self._output, their_output = os.pipe()
        self._line, their_line = Pipe()
        with their_line, open(their_output, "wb"):
            server.fork(argv, env, cwd, their_line.fileno(), their_output)
        os.set_blocking(self._output, False)
        # Once it has ended and its output is read. Above 128, a signal ended it.
        self.code: int | None = None

    def fileno(self) -> int:
        return self._output

    @property
    def tail(self) -> str:
        return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", self._tail.decode(errors="replace"))

    def follow(self) -> None:
        """Takes the output that is waiting, and notices the end."""
        code = self._ended_with()
        self._take(self._server.printed())
        for _ in range(32):
            try:
                chunk = os.read(self.fileno(), 2**16)
            except BlockingIOError:
                break
            if not chunk:
                break
            self._take(chunk)
        if code is not None:
            self._finish(code if code >= 0 else 128 - code)

    def add_to_log(self, lines: list[str]) -> None:
        """What the command wrote elsewhere, and has not printed."""
        text = "".join(f"{line}\n" for line in lines if line not in self.tail).encode()
        self._write(text)
        self._tail += text

    def stop(self) -> None:
        if not self._stopped and self.code is None:
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self._line.fileno())) as line:
                line.shutdown(socket.SHUT_WR)
        self._stopped = True

    def _ended_with(self) -> int | None:
        try:
            while self._line.poll():
                if (code := self._line.recv()) is not None:
                    return int(code)
                self._started = True
        except (EOFError, ConnectionError):
            # Its reaper was killed, or else the server died before it could fork one.
            return -signal.SIGKILL if self._started else self._server.kill()
        # Nothing else ends an import that hangs.
        return self._server.kill() if self._stopped and not self._started else None

    def _take(self, chunk: bytes) -> None:
        self._write(chunk[: max(0, LOG_HEAD_BYTES - self._printed)])
        self._printed += len(chunk)
        self._tail = (self._tail + chunk)[-LOG_TAIL_BYTES:]

    def _finish(self, code: int) -> None:
        self.code = code
        self._line.close()
        os.close(self._output)
        if (unwritten := self._printed - LOG_HEAD_BYTES) > 0:
            cut = unwritten - LOG_TAIL_BYTES
            self._write(f"\n[hpcbench left out {cut} bytes]\n".encode() * (cut > 0) + self._tail[-unwritten:])

    def _write(self, data: bytes) -> None:
        # A full disk must not stop the benchmark. The record, which matters more, reports it.
        if data:
            with contextlib.suppress(OSError), self._log.open("ab") as file:
                file.write(data)
