import multiprocessing
import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from hpcbench import __version__
from hpcbench.errors import BenchmarkFailed, Unsupported, UserError
from hpcbench.records.assignment import Assignment, Channel
from hpcbench.records.events import Failure
from hpcbench.records.outcomes import Outcome
from hpcbench.worker.binding import spread_threads
from hpcbench.workloads import registry
from hpcbench.workloads.definition import Place, resolve

_SEVERAL_TORCHRUN_POLLS_S = 1.0


def main(file: str, slot: str = "0") -> int:
    # torchrun sets these for the ranks of a distributed job.
    position = {
        "slot": int(os.environ.get("LOCAL_RANK", slot)),
        "rank": int(os.environ.get("RANK", 0)),
        "world_size": int(os.environ.get("WORLD_SIZE", 1)),
    }
    assignment = Assignment.model_validate_json(Path(file).read_bytes()).model_copy(update=position)
    assignment.scratch.mkdir(parents=True, exist_ok=True)
    channel = Channel(assignment.scratch, assignment.slot)
    try:
        _work(assignment, channel)
    except Exception as error:  # noqa: BLE001 - whatever went wrong becomes the outcome
        failure = _describe(error)
        # Where its folder is full, the last line of the log tells.
        with suppress(OSError):
            channel.send(failure)
        if not isinstance(error, Unsupported | BenchmarkFailed | UserError):
            traceback.print_exc()
        print(f"{failure.outcome}: {failure.message}", file=sys.stderr, flush=True)
        return 0 if failure.outcome == Outcome.SKIPPED else 1
    return 0


def _work(assignment: Assignment, channel: Channel) -> None:
    started_by = assignment.hpcbench if "hpcbench" in assignment.model_fields_set else "an earlier release"
    if started_by != __version__:
        raise BenchmarkFailed(
            f"hpcbench was changed from {started_by} to {__version__} while this job ran. Run `hpcbench retry`"
        )
    definition = registry.find(assignment.row.workload, assignment.folder)
    if (planned := assignment.row.identity.get("version", definition.version)) != definition.version:
        raise BenchmarkFailed(
            f"version {planned} of {assignment.row.workload} was planned, but version {definition.version} "
            "is installed now. Start a new run"
        )
    options = definition.options.model_validate(assignment.row.options)
    if definition.run:
        resolve(definition.run)(options, assignment, channel)
    else:
        row = assignment.row
        needs = definition.needs(options, Place.of(row, assignment.data_dir, assignment.folder))
        # Only such a row: a data loader's workers would all inherit the main thread's one CPU.
        if (
            assignment.bind
            and needs.gpu == "none"
            and row.slots == 1
            and not (row.tiny or assignment.shared_node)
        ):
            spread_threads()
        resolve("hpcbench.worker.timed:run")(definition, options, assignment, channel)


def _describe(error: Exception) -> Failure:
    outcome, message = Outcome.FAILED, f"{type(error).__name__}: {error}"
    if isinstance(error, Unsupported):
        outcome, message = Outcome.SKIPPED, str(error)
    elif isinstance(error, BenchmarkFailed | UserError):
        message = str(error)
    # By name, so that a worker without torch need not import it.
    elif isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        outcome = Outcome.OUT_OF_MEMORY
    return Failure(outcome=outcome, message=message[:2000], time=time.time())


if __name__ == "__main__":
    code = main(*sys.argv[1:])
    # A rank that torchrun has forked succeeds by returning, and Python does not shut down after it.
    if code or not multiprocessing.parent_process():
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            # If a peer's death is why it failed, torchrun must see that death first, to name the right rank.
            time.sleep(_SEVERAL_TORCHRUN_POLLS_S if code else 0)
            # While Python shuts down, gloo's threads can abort a rank that has finished, and NCCL's can hang.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
        sys.exit(code)
