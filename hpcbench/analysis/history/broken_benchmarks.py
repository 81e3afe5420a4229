"""A benchmark that has never ended well, and has crashed in separate jobs, accuses no part."""

from collections import defaultdict
from dataclasses import replace

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.judge.observed import Observed, Shown


class BrokenBenchmarks:
    def __init__(self) -> None:
        # By test and fingerprint: those that have ended ok, and the others' jobs that crashed throughout.
        self._working: set[tuple[str, str]] = set()
        self._crashed: dict[tuple[str, str], set[str]] = defaultdict(set)

    def take(self, run: Observed) -> tuple[list[Shown], list[Finding]]:
        """What the run shows of its parts, and the crashes that are a benchmark's."""
        crashing = {row.name: row for row in run.rows if row.crashed_jobs and row.work not in self._working}
        for row in crashing.values():
            self._crashed[row.work].update(row.crashed_jobs)
        broken = {name for name, row in crashing.items() if len(self._crashed[row.work]) > 1}
        self._working.update(row.work for row in run.rows if row.ended_ok)
        of_parts, of_benchmarks = [], dict[tuple[object, ...], Finding]()
        for one in run.shown:
            finding = one.finding
            if rows := tuple(it for it in finding.benchmarks if it in broken and finding.kind == "crash"):
                of_benchmarks.setdefault((finding.level, rows), _of_the_benchmark(finding, rows))
                one = one._replace(signs=[it for it in one.signs if it.row not in rows])
            of_parts.append(one)
        return of_parts, list(of_benchmarks.values())


def _of_the_benchmark(crash: Finding, rows: tuple[str, ...]) -> Finding:
    return replace(
        crash,
        level="fail" if crash.level == "fail" else "note",
        part="fleet",
        nodes=(),
        device=None,
        benchmarks=rows,
        message=f"{crash.message} It crashed in every job, and had never ended well, so no node is blamed.",
        action="Read the error with `hpcbench logs`, and mend the suite or the software.",
    )
