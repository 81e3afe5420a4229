"""The submissions that are yet to be queued, in order."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator

from hpcbench.cluster import hostlist
from hpcbench.records.manifest import Manifest, Submission


def generates_data(submission: Submission) -> bool:
    return submission.jobs == ((),)


def tasks_of(submissions: Iterable[Submission]) -> list[int]:
    return [task for submission in submissions for job in submission.jobs for task in job]


class Backlog(deque[Submission]):
    def split_first(self, size: int) -> None:
        whole = self.popleft()
        parts = (whole.jobs[size:], whole.jobs[:size])
        self.extendleft(whole.model_copy(update={"jobs": part}) for part in parts if part)

    def take(self, wanted: Callable[[Submission], bool]) -> list[Submission]:
        marked = [(submission, wanted(submission)) for submission in self]
        self.clear()
        self.extend(submission for submission, taken in marked if not taken)
        return [submission for submission, taken in marked if taken]


def narrowed(
    manifest: Manifest, submissions: Iterable[Submission], tasks: Container[int]
) -> Iterator[Submission]:
    """What is left of each with only these tasks."""
    for submission in submissions:
        jobs = (tuple(task for task in job if task in tasks) for job in submission.jobs)
        update: dict[str, object] = {"jobs": (kept := tuple(job for job in jobs if job))}
        if kept and submission.independent:
            hosts = dict.fromkeys(host for task in kept[0] for host in manifest.tasks[task].hosts)
            update |= {"nodes": len(hosts), "nodelist": ",".join(hosts)}
            if submission.exclude:
                before = hostlist.expand(f"{submission.exclude},{submission.nodelist}")
                update["exclude"] = hostlist.compress(set(before) - set(hosts))
        if kept:
            yield submission.model_copy(update=update)
