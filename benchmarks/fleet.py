"""`collect` and `check` on a simulated fleet of 8-GPU nodes, with five GPUs planted 10% slow."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks._harness import HPCBENCH, Goals, cost_of
from hpcbench.records.run_folder import Base, RunFolder
from tests.inventories import write_inventories
from tests.simulation import PER_GPU, Fault, Fleet

# Twenty benchmarks in a ten-minute visit to each node leave each about this many windows.
WINDOWS = 100
# Other work on the machine only ever adds CPU time, so the least of a few tries counts.
TRIES = 3


def write_fleet(base: Base, nodes: int) -> tuple[RunFolder, set[tuple[str, int]]]:
    hosts = Fleet(nodes=nodes).hosts
    planted = {(hosts[(2 * at + 1) * nodes // 11], at) for at in range(5)}
    faults = tuple(Fault(node, slot, speed=0.9) for node, slot in planted)
    fleet = Fleet(nodes=nodes, gpus=8, benches=PER_GPU, faults=faults, windows=WINDOWS)
    return write_inventories(fleet.write(base), fleet), planted


def measure(nodes: int, goals: Goals) -> float:
    with tempfile.TemporaryDirectory() as folder:
        base = Base(Path(folder))
        run, planted = write_fleet(base, nodes)
        collect, check = (
            [*HPCBENCH, *words, "--base", folder] for words in (["collect"], ["check", "--json"])
        )
        tries = []
        for _ in range(TRIES):
            shutil.rmtree(base.site, ignore_errors=True)
            run.results_file.unlink(missing_ok=True)
            tries.append((cost_of(collect), cost_of(check, expect=(1,))))
        findings = json.loads(subprocess.run(check, capture_output=True).stdout)["findings"]
        largest_page = max(page.stat().st_size for page in base.site.glob("**/*.html"))
    own = [min(cost.cpu_seconds for cost in costs) for costs in zip(*tries, strict=True)]
    named = {(node, it["device"]) for it in findings if it["level"] != "note" for node in it["nodes"]}
    title = f"{nodes:,} nodes x 8 GPUs x {len(PER_GPU)} benchmarks"
    print(f"{title}: CPU-seconds: collect {own[0]:.2f}, check {own[1]:.2f}")
    goals.check(f"{title}: collect and check, CPU-seconds", sum(own), most=25)
    goals.check(f"{title}: peak memory, GB", max(cost.peak_bytes for cost in tries[0]) / 1e9, most=2)
    goals.check(f"{title}: largest page, MB", largest_page / 1e6, most=1)
    goals.check(f"{title}: planted GPUs found", len(named & planted), least=len(planted))
    goals.check(f"{title}: healthy GPUs accused", len(named - planted), most=0)
    return sum(own)


def main() -> None:
    goals = Goals()
    small, large = measure(500, goals), measure(2000, goals)
    goals.check("collect and check: CPU time of 2,000 nodes over that of 500", large / small, most=4.8)
    goals.finish()


if __name__ == "__main__":
    main()
