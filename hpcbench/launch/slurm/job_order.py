"""The jobs that a run has in Slurm's queue, and how the next must wait for them."""

import time

from hpcbench.launch.orders import eligible_hosts
from hpcbench.launch.slurm.backlog import generates_data, tasks_of
from hpcbench.launch.tracking import launcher_process
from hpcbench.records.ledger import Ledger
from hpcbench.records.manifest import Manifest, Submission


class Line:
    def __init__(self, manifest: Manifest) -> None:
        self.jobs: list[str] = []
        self._generation: list[str] = []
        # The latest job of each lane of those that run alone. One without a lane spans them all.
        self._alone: dict[int | None, str] = {}
        self._lanes = {task: s.lane for s in manifest.submissions if s.alone for task in tasks_of([s])}
        self._selected = [node["name"] for node in manifest.nodes]
        # When the jobs that were added will have let go of each node, if nothing else is in their way.
        self._busy_until: dict[str, float] = {}

    def catch_up(self, ledger: Ledger) -> None:
        self.jobs = [job for job in ledger.unfinished_jobs() if not launcher_process.is_owned(job)]
        self._generation = [job for job in self.jobs if not ledger.tasks[job]]
        self._alone = {}
        for job in self.jobs:
            if not (tasks := ledger.tasks[job]) or tasks[0] in self._lanes:
                self._note_alone(job, self._lanes[tasks[0]] if tasks else None)

    def add(self, ids: list[str], submission: Submission) -> None:
        end = time.time() + self.longest_wait_s(submission) + submission.minutes * 60
        self._busy_until |= dict.fromkeys(self._hosts(submission), end)
        self.jobs += ids
        self._generation += ids if generates_data(submission) else []
        if submission.alone:
            self._note_alone(ids[-1], submission.lane)

    def dependencies(self, submission: Submission) -> tuple[str, ...]:
        before = self._generation[-1:] if submission.needs_data else []
        if submission.alone:
            lanes = self._alone if submission.lane is None else (None, submission.lane)
            before += [self._alone[lane] for lane in lanes if lane in self._alone]
        return tuple(dict.fromkeys(job.partition("@")[0].partition("_")[0] for job in before))

    def longest_wait_s(self, submission: Submission) -> float:
        """Until its last job starts, if each job ahead of it takes its whole time limit."""
        # A job that it depends on may hold any node.
        hosts = self._selected if self.dependencies(submission) else self._hosts(submission)
        begin = max((self._busy_until.get(host, 0) for host in hosts), default=0)
        return max(0, begin - time.time()) + (len(submission.jobs) - 1) * submission.minutes * 60

    def _note_alone(self, job: str, lane: int | None) -> None:
        self._alone = ({} if lane is None else self._alone) | {lane: job}

    def _hosts(self, submission: Submission) -> list[str]:
        return eligible_hosts(submission, self._selected)
