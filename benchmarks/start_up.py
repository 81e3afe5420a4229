"""The CPU time of `hpcbench --help`, against an interpreter that does nothing."""

import sys
from pathlib import Path
from statistics import median

from benchmarks._harness import Goals, cost_of

ROUNDS = 21


def main() -> None:
    commands = [str(Path(sys.executable).with_name("hpcbench")), "--help"], [sys.executable, "-c", "pass"]
    rounds = [[cost_of(argv).cpu_seconds for argv in commands] for _ in range(ROUNDS)]
    ours, bare = (median(column) for column in zip(*rounds, strict=True))
    goals = Goals()
    goals.check(
        f"hpcbench --help over python -c pass ({ours * 1e3:.0f} and {bare * 1e3:.0f} ms)", ours / bare, most=6
    )
    goals.finish()


if __name__ == "__main__":
    main()
