"""`hpcbench --help` against an interpreter that does nothing, and a job of tiny rows against one import of torch."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks._harness import HPCBENCH, Goals, cost_of
from hpcbench.records.events import read_lines

ROUNDS = 21
JOBS = 3


def import_seconds() -> float:
    began = time.perf_counter()
    cost_of([sys.executable, "-c", "import torch"])
    return time.perf_counter() - began


def job_seconds() -> float:
    """From the run's creation until its last row has ended, which leaves out planning and the report."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "suite.yaml").write_text(
            json.dumps({f"row-{n}": {"workload": "matmul"} for n in range(8)})
        )
        cost_of([*HPCBENCH, "run", "--config", "suite.yaml", "--tiny", "--base", folder], cwd=folder)
        [manifest] = Path(folder).glob("runs/*/manifest.json")
        events = [line for file in manifest.parent.glob("records/*") for line in read_lines(file)]
        return float(max(it["time"] for it in events if it["event"] == "end") - manifest.stat().st_mtime)


def main() -> None:
    commands = [str(Path(sys.executable).with_name("hpcbench")), "--help"], [sys.executable, "-c", "pass"]
    rounds = [[cost_of(argv).cpu_seconds for argv in commands] for _ in range(ROUNDS)]
    ours, bare = (median(column) for column in zip(*rounds, strict=True))
    goals = Goals()
    goals.check(
        f"hpcbench --help over python -c pass ({ours * 1e3:.0f} and {bare * 1e3:.0f} ms)", ours / bare, most=6
    )
    pairs = [(job_seconds(), import_seconds()) for _ in range(JOBS)]
    job, one = (median(column) for column in zip(*pairs, strict=True))
    goals.check(f"eight tiny rows in a job over import torch ({job:.1f} and {one:.1f} s)", job / one, most=3)
    goals.finish()


if __name__ == "__main__":
    main()
