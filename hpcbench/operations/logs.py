"""A run's logs, with what went wrong first."""

from collections.abc import Iterator

from hpcbench.console import printable
from hpcbench.files import tail_of
from hpcbench.launch.tracking import job_states
from hpcbench.operations.retry import selected_rows
from hpcbench.records.accounting import TaskAccount, account
from hpcbench.records.process import Process
from hpcbench.records.run_folder import RunFolder

MAX_READ_BYTES = 2**22


def log_sections(run: RunFolder, select: tuple[str, ...], everything: bool, lines: int) -> Iterator[str]:
    rows = set(selected_rows(run, select))
    tasks = (task for task in run.manifest.tasks if task.row in rows)
    shown = [task for task in account(run, tasks) if select or everything or task.decisive.outcome.failed]
    if not shown:
        yield f"Nothing has failed. --all or --select shows the other logs, which are in {run.logs}"
    for task in sorted(shown, key=lambda task: not task.decisive.outcome.failed):
        failed = [process for process in task.counted if process.outcome.failed]
        # GPUs that failed alike are shown once.
        alike = {(process.outcome, process.message): process for process in reversed(failed)}
        for process in reversed(alike.values()) if failed else task.counted:
            slots = [p.slot for p in failed if p.message == process.message] or [process.slot]
            yield printable(_section(run, task, process, slots, lines))


def _section(run: RunFolder, task: TaskAccount, process: Process, slots: list[int], lines: int) -> str:
    where = f" on {process.node}" if process.node else ""
    where += f", process {', '.join(map(str, slots))}" if task.row.slots > 1 else ""
    parts = [f"== {task.row.name}{where}, attempt {task.attempt}: {process.outcome}", process.message]
    file = run.log_file(
        task.row, f"{task.task.id}.{task.attempt}.{task.restart}", process.node or "", process.slot
    )
    # The record's excerpt stops where torchrun's own traceback starts.
    recorded = process.log if len(process.log.splitlines()) >= lines or task.row.ranks > 1 else ""
    if text := recorded or tail_of(file, MAX_READ_BYTES) or process.log:
        parts += [f"-- the end of {file}", *text.splitlines()[-lines:]]
    if (
        process.stopped
        and task.job_id
        and (text := job_states.log_tail(run.path / "slurm", task.job_id).strip())
    ):
        parts += [f"-- the end of job {task.job_id}'s log", *text.splitlines()[-lines:]]
    return "\n".join(part[:2000] for part in parts if part) + "\n"
