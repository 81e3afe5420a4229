"""`site` on the exports of 20 simulated clusters. Each run has 30 benchmarks, on 4 nodes of 8 GPUs."""

import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks._harness import HPCBENCH, Goals, cost_of
from hpcbench.records.run_folder import Base
from hpcbench.results.exporting import export
from hpcbench.results.gathering import gather
from hpcbench.results.model import Results
from tests.simulation import EVERY_KIND, Fault, Fleet

CLUSTERS = 20


def add_runs(site: Path, samples: list[Results], days: range) -> None:
    for cluster, results in enumerate(samples):
        for day in days:
            created = f"2026-03-{day:02}T12:00:00+00:00"
            info = replace(results.info, name=f"nightly-{day}", run_id=f"{cluster}-{day}", created=created)
            export(replace(results, info=info), site)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site, samples = Path(folder, "site"), []
        for number in range(CLUSTERS):
            faults = (Fault("gpu02", 3, speed=0.85),) * (number % 4 == 0)
            fleet = Fleet(f"run-{number}", f"simulated-{number}", 4, 8, EVERY_KIND, faults, windows=300)
            samples.append(
                gather(replace(fleet, seed=number, speed=1 + number / 10).write(Base(Path(folder))))
            )
        seconds = []
        for days in (range(1, 2), range(2, 11)):
            add_runs(site, samples, days)
            seconds.append(cost_of([*HPCBENCH, "site", str(site)]).cpu_seconds)
    goals = Goals()
    goals.check(f"site of 200 runs from {CLUSTERS} clusters: CPU-seconds", seconds[1], most=30)
    goals.check("site: CPU time of 200 runs over that of 20", seconds[1] / seconds[0], most=12)
    goals.finish()


if __name__ == "__main__":
    main()
