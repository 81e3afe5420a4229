"""`nodes` over a year of simulated nightly runs of 64 nodes, in which one GPU is slow for a month."""

import json
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks._harness import HPCBENCH, Goals, cost_of
from hpcbench.records.run_folder import Base
from tests.inventories import write_inventories
from tests.simulation import PER_GPU, Fault, Fleet

NIGHTS, NODES = 365, 64
# As many as the suite `acceptance` has on each GPU.
BENCHES = PER_GPU[:8]
TRIES = 3


def write_year(base: Base) -> None:
    first = datetime.now(UTC) - timedelta(days=NIGHTS)
    for night in range(NIGHTS):
        faults = [Fault("gpu07", 3, speed=0.8)] * (100 <= night < 130)
        faults += [Fault("gpu40", 5, speed=0.8)] * (night >= NIGHTS - 3)
        created = (first + timedelta(days=night)).isoformat()
        more = {"faults": tuple(faults), "seed": night, "created": created, "windows": 3}
        fleet = Fleet(f"night-{night}", nodes=NODES, gpus=8, benches=BENCHES, **more)
        write_inventories(fleet.write(base), fleet)


def main() -> None:
    goals = Goals()
    with tempfile.TemporaryDirectory() as folder:
        write_year(Base(Path(folder)))
        nodes = [*HPCBENCH, "nodes", "--json", "--base", folder]
        first, *later = (cost_of(nodes, expect=(1,)).cpu_seconds for _ in range(1 + TRIES))
        named = json.loads(subprocess.run(nodes, capture_output=True).stdout)["hostlist"]
    title = f"{NIGHTS} nights of {NODES} nodes x 8 GPUs x {len(BENCHES)} benchmarks"
    print(f"{title}: CPU-seconds of the first call, which reads every run's records: {first:.1f}")
    goals.check(f"{title}: nodes, CPU-seconds", min(later), most=3)
    goals.check(f"{title}: it names just the node that is slow now", named == "gpu40", least=1)
    goals.finish()


if __name__ == "__main__":
    main()
