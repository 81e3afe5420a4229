"""What the benchmarks share: the cost of a command, and figures printed beside their goals."""

import os
import subprocess
import sys
from dataclasses import dataclass

HPCBENCH = [sys.executable, "-m", "hpcbench"]


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_bytes: int


def cost_of(argv: list[str], *, expect: tuple[int, ...] = (0,), cwd: str | None = None) -> Cost:
    """The CPU time of a command with the children that it waited for, and the largest one's memory."""
    process = subprocess.Popen(argv, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert process.stderr
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in expect:
        sys.exit(f"{argv} exited with {process.returncode}:\n{errors}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


class Goals:
    def __init__(self) -> None:
        self.missed = False

    def check(
        self, name: str, value: float, *, least: float | None = None, most: float | None = None
    ) -> None:
        met = (least is None or value >= least) and (most is None or value <= most)
        bounds = [f"{sign} {bound:.4g}" for sign, bound in ((">=", least), ("<=", most)) if bound is not None]
        print(
            f"{name:<72} {value:>9.4g}   goal {' and '.join(bounds)}   {'met' if met else 'MISSED'}",
            flush=True,
        )
        self.missed |= not met

    def finish(self) -> None:
        sys.exit(int(self.missed))
