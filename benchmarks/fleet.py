"""`collect` and `check` on a simulated fleet of 8-GPU nodes, with five GPUs planted 10% slow."""

import json
import subprocess
import tempfile
from pathlib import Path

from benchmarks._harness import HPCBENCH, Goals, cost_of
from hpcbench.records.run_folder import Base
from tests.simulation import PER_GPU, Fault, Fleet

# Twenty benchmarks in a ten-minute visit to each node leave each about this many windows.
WINDOWS = 100


def measure(nodes: int, goals: Goals) -> float:
    hosts = Fleet(nodes=nodes).hosts
    planted = {(hosts[(2 * at + 1) * nodes // 11], at) for at in range(5)}
    faults = tuple(Fault(node, slot, speed=0.9) for node, slot in planted)
    with tempfile.TemporaryDirectory() as folder:
        Fleet(nodes=nodes, gpus=8, benches=PER_GPU, faults=faults, windows=WINDOWS).write(Base(Path(folder)))
        check = [*HPCBENCH, "check", "--json", "--base", folder]
        costs = [cost_of([*HPCBENCH, "collect", "--base", folder]), cost_of(check, expect=(1,))]
        suspects = json.loads(subprocess.run(check, capture_output=True).stdout)["suspects"]
        largest_page = max(page.stat().st_size for page in Path(folder).glob("site/**/*.html"))
    named = {(suspect["node"], suspect["device"]) for suspect in suspects}
    seconds = sum(cost.cpu_seconds for cost in costs)
    title = f"{nodes:,} nodes x 8 GPUs x {len(PER_GPU)} benchmarks"
    goals.check(f"{title}: collect and check, CPU-seconds", seconds, most=60)
    goals.check(f"{title}: peak memory, GB", max(cost.peak_bytes for cost in costs) / 1e9, most=2)
    goals.check(f"{title}: largest page, MB", largest_page / 1e6, most=1)
    goals.check(f"{title}: planted GPUs found", len(named & planted), least=len(planted))
    goals.check(f"{title}: healthy GPUs accused", len(named - planted), most=0)
    return seconds


def main() -> None:
    goals = Goals()
    small, large = measure(200, goals), measure(2000, goals)
    goals.check("collect and check: CPU time of 2,000 nodes over that of 200", large / small, most=12)
    goals.finish()


if __name__ == "__main__":
    main()
